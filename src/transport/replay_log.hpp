#pragma once

#include <vector>

#include "base/bytes.hpp"
#include "memory/heap_pool.hpp"

namespace rdmio::detail {

/// Copies of the frames that a link has sent, until the peer's `receipt` counts them. No I/O.
class replay_log {
 public:
  /// A link has its owner send a `receipt` after so much input.
  static constexpr std::size_t receipt_interval = std::size_t{64} << 10;

  /// `written` bytes have come before.
  replay_log(heap_pool& pool, std::uint64_t written)
      : pool_(pool), start_(written), end_(written) {}

  /// Without memory, it forgets all so far.
  void add(byte_view bytes) noexcept;
  void confirm(std::uint64_t total) noexcept;
  /// It may begin with some that have been confirmed.
  std::vector<std::byte> unconfirmed() const;

 private:
  heap_pool& pool_;
  /// All but the last are full. Unlike a deque, it allocates nothing once it has grown.
  std::vector<block_ptr> chunks_;
  std::uint64_t start_;
  std::uint64_t end_;
};

}  // namespace rdmio::detail
