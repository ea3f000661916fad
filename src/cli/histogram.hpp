#pragma once

#include <rdmio/clock.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace rdmio::cli {

/// Counts times in a fixed amount of memory. It is exact up to 511 ns, and within 0.2% above.
class histogram {
 public:
  void record(duration time) noexcept {
    const auto value = static_cast<std::uint64_t>(std::max(time, duration::zero()).count());
    const int shift = std::max(static_cast<int>(std::bit_width(value)) - kept_bits, 0);
    ++counts_[shift * buckets_per_doubling + (value >> shift)];
    ++total_;
    least_ = std::min(least_, value);
    most_ = std::max(most_, value);
  }

  bool empty() const noexcept { return total_ == 0; }
  std::uint64_t count() const noexcept { return total_; }

  // In nanoseconds. There must be at least one sample.

  double least() const noexcept { return static_cast<double>(least_); }
  double most() const noexcept { return static_cast<double>(most_); }

  /// The smallest time that at least `share` of the samples do not exceed.
  double quantile(double share) const noexcept {
    const double rank = std::max(std::ceil(share * static_cast<double>(total_)), 1.0);
    std::size_t index = 0;
    for (std::uint64_t seen = counts_[0]; static_cast<double>(seen) < rank;) {
      seen += counts_[++index];
    }
    const std::size_t shift = std::max<std::size_t>(index / buckets_per_doubling, 1) - 1;
    const std::uint64_t start = (index - shift * buckets_per_doubling) << shift;
    const std::uint64_t middle = start + ((std::uint64_t{1} << shift) >> 1);
    return static_cast<double>(std::clamp(middle, least_, most_));
  }

 private:
  static constexpr int kept_bits = 9;
  static constexpr std::size_t buckets_per_doubling = std::size_t{1} << (kept_bits - 1);

  std::vector<std::uint64_t> counts_ =
      std::vector<std::uint64_t>((65 - kept_bits) * buckets_per_doubling);
  std::uint64_t total_ = 0;
  std::uint64_t least_ = UINT64_MAX;
  std::uint64_t most_ = 0;
};

}  // namespace rdmio::cli
