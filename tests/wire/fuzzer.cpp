// libFuzzer's entry. RDMIO_FUZZ_TARGET names the decoder; scripts/fuzz sets it.

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "wire/decoder_checks.hpp"

namespace {

using namespace rdmio::test;

const decoder_check& chosen_check() {
  const char* const name = std::getenv("RDMIO_FUZZ_TARGET");
  const auto* const found =
      std::ranges::find(decoder_checks, name != nullptr ? name : "", &decoder_check::name);
  require(found != decoder_checks.end(),
          "set RDMIO_FUZZ_TARGET to url, handshakes, frames, path, rpc or ring");
  return *found;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const decoder_check& check = chosen_check();
  check.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
