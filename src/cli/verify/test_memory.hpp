#pragma once

#include <rdmio/connection.hpp>

#include <cstdint>
#include <span>
#include <vector>

namespace rdmio::cli {

/// What one end of `verify` sends from and receives into. It starts as zeros.
class test_memory {
 public:
  /// A `buffer`, or else ordinary memory.
  static result<test_memory> make(connection& peer, std::size_t size, bool in_buffer);

  std::span<std::byte> bytes() noexcept { return plain_.empty() ? pooled_.bytes() : plain_; }
  memory_view view(std::size_t offset = 0, std::size_t size = std::dynamic_extent) {
    return (plain_.empty() ? pooled_.view() : memory_view(plain_)).view(offset, size);
  }

 private:
  std::vector<std::byte> plain_;
  buffer pooled_;
};

/// Both ends can make and check a pattern from its seed, so no check relies on bytes coming back.
/// A shorter pattern is the start of a longer one.
void fill_pattern(std::span<std::byte> bytes, std::uint64_t seed) noexcept;

/// Fails with the first wrong byte, and how many there are.
result<void> check_pattern(std::span<const std::byte> bytes, std::uint64_t seed);

}  // namespace rdmio::cli
