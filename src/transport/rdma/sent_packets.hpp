#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "memory/heap_pool.hpp"

namespace rdmio::detail {

/// The frames that a link has sent, until they are known to have arrived. No I/O.
///
/// They stay in their packet's buffer until a completion. They are copied if that does not prove
/// their arrival, or if they went inline and the buffer is needed sooner.
class sent_packets {
 public:
  /// No packet should be sent while so many bytes are `copied`.
  static constexpr std::size_t most_copied = std::size_t{8} << 20;

  /// At most `most` packets can be on their way.
  void start(heap_pool& copies, std::uint32_t most) {
    copies_ = &copies;
    ring_.resize(std::bit_ceil(most));
    mask_ = std::bit_ceil(most) - 1;
  }

  /// Of all frames so far.
  std::uint64_t bytes() const noexcept { return bytes_; }
  std::size_t copied() const noexcept { return copied_; }

  /// `frames` lie in `buffer`, which the card has until `complete`.
  void add(std::uint32_t number, block_ptr buffer, byte_view frames) noexcept;
  /// For the frames of inline packets, the last of which had this number.
  void add_copy(std::uint32_t number, byte_view frames) noexcept;
  /// The first `count` packets have arrived.
  void confirm(std::uint32_t count) noexcept {
    note_arrived(count);
    release();
  }
  /// The card is done with the first `count` packets, which may prove their arrival. `freed` gets
  /// their buffers.
  template <class Freed>
  void complete(std::uint32_t count, bool arrived, Freed freed) noexcept {
    if (arrived) note_arrived(count);
    while (completed_ != tail_ && is_among_first(count, at(completed_).number)) {
      entry& done = at(completed_++);
      if (done.with_card == 0) continue;
      done.with_card = 0;
      block_ptr buffer = std::move(done.holder);
      if (!is_among_first(confirmed_, done.number)) copy(done);
      freed(std::move(buffer));
    }
    release();
  }
  /// The frames that may not have arrived. Where memory ran out, only those after that point.
  std::vector<std::byte> unconfirmed() const;

 private:
  struct entry {
    /// Null if there was no memory for a copy.
    block_ptr holder;
    const std::byte* frames = nullptr;
    std::uint32_t size = 0;
    std::uint32_t number : 31 = 0;
    std::uint32_t with_card : 1 = 0;
  };

  static bool is_among_first(std::uint32_t count, std::uint32_t number) noexcept {
    return static_cast<std::int32_t>((number - count) << 1) < 0;
  }
  void note_arrived(std::uint32_t count) noexcept {
    if (!is_among_first(confirmed_, count)) confirmed_ = count;
  }
  /// Drops what has arrived, and is not the card's any more.
  void release() noexcept;
  entry& at(std::uint32_t index) noexcept { return ring_[index & mask_]; }
  entry& push(std::uint32_t number, byte_view frames) noexcept;
  void copy(entry& kept) noexcept;

  std::vector<entry> ring_;
  std::uint32_t mask_ = 0;
  std::uint32_t head_ = 0;
  /// The card has none of the entries before this one.
  std::uint32_t completed_ = 0;
  std::uint32_t tail_ = 0;
  std::uint32_t confirmed_ = 0;
  std::uint64_t bytes_ = 0;
  std::size_t copied_ = 0;
  heap_pool* copies_ = nullptr;
};

}  // namespace rdmio::detail
