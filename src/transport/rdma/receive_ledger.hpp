#pragma once

#include <cstdint>
#include <vector>

#include "memory/block.hpp"

namespace rdmio::detail {

/// The buffers of a shared receive queue from posting to completion, without any I/O.
///
/// A queue pair that is destroyed can take buffers with it, and nothing says whether it has. So the
/// most that it may have taken is doubted, and backs no credit. The card takes buffers in the order
/// of posting, so once later ones have completed, those that it did take stand out.
class receive_ledger {
 public:
  explicit receive_ledger(std::uint32_t depth)
      : ring_(std::bit_ceil(depth)), mask_(ring_.size() - 1) {
    overtaken_.reserve(depth);
    doubts_.reserve(1);
  }

  /// Buffers are numbered as they are added.
  std::uint64_t next_serial() const noexcept { return tail_; }
  /// The card has taken all before this one.
  std::uint64_t oldest_waiting() const noexcept { return head_; }
  std::uint64_t serial_of(std::uint32_t low_half) const noexcept {
    return tail_ - static_cast<std::uint32_t>(tail_ - low_half);
  }
  const block& waiting(std::uint64_t serial) const noexcept { return *ring_[serial & mask_]; }

  void add(block_ptr buffer) noexcept { ring_[tail_++ & mask_] = std::move(buffer); }
  /// Drops the newest, which the card has refused.
  void take_back(std::uint32_t count) noexcept;
  /// Null if it has been given up for lost.
  block_ptr complete(std::uint64_t serial) noexcept;

  /// How many buffers are sure to be there for the queue pairs that live.
  std::uint32_t assured() const noexcept {
    const std::size_t out = tail_ - head_ + overtaken_.size();
    return static_cast<std::uint32_t>(out - std::min<std::size_t>(out, doubted_ + suspected_));
  }
  /// Slots of the queue that are, or may be, gone for good.
  std::uint32_t slots_forfeit() const noexcept { return doubted_ + suspected_ + reclaimed_; }

  std::uint32_t slots_lost() const noexcept { return reclaimed_; }

  /// Up to `count` of the buffers that are out now may never complete.
  void doubt(std::uint32_t count) noexcept;
  bool may_have_lost_some() const noexcept { return suspected_ > 0; }
  /// Only if it `may_have_lost_some`.
  std::uint64_t newest_overtaken() const noexcept { return overtaken_.back().serial; }
  /// Frees the overtaken buffers below `floor`, which no live queue pair can be filling.
  void reclaim_below(std::uint64_t floor) noexcept;

 private:
  struct straggler {
    std::uint64_t serial;
    block_ptr buffer;
  };

  struct open_doubt {
    /// It concerns the buffers before this one.
    std::uint64_t end;
    std::uint32_t count;
  };

  block_ptr complete_overtaken(std::uint64_t serial) noexcept;
  void settle_doubts() noexcept;

  std::vector<block_ptr> ring_;
  std::size_t mask_;
  std::uint64_t head_ = 0;
  std::uint64_t tail_ = 0;
  /// Taken by the card and not completed, though a later one has. Oldest first.
  std::vector<straggler> overtaken_;
  std::vector<open_doubt> doubts_;
  /// The sum of those.
  std::uint32_t doubted_ = 0;
  /// The most of the overtaken that can be lost.
  std::uint32_t suspected_ = 0;
  std::uint32_t reclaimed_ = 0;
};

}  // namespace rdmio::detail
