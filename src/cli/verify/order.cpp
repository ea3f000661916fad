#include "cli/verify/order.hpp"

#include <algorithm>

#include "base/bytes.hpp"
#include "base/failure.hpp"

namespace rdmio::cli {

using namespace detail;

order::encoded order::encode() const noexcept {
  encoded bytes{};
  bytes[0] = static_cast<std::byte>(what);
  store(&bytes[8], offset);
  store(&bytes[16], size);
  store(&bytes[24], seed);
  std::ranges::copy(far.encode(), &bytes[32]);
  return bytes;
}

result<order> order::decode(std::span<const std::byte> bytes) {
  if (bytes.size() != sizeof(encoded)) return failure(errc::protocol, "that is no order");
  const auto named = remote_window::decode(bytes.subspan(32));
  if (!named) return failure(named.error());
  return order{static_cast<verb>(bytes[0]), load<std::uint64_t>(&bytes[8]),
               load<std::uint64_t>(&bytes[16]), load<std::uint64_t>(&bytes[24]), *named};
}

}  // namespace rdmio::cli
