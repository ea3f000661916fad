#pragma once

#include <rdmio/loop.hpp>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/device_report.hpp"

namespace rdmio::cli {

/// One end of `verify`, as it describes itself.
struct host_report {
  std::string url;
  std::string kernel;
  /// The name of its file, which ends in the version of rdma-core.
  std::string libibverbs;
  /// Nothing where there is no limit.
  std::optional<std::uint64_t> locked_memory;
  std::optional<std::uint64_t> descriptors;
  /// The RDMA device that the connection uses, or empty.
  std::string device;
  std::optional<double> port_bits_per_s;
  result<std::vector<device_report>> devices;
  loop_stats counters;
};

host_report inspect_host(loop& owner, std::string_view url, const std::string& device);

/// A `host_report` as it has travelled, which another version may have written, and what `verify`
/// itself needs of it.
struct host_summary {
  std::string json;
  std::string device;
  std::optional<std::uint64_t> locked_memory;
  std::optional<double> port_bits_per_s;
  std::uint64_t copy_fallbacks = 0;
};

}  // namespace rdmio::cli
