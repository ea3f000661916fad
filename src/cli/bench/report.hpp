#pragma once

#include <rdmio/connection.hpp>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "cli/gpu/gpu_usage.hpp"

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
  bool server_offers_gpu = false;
  /// For each end whose memory was a GPU's: of the first connection, with the warm-up.
  std::optional<gpu_usage> client_gpu = {};
  std::optional<gpu_usage> server_gpu = {};
  /// With either of those: the speed of the same test on host memory.
  std::optional<double> host_bytes_per_s = {};

  double messages_per_s() const noexcept { return static_cast<double>(messages) / seconds; }
  double bytes_per_s() const noexcept { return messages_per_s() * static_cast<double>(size); }
  /// The slowest pinned copy, of both directions and both ends.
  double copy_bytes_per_s() const noexcept {
    std::uint64_t least = UINT64_MAX;
    for (const auto& end : {client_gpu, server_gpu}) {
      if (end) least = std::min({least, end->speeds.to_gpu, end->speeds.from_gpu});
    }
    return static_cast<double>(least);
  }
  /// Staging can be no faster than the transport, nor than a copy.
  double gpu_ratio() const noexcept {
    return bytes_per_s() / std::min(host_bytes_per_s.value_or(0), copy_bytes_per_s());
  }
  /// What is not striped takes the first rail that is up.
  double share_of(const rail_stats& rail) const noexcept {
    std::uint64_t total = 0;
    for (const rail_stats& each : rails) total += each.bytes;
    if (total > 0) return static_cast<double>(rail.bytes) / static_cast<double>(total);
    return &rail == std::to_address(std::ranges::find_if(rails, &rail_stats::up)) ? 1 : 0;
  }
};

}  // namespace rdmio::cli
