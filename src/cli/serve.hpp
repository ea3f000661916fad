#pragma once

#include <rdmio/loop.hpp>

#include "cli/commands.hpp"

namespace rdmio::cli {

/// Listens, says where, and serves until it is cancelled or its listener fails.
task<result<void>> serve_clients(loop& owner, const serve_settings& settings);

}  // namespace rdmio::cli
