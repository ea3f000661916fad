#pragma once

#include <rdmio/clock.hpp>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "connection/rails/stripe.hpp"

namespace rdmio::detail {

/// How fast a rail has moved its slices, and how much it has been given. No I/O.
class rail_load {
 public:
  std::size_t queued() const noexcept { return queued_; }
  /// In bytes for each nanosecond. 0 until a slice has ended.
  double rate() const noexcept { return time_ > 0 ? bytes_ / time_ : 0; }
  /// One that has been given nothing for long may have become faster. Its last slice may also have
  /// waited for a registration, and its first for the rail to be ready.
  bool is_stale(time_point now) const noexcept {
    return queued_ == 0 &&
           (slices_ == 1 ||
            now - busy_since_ > std::min<duration>(std::chrono::seconds(1), 20 * last_slice_));
  }
  /// Only its next slice is to count.
  void start_over() noexcept { starts_over_ = true; }

  /// Enough to keep any link busy, and little enough that a cancellation need not wait long.
  std::size_t most_queued() const noexcept {
    constexpr double horizon_ns = 50e6;
    return std::clamp(static_cast<std::size_t>(rate() * horizon_ns), stripe::least_size / 4,
                      stripe::least_size * 4);
  }
  bool has_room() const noexcept { return queued_ < most_queued(); }
  std::size_t largest_slice() const noexcept { return most_queued() / 4; }

  void add(std::size_t size, time_point now) noexcept {
    if (queued_ == 0) busy_since_ = now;
    queued_ += size;
  }
  void drop(std::size_t size) noexcept { queued_ -= size; }
  /// Sums are averaged and not rates, since completions come in batches.
  void finish(std::size_t size, time_point now) noexcept {
    const double kept = std::exchange(starts_over_, false) ? 0 : 0.875;
    last_slice_ = now - std::exchange(busy_since_, now);
    queued_ -= size;
    ++slices_;
    bytes_ = bytes_ * kept + static_cast<double>(size);
    time_ = time_ * kept + static_cast<double>(last_slice_.count());
  }

 private:
  std::size_t queued_ = 0;
  std::uint64_t slices_ = 0;
  double bytes_ = 0;
  double time_ = 0;
  time_point busy_since_;
  duration last_slice_{};
  bool starts_over_ = false;
};

}  // namespace rdmio::detail
