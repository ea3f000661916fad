#include "cli/verify/test_memory.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/failure.hpp"
#include "cli/client.hpp"

namespace rdmio::cli {
namespace {

/// A pattern is made piece by piece, so that checking needs no second copy of it.
constexpr std::size_t pattern_piece = 4096;

void fill_piece(std::span<std::byte> piece, std::size_t offset, std::uint64_t seed) noexcept {
  fill_varied(piece, (std::uint64_t{offset} << 20) + seed);
}

}  // namespace

result<test_memory> test_memory::make(connection& peer, std::size_t size, bool in_buffer) {
  test_memory made;
  auto pooled = peer.allocate(in_buffer ? size : 0);
  if (!pooled) return detail::failure(pooled.error());
  made.pooled_ = std::move(*pooled);
  made.plain_.resize(in_buffer ? 0 : size);
  return made;
}

void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed) noexcept {
  for (std::size_t offset = 0; offset < bytes.size(); offset += pattern_piece)
    fill_piece(bytes.subspan(offset, std::min(pattern_piece, bytes.size() - offset)), offset, seed);
}

result<void> check_pattern(std::span<const std::byte> bytes, std::uint64_t seed) {
  std::array<std::byte, pattern_piece> expected{};
  std::size_t wrong = 0;
  std::string first;
  for (std::size_t offset = 0; offset < bytes.size(); offset += pattern_piece) {
    const auto found = bytes.subspan(offset, std::min(pattern_piece, bytes.size() - offset));
    fill_piece(std::span(expected).first(found.size()), offset, seed);
    if (std::memcmp(found.data(), expected.data(), found.size()) == 0) continue;
    for (std::size_t index = 0; index < found.size(); ++index) {
      if (found[index] == expected[index] || wrong++ > 0) continue;
      first =
          fmt::format("offset {} has {:#04x} instead of {:#04x}", offset + index,
                      static_cast<unsigned>(found[index]), static_cast<unsigned>(expected[index]));
    }
  }
  if (wrong == 0) return {};
  return detail::failure(
      errc::io_error, fmt::format("wrong data in {} of {} bytes: {}", wrong, bytes.size(), first));
}

}  // namespace rdmio::cli
