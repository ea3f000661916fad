#pragma once

#include "cli/bench/workloads.hpp"

// The tests that work on a window of the server's.

namespace rdmio::cli {

task<result<void>> write_window(const bench_session& session, const bool& over, tally& counted);
task<result<void>> read_window(const bench_session& session, const bool& over, tally& counted);
task<result<void>> add_to_window(const bench_session& session, const bool& over, tally& counted);

}  // namespace rdmio::cli
