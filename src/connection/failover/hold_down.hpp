#pragma once

#include <rdmio/clock.hpp>

#include <algorithm>
#include <optional>

namespace rdmio::detail {

/// How long to stay away from a route that has failed: ever longer while it flaps. No I/O.
class hold_down {
 public:
  bool has_worked() const noexcept { return up_since_.has_value(); }
  void on_up(time_point now) noexcept { up_since_ = now; }

  duration on_down(time_point now) noexcept {
    const bool flaps = up_since_ && now - *up_since_ < settling_time;
    return last_ = std::clamp(flaps ? 4 * last_ : duration(), shortest, longest);
  }

 private:
  static constexpr duration shortest = std::chrono::milliseconds(100);
  static constexpr duration longest = std::chrono::seconds(64);
  static constexpr duration settling_time = std::chrono::seconds(30);

  std::optional<time_point> up_since_;
  duration last_{};
};

}  // namespace rdmio::detail
