#pragma once

#include <rdmio/detail/language.hpp>

#include <algorithm>
#include <chrono>
#include <type_traits>

namespace rdmio {

using duration = std::chrono::nanoseconds;
using time_point = std::chrono::time_point<std::chrono::steady_clock, duration>;

namespace detail {

/// A parameter that takes a time in any unit. One that is too long for a `duration` becomes the
/// longest, where a plain conversion would overflow.
struct any_duration {
  template <class Count, class Unit>
  constexpr any_duration(std::chrono::duration<Count, Unit> given) noexcept {
    using seconds = std::chrono::duration<double>;
    if constexpr (std::is_same_v<decltype(given), duration>) {
      value = given;
    } else if (seconds(given) >= std::chrono::floor<std::chrono::seconds>(duration::max())) {
      value = duration::max();
    } else if (seconds(given) > seconds::zero()) {
      value = std::chrono::ceil<duration>(given);
    }
  }

  duration value = duration::zero();
};

}  // namespace detail

/// Time as a loop sees it. Replace it through `loop_options::clock` to test code with deadlines.
/// A loop calls it only on its own thread. An `engine` also calls `now` on any thread that uses it,
/// and shares the clock among its loops.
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
