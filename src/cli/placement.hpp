#pragma once

#include "cli/commands.hpp"

namespace rdmio::cli {

/// Moves this thread to the chosen processor, and gives the options for its loop.
result<loop_options> settle(const placement& place);

}  // namespace rdmio::cli
