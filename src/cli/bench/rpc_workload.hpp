#pragma once

#include <rdmio/rpc.hpp>

#include "cli/bench/workloads.hpp"

// Both ends of `bench rpc`.

namespace rdmio::cli {

task<result<void>> call_in_a_row(const bench_session& session, const bool& over, tally& counted);

/// Answers one client's calls, one at a time.
task<> answer_calls(loop& owner, connection peer);

/// Answers two at a time, for `--beside`. `room` is ordinary memory of the size that is asked for.
task<> answer_large_calls(loop& owner, connection peer, service_request request,
                          std::span<std::byte> room);

}  // namespace rdmio::cli
