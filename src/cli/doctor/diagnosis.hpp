#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "cli/device_report.hpp"
#include "cli/doctor/finding.hpp"
#include "cli/doctor/host_facts.hpp"

// From facts to findings, without any I/O.

namespace rdmio::cli {

/// In bytes. Nothing is no limit.
struct locked_limits {
  std::optional<std::uint64_t> soft;
  std::optional<std::uint64_t> hard;
};

/// Drivers, the connection manager and memory.
findings diagnose_host(const host_facts& host, const locked_limits& locked);

/// `usable` is what libibverbs lists. `has_address` is whether rdma_cm has one for the device.
findings diagnose_device(const host_facts& host, const kernel_device& device,
                         std::span<const device_report> usable, bool has_address);

bool is_active(const port_report& port);

}  // namespace rdmio::cli
