#pragma once

#include <rdmio/connection.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace rdmio::cli {

struct bench_report {
  struct percentiles {
    double p50_ns;
    double p99_ns;
  };

  struct large_calls {
    std::size_t size;
    std::uint64_t calls;
    double p50_ns;
  };

  std::string_view test;
  transport_info path;
  std::size_t size = 0;
  std::uint64_t messages = 0;
  double seconds = 0;
  std::optional<percentiles> times = {};
  std::optional<large_calls> beside = {};
  /// Of the first connection, with the bytes of the measured time only.
  std::vector<rail_stats> rails = {};

  double messages_per_s() const noexcept { return static_cast<double>(messages) / seconds; }
  double bytes_per_s() const noexcept { return messages_per_s() * static_cast<double>(size); }
  /// What is not striped takes the first rail that is up.
  double share_of(const rail_stats& rail) const noexcept {
    std::uint64_t total = 0;
    for (const rail_stats& each : rails) total += each.bytes;
    if (total > 0) return static_cast<double>(rail.bytes) / static_cast<double>(total);
    return &rail == std::to_address(std::ranges::find_if(rails, &rail_stats::up)) ? 1 : 0;
  }
};

}  // namespace rdmio::cli
