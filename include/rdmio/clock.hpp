#pragma once

#include <algorithm>
#include <chrono>

namespace rdmio {

using duration = std::chrono::nanoseconds;
using time_point = std::chrono::time_point<std::chrono::steady_clock, duration>;

/// Time as a loop sees it. Replace it through `loop_options::clock` to test code with deadlines.
/// It is called on the loop's thread only.
class clock {
 public:
  virtual ~clock() = default;

  virtual time_point now() = 0;

  /// The loop has nothing to do before `deadline`, which is `time_point::max()` if it has no timer.
  /// Returns how long it should really sleep, unless a descriptor wakes it sooner:
  /// zero to look for work again at once, `duration::max()` for no limit.
  virtual duration idle_until(time_point deadline) = 0;
};

/// A clock that stands still while there is work, and jumps to the next timer when there is none,
/// so that an hour of timeouts passes at once.
class manual_clock final : public clock {
 public:
  time_point now() override { return now_; }
  void advance(duration step) { now_ += step; }

  duration idle_until(time_point deadline) override {
    if (deadline == time_point::max()) return duration::max();
    now_ = std::max(now_, deadline);
    return duration::zero();
  }

 private:
  time_point now_;
};

}  // namespace rdmio
