#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "campaign/gpu_supply.hpp"

namespace rdmio::campaign {

/// Plays one seed of random traffic on 1 to 8 rails that fail at any moment. Returns what went
/// wrong, if anything did.
std::optional<std::string> run_rails(std::uint64_t seed, bool tracing, gpu_supplier gpus = nullptr);

}  // namespace rdmio::campaign
