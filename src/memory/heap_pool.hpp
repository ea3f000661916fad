#pragma once

#include <array>

#include "base/sanitizer.hpp"
#include "memory/block_pool.hpp"

namespace rdmio::detail {

/// A loop's blocks of ordinary memory, up to 1 GiB each. It keeps freed ones for reuse, so that
/// steady traffic allocates nothing, and lets large ones go when a second passes without a call for
/// them.
class heap_pool final : public block_pool {
 public:
  static heap_pool& of(loop_core& loop);

  explicit heap_pool(loop_core& loop) noexcept;

  /// Null if there is no memory.
  block_ptr take(std::size_t size) noexcept {
    const std::uint8_t size_class = size_class_for(size);
    if (size_class >= first_large_class || free_[size_class] == nullptr) [[unlikely]]
      return take_slowly(size_class);
    return hand_out(pop(size_class));
  }

  /// The same for 1 to `capacity_of(0)` bytes, or null if none is at hand.
  block* take_smallest() noexcept {
    return free_[0] != nullptr ? hand_out(pop(0)).release() : nullptr;
  }

  /// What `give_back` comes to for most blocks, without its virtual call. False if it is not
  /// enough.
  bool take_back_small(block& returned) noexcept {
    if (!on_own_loop() || returned.lent || small_bytes_ >= most_small_bytes) [[unlikely]]
      return false;
    count_return();
    small_bytes_ += capacity_of(returned);
    push(returned);
    return true;
  }

 private:
  class holder;

  static constexpr std::size_t most_small_bytes = std::size_t{16} << 20;

  static constexpr std::uint8_t first_large_class = size_class_for(std::size_t{512} << 10);

  block& pop(std::uint8_t size_class) noexcept {
    block& taken = *std::exchange(free_[size_class], free_[size_class]->next_free);
    cached_bytes(size_class) -= capacity_of(size_class);
    mark_usable(taken.data, capacity_of(size_class));
    return taken;
  }

  void push(block& returned) noexcept {
    returned.next_free = std::exchange(free_[returned.size_class], &returned);
    mark_unusable(returned.data, capacity_of(returned));
  }

  std::size_t& cached_bytes(std::uint8_t size_class) noexcept {
    return size_class < first_large_class ? small_bytes_ : large_bytes_;
  }

  block_ptr take_slowly(std::uint8_t size_class) noexcept;
  void count(loop_stats& total) const noexcept override {
    total.pool_bytes += bytes_;
    total.pool_blocks_in_use += in_use();
  }
  void destroy(block& unused) noexcept;
  void recycle(block& returned) noexcept override;
  void free_unused() noexcept override;
  void free_from(std::uint8_t first_class) noexcept;
  void trim() noexcept;

  loop_core& loop_;
  std::array<block*, size_class_count> free_{};
  /// Of all blocks, and of the free ones.
  std::size_t bytes_ = 0;
  std::size_t small_bytes_ = 0;
  std::size_t large_bytes_ = 0;
  std::size_t large_in_use_ = 0;
  bool large_wanted_ = false;
  timer trim_timer_;
};

}  // namespace rdmio::detail
