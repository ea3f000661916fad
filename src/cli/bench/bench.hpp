#pragma once

#include <rdmio/loop.hpp>

#include "cli/bench/report.hpp"
#include "cli/commands.hpp"

namespace rdmio::cli {

/// Connects, warms up, measures and closes. It uses host memory at both ends.
task<result<bench_report>> bench(loop& owner, const bench_settings& settings);
/// The same. Then, if either end has a GPU for the test, it runs on that and compares the two.
task<result<bench_report>> bench_with_gpus(loop& owner, const bench_settings& settings);

}  // namespace rdmio::cli
