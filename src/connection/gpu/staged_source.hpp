#pragma once

#include <deque>
#include <vector>

#include "memory/gpu/gpu_copier.hpp"
#include "wire/gpu_codec.hpp"

namespace rdmio::detail {

class gpu_staging;

/// Some ranges of a GPU's memory as a run of bytes, which are copied out a little ahead of their
/// reader. Copies that have begun outlast it.
///
/// A chunk is a piece of one range, or a `range_list` of whole ones.
class staged_source : public list_hook<staged_source> {
 public:
  /// `for_gpu` says that the peer takes slots of the ring.
  staged_source(gpu_staging& home, gpu& device, std::vector<byte_view> ranges, bool for_gpu);
  ~staged_source();

  /// What is left of the first chunk, once that has been copied. The connection is pumped then.
  /// Nobody may read it while `slot` names one.
  byte_view ready() noexcept;
  std::optional<slot_reference> slot() const noexcept;
  /// Whether the next `size` bytes have all been copied, or else all that are left.
  bool has_ready(std::size_t size) noexcept;
  /// Of the first chunk. One in a slot goes whole.
  void consume(std::size_t size) noexcept;

 private:
  friend class read_ahead;

  struct chunk {
    order_ptr order;
    block_ptr storage;
    std::optional<std::uint32_t> slot;
    byte_view bytes;
    /// What it counts against the connection's `read_ahead`.
    std::size_t ahead = 0;
  };

  bool has_more() const noexcept { return next_ < ranges_.size(); }
  void top_up() noexcept;
  /// Returns its size, or 0 if the connection is about to fail.
  std::size_t add_chunk() noexcept;
  result<void> order_copies(chunk& added);
  bool has_arrived(const chunk& asked) noexcept;
  void drop_first() noexcept;

  gpu_staging& home_;
  gpu& gpu_;
  bool for_gpu_;
  /// Those from `next_` on have yet to be ordered.
  std::vector<byte_view> ranges_;
  std::size_t next_ = 0;
  std::deque<chunk> chunks_;
  std::size_t staged_ = 0;
};

/// Starts the copies of sources whose turn has not come, in their order and within a budget. The
/// one that is being read needs none of that, so none can keep another from going on.
class read_ahead {
 public:
  void pump() noexcept;

 private:
  friend staged_source;

  list<staged_source> waiting_;
  std::size_t bytes_ = 0;
};

}  // namespace rdmio::detail
