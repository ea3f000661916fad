#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rdmio::campaign {

/// Plays the RPC clients and servers that `seed` stands for, which drain, die and come back.
/// Returns the first broken promise, if any. With `tracing` it prints every step.
std::optional<std::string> run_services(std::uint64_t seed, bool tracing = false);

}  // namespace rdmio::campaign
