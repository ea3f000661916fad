#pragma once

#include <rdmio/loop.hpp>

#include "cli/bench/report.hpp"
#include "cli/commands.hpp"

namespace rdmio::cli {

/// Connects, warms up, measures and closes.
task<result<bench_report>> bench(loop& owner, const bench_settings& settings);

}  // namespace rdmio::cli
