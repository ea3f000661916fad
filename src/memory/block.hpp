#pragma once

#include <rdmio/message.hpp>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>

namespace rdmio::detail {

class block_pool;
class region;

/// A pooled buffer.
struct block : shared_block {
  /// Adds holders. Only for a block that no other thread can have seen yet.
  void share(std::uint32_t more = 1) noexcept {
    holders.store(holders.load(std::memory_order_relaxed) + more, std::memory_order_relaxed);
  }
  bool shared() const noexcept { return holders.load(std::memory_order_acquire) > 1; }

  /// The local key, if the memory is registered.
  std::uint32_t key = 0;
  std::uint8_t size_class = 0;
  /// Whether it is one of the small ones that its loop's `heap_pool` may keep.
  bool small_heap = false;
  /// Whether it counts against its pool's cap on buffers that messages have borrowed.
  bool lent = false;
  std::byte* data = nullptr;
  /// Null for a pin.
  block_pool* home = nullptr;
  block* next_free = nullptr;
  /// Set if any device can register it.
  region* area = nullptr;
};

struct block_releaser {
  void operator()(block* held) const noexcept { release(*held); }
};

/// One holder's share of a block.
using block_ptr = std::unique_ptr<block, block_releaser>;

/// Blocks hold a power of two and this much more, so that such a payload fits with its headers.
inline constexpr std::size_t block_slack = 64;
inline constexpr std::size_t size_class_count = 25;

constexpr std::size_t capacity_of(std::size_t size_class) noexcept {
  return (std::size_t{64} << size_class) + block_slack;
}

/// The smallest class that holds `size` bytes.
constexpr std::uint8_t size_class_for(std::size_t size) noexcept {
  return static_cast<std::uint8_t>(
      std::bit_width((std::max(size, capacity_of(0)) - block_slack - 1) >> 6));
}

inline std::size_t capacity_of(const block& held) noexcept { return capacity_of(held.size_class); }

}  // namespace rdmio::detail
