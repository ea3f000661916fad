#pragma once

#include <array>

#include "memory/block_pool.hpp"

namespace rdmio::detail {

/// A loop's blocks of ordinary memory, up to 1 GiB each. It keeps freed ones for reuse, so that
/// steady traffic allocates nothing, and lets go of those that a second or two have passed by.
/// Under AddressSanitizer it keeps none, so that the sanitizer sees each one freed.
class heap_pool final : public block_pool {
 public:
  static heap_pool& of(loop_core& loop);

  explicit heap_pool(loop_core& loop);

  /// Null if there is no memory.
  block_ptr take(std::size_t size) noexcept {
    const std::uint8_t size_class = size_class_for(size);
    if (free_[size_class] == nullptr) [[unlikely]]
      return take_slowly(size_class);
    return hand_out(pop(free_, size_class));
  }

  /// The same, but if none is at hand it makes `batch`, for a user whose need comes and goes.
  block_ptr take_from_batch(std::size_t size, std::size_t batch) noexcept;

  /// The same for 1 to `capacity_of(0)` bytes, or null if none is at hand.
  block* take_smallest() noexcept {
    if (spare_ != nullptr) [[likely]] {
      block* const taken = std::exchange(spare_, nullptr);
      taken->holders.store(1, std::memory_order_relaxed);
      return taken;
    }
    return free_[0] != nullptr ? hand_out(pop(free_, 0)).release() : nullptr;
  }

  /// What `give_back` comes to for most blocks, without its virtual call. False if it is not
  /// enough.
  bool take_back_small(block& returned, const loop_core* running) noexcept {
    if (!belongs_to(running)) [[unlikely]]
      return false;
    // None of that class is ever lent.
    if (returned.size_class == 0 && spare_ == nullptr) [[likely]] {
      spare_ = &returned;
      return true;
    }
    if (returned.lent || small_room_ <= 0) [[unlikely]]
      return false;
    count_return();
    small_room_ -= static_cast<std::ptrdiff_t>(capacity_of(returned));
    push(returned);
    return true;
  }

 private:
  class holder;

  using free_lists = std::array<block*, size_class_count>;

  static constexpr std::uint8_t first_large_class = size_class_for(std::size_t{512} << 10);

  block& pop(free_lists& from, std::uint8_t size_class) noexcept {
    room_for(size_class) += static_cast<std::ptrdiff_t>(capacity_of(size_class));
    return *std::exchange(from[size_class], from[size_class]->next_free);
  }

  void push(block& returned) noexcept {
    returned.next_free = std::exchange(free_[returned.size_class], &returned);
  }

  std::ptrdiff_t& room_for(std::uint8_t size_class) noexcept {
    return size_class < first_large_class ? small_room_ : large_room_;
  }

  block_ptr take_slowly(std::uint8_t size_class) noexcept;
  void count(loop_stats& total) const noexcept override {
    total.pool_bytes += bytes_;
    total.pool_blocks_in_use += in_use() - (spare_ != nullptr ? 1 : 0);
  }
  void destroy(block& unused) noexcept;
  void recycle(block& returned) noexcept override;
  void free_unused() noexcept override;
  void free_all(free_lists& unused) noexcept;
  void trim_later() noexcept;
  void trim() noexcept;

  loop_core& loop_;
  /// One of the smallest, which still counts as in use. So a message that is dropped before the
  /// next comes needs no bookkeeping.
  block* spare_ = nullptr;
  free_lists free_{};
  /// Those that have been free since before the last `trim`, and go at the next.
  free_lists stale_{};
  /// Of all blocks: now, and at most since the heap was last trimmed.
  std::size_t bytes_ = 0;
  std::size_t peak_ = 0;
  /// How many more bytes of free blocks it may keep.
  std::ptrdiff_t small_room_;
  std::ptrdiff_t large_room_;
  timer trim_timer_;
};

}  // namespace rdmio::detail
