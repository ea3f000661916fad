#pragma once

#include <rdmio/detail/scheduler.hpp>

#include <cstdint>
#include <vector>

namespace rdmio::detail {

/// `from + delay`, or the end of time if that would overflow.
inline time_point later(time_point from, duration delay) noexcept {
  if (delay <= duration::zero()) return from;
  return from > time_point::max() - delay ? time_point::max() : from + delay;
}

/// A binary heap of timers. Equal deadlines expire in the order in which they were started.
class timer_queue {
 public:
  timer_queue() = default;
  timer_queue(const timer_queue&) = delete;
  ~timer_queue();

  void add(timer& added, time_point deadline);
  void remove(timer& removed) noexcept;

  time_point next_deadline() const noexcept {
    return heap_.empty() ? time_point::max() : heap_.front().deadline;
  }
  /// Fires the timers that were due by `now` before this call. Returns whether there were any.
  bool expire(time_point now);

 private:
  struct entry {
    time_point deadline;
    std::uint64_t sequence;
    timer* owner;

    bool before(const entry& other) const noexcept {
      return deadline != other.deadline ? deadline < other.deadline : sequence < other.sequence;
    }
  };

  void settle(entry moved, std::size_t position) noexcept;
  void place(const entry& placed, std::size_t position) noexcept;

  std::vector<entry> heap_;
  std::uint64_t next_sequence_ = 0;
};

}  // namespace rdmio::detail
