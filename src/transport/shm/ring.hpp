#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "base/bytes.hpp"

// A ring of variable-length records from one process to another, without any I/O of its own.
//
// A record starts on a cache line with a word that holds its length. Zero means "not written yet",
// so the reader watches the very line that will bring it the data. The memory is mapped twice in a
// row, which makes every record contiguous. The peer can write to all of it at any time: each end
// keeps its own position privately, reads a shared word once, and checks it.
//
// Light traffic may keep to the first page, since a thousand whole rings fit in no cache: the
// writer skips the rest. If that page then fills up, it skips over what is unread to the part it
// left out.

namespace rdmio::detail {

inline constexpr std::size_t ring_line = 64;

inline constexpr std::size_t record_header_size = 8;

/// Added to the length in a header that tells the reader to skip so many bytes.
inline constexpr std::size_t skip_flag = 1;
/// The reader tells when it is this far into the ring, and from the second on a writer may go back.
inline constexpr std::size_t ring_mark = 2560;
inline constexpr std::size_t ring_turning_point = 3584;

/// Apart by two lines each, because processors fetch lines in pairs.
struct ring_control {
  alignas(2 * ring_line) std::atomic<std::uint64_t> read_position;
  alignas(2 * ring_line) std::atomic<std::uint32_t> reader_sleeps;
  alignas(2 * ring_line) std::atomic<std::uint32_t> writer_sleeps;
};

struct ring_view {
  ring_control* control = nullptr;
  /// `size` bytes, and the same again.
  std::byte* data = nullptr;
  /// A power of two.
  std::size_t size = 0;

  std::size_t offset_of(std::uint64_t position) const noexcept { return position & (size - 1); }
  std::byte* at(std::uint64_t position) const noexcept { return data + offset_of(position); }
  std::atomic_ref<std::uint64_t> word_at(std::uint64_t position) const noexcept {
    return std::atomic_ref(*reinterpret_cast<std::uint64_t*>(at(position)));
  }
  /// The longest record, so that several are on their way at once.
  std::size_t longest_record() const noexcept { return size / 4; }
};

/// The position in the upper half makes a stray word very unlikely to pass for a header.
constexpr std::uint64_t record_header(std::uint64_t position, std::size_t length) noexcept {
  return position / ring_line << 32 | length;
}

constexpr std::size_t record_size(std::size_t length) noexcept {
  return round_up(record_header_size + length, ring_line);
}

class ring_writer {
 public:
  explicit ring_writer(ring_view ring) noexcept : ring_(ring) {}

  const ring_view& ring() const noexcept { return ring_; }
  /// Where the next record's bytes go.
  std::byte* payload() const noexcept { return ring_.at(position_) + record_header_size; }

  /// How long the next record may be, as of the last `refresh`.
  std::size_t room() const noexcept {
    // One line stays free for the zero that follows the record.
    const std::size_t free = read_position_ + ring_.size - position_ - ring_line;
    return free == 0 ? 0 : std::min(free - record_header_size, ring_.longest_record());
  }

  /// Learns how far the reader is. False if it claims something impossible.
  bool refresh() noexcept {
    const std::uint64_t claimed = ring_.control->read_position.load(std::memory_order_acquire);
    if (claimed < claimed_ || claimed > position_ || claimed % ring_line != 0) return false;
    claimed_ = claimed;
    read_position_ = std::max(read_position_, claimed);
    return true;
  }

  /// Moves `payload` to the part that it has left out, if the reader has yet to get there. Returns
  /// whether it did. More room then comes only once the reader has seen that.
  bool take_all_room() noexcept {
    if (read_position_ >= left_out_) return false;
    const std::uint64_t lap = round_up(left_out_, ring_.size);
    skip_to(left_out_ + ring_.size);
    read_position_ = lap;
    return true;
  }

  /// `length` is a multiple of 8, from 8 to `room()`.
  void publish(std::size_t length) noexcept {
    const std::uint64_t start = std::exchange(position_, position_ + record_size(length));
    if (cleared_ <= position_) {
      ring_.word_at(position_).store(0, std::memory_order_relaxed);
      cleared_ = position_ + ring_line;
    }
    ring_.word_at(start).store(record_header(start, length), std::memory_order_release);
  }

  /// Does ahead of time what a small record should not wait for. It may move `payload`.
  void prepare(bool keep_small = true) noexcept {
    constexpr std::size_t little = 1024;
    const std::size_t offset = ring_.offset_of(position_);
    const bool may_go_back = keep_small && position_ - prepared_ <= little &&
                             offset >= ring_turning_point && offset + 2 * ring_line <= ring_.size;
    if ((may_go_back || room() < little) && refresh() && may_go_back &&
        read_position_ >= position_ - offset + ring_mark) [[unlikely]] {
      left_out_ = position_ + ring_line;
      skip_to(position_ - offset + ring_.size);
    }
    prepared_ = position_;
    const std::uint64_t target = std::min(position_ + 4 * ring_line, read_position_ + ring_.size);
    for (; cleared_ < target; cleared_ += ring_line)
      ring_.word_at(cleared_).store(0, std::memory_order_relaxed);
  }

 private:
  void skip_to(std::uint64_t target) noexcept {
    const std::uint64_t start = std::exchange(position_, target);
    ring_.word_at(target).store(0, std::memory_order_relaxed);
    cleared_ = target + ring_line;
    ring_.word_at(start).store(record_header(start, target - start + skip_flag),
                               std::memory_order_release);
  }

  ring_view ring_;
  std::uint64_t position_ = 0;
  /// Nothing before it is unread. That is what the reader has `claimed_`, or past a skip.
  std::uint64_t read_position_ = 0;
  std::uint64_t claimed_ = 0;
  /// Where the part starts that it has skipped in going back.
  std::uint64_t left_out_ = 0;
  std::uint64_t prepared_ = 0;
  /// The lines from `position_` up to here start with zero.
  std::uint64_t cleared_ = ring_line;
};

class ring_reader {
 public:
  enum class state { empty, ready, corrupt };

  explicit ring_reader(ring_view ring) noexcept : ring_(ring) {}

  const ring_view& ring() const noexcept { return ring_; }

  const void* next_line() const noexcept { return ring_.at(position_); }

  /// If one is ready, sets `record` to the next record, whose bytes the peer can still change. It
  /// is empty for a skip.
  state peek(byte_view& record) noexcept {
    // A 64-byte message reaches into a second line, which should travel beside the first.
    __builtin_prefetch(ring_.at(position_) + ring_line);
    const std::uint64_t header = ring_.word_at(position_).load(std::memory_order_acquire);
    if (header == 0) return state::empty;
    const auto length = static_cast<std::uint32_t>(header);
    if (header != record_header(position_, length)) return state::corrupt;
    if (length == 0 || length % 8 != 0 || length > ring_.longest_record()) [[unlikely]] {
      record = {};
      step_ = length - skip_flag;
      return step_ > 0 && step_ % ring_line == 0 && step_ <= ring_.size ? state::ready
                                                                        : state::corrupt;
    }
    record = {ring_.at(position_) + record_header_size, length};
    step_ = record_size(length);
    return state::ready;
  }

  /// Moves past that record. Returns whether it told the writer, which it does only now and then.
  bool consume(byte_view record) noexcept {
    position_ += step_;
    if (position_ < report_at_ && !record.empty()) return false;
    const std::size_t to_mark = ring_.offset_of(ring_mark - position_ - 1) + 1;
    report_at_ = position_ + std::min(to_mark, ring_.size / 8);
    ring_.control->read_position.store(position_, std::memory_order_release);
    return true;
  }

 private:
  ring_view ring_;
  std::uint64_t position_ = 0;
  std::uint64_t report_at_ = std::min(ring_mark, ring_.size / 8);
  std::size_t step_ = 0;
};

}  // namespace rdmio::detail
