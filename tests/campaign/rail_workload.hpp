#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rdmio::campaign {

/// Plays one seed of random traffic on 1 to 8 rails that fail at any moment. Returns what went
/// wrong, if anything did.
std::optional<std::string> run_rails(std::uint64_t seed, bool tracing);

}  // namespace rdmio::campaign
