#pragma once

#include <rdmio/detail/scheduler.hpp>

#include <cstdint>

namespace rdmio::detail {

/// `from + delay`, or the end of time if that would overflow.
inline time_point later(time_point from, duration delay) noexcept {
  if (delay <= duration::zero()) return from;
  return from > time_point::max() - delay ? time_point::max() : from + delay;
}

/// A pairing heap, linked through the timers themselves so that starting one cannot fail. Equal
/// deadlines expire in the order in which they were started.
class timer_queue {
 public:
  timer_queue() = default;
  timer_queue(const timer_queue&) = delete;
  ~timer_queue();

  void add(timer& added, time_point deadline) noexcept;
  void remove(timer& removed) noexcept;

  time_point next_deadline() const noexcept {
    return root_ != nullptr ? root_->deadline_ : time_point::max();
  }
  /// Fires the timers that were due by `now` before this call. Returns whether there were any.
  bool expire(time_point now);

 private:
  /// Joins two heaps, either of which may be null.
  static timer* meld(timer* one, timer* other) noexcept;
  static timer* meld_siblings(timer* first) noexcept;

  timer* root_ = nullptr;
  std::uint64_t next_sequence_ = 0;
};

}  // namespace rdmio::detail
