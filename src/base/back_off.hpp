#pragma once

#include <rdmio/clock.hpp>

#include <cstdint>
#include <random>

namespace rdmio::detail {

/// Pauses that double up to a limit. Each is shortened at random, so that the clients of a server
/// that has died do not all come back at once.
class back_off {
 public:
  back_off(duration first, duration longest, std::uint32_t seed)
      : first_(first), longest_(longest), next_(first), random_(seed) {}

  /// Seeded with the time, so that a simulation repeats.
  back_off(duration first, duration longest, time_point now)
      : back_off(first, longest, static_cast<std::uint32_t>(now.time_since_epoch().count())) {}

  duration next() noexcept {
    const duration full = next_;
    next_ = full > longest_ / 2 ? longest_ : 2 * full;
    return duration(std::uniform_int_distribution(full.count() / 2, full.count())(random_));
  }

  void reset() noexcept { next_ = first_; }

 private:
  duration first_;
  duration longest_;
  duration next_;
  std::minstd_rand random_;
};

}  // namespace rdmio::detail
