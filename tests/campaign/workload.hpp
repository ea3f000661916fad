#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rdmio::campaign {

/// Plays the random workload that `seed` stands for, with its cards, options and faults.
/// Returns the first broken promise, if any. With `tracing` it prints every step.
std::optional<std::string> run_workload(std::uint64_t seed, bool tracing = false);

}  // namespace rdmio::campaign
