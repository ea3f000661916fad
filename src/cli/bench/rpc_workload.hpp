#pragma once

#include <rdmio/rpc.hpp>

#include "cli/bench/workloads.hpp"

// Both ends of `bench rpc`.

namespace rdmio::cli {

task<result<void>> call_in_a_row(const bench_session& session, const bool& over, tally& counted);

/// Answers one client's calls, one at a time.
task<> answer_calls(loop& owner, connection peer);

}  // namespace rdmio::cli
