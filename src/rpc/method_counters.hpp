#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/stats.hpp>

#include <array>
#include <atomic>

namespace rdmio::detail {

/// Those of one method on one loop. Only that loop's thread counts, and any may read.
class method_counters {
 public:
  void count(duration latency, bool failed) noexcept {
    std::size_t bucket = 0;
    while (bucket < method_stats::bounds.size() &&
           latency > std::chrono::microseconds(method_stats::bounds[bucket]))
      ++bucket;
    add(latencies_[bucket], 1);
    add(nanoseconds_, static_cast<std::uint64_t>(latency.count()));
    if (failed) add(errors_, 1);
  }

  void add_to(method_stats& total) const noexcept {
    // First, so that there are never more errors than calls.
    total.errors += errors_;
    total.total_latency += duration(nanoseconds_);
    for (std::size_t bucket = 0; bucket < latencies_.size(); ++bucket) {
      const std::uint64_t calls = latencies_[bucket];
      total.latencies[bucket] += calls;
      total.calls += calls;
    }
  }

 private:
  using counter = std::atomic<std::uint64_t>;

  /// With one writer this needs no locked instruction.
  static void add(counter& to, std::uint64_t amount) noexcept {
    to.store(to.load(std::memory_order_relaxed) + amount, std::memory_order_release);
  }

  counter nanoseconds_;
  counter errors_;
  std::array<counter, method_stats::bounds.size() + 1> latencies_;
};

}  // namespace rdmio::detail
