#pragma once

#include "cli/verify/probe.hpp"

// Each check has connections of its own, so that one's failure does not fail the next.

namespace rdmio::cli {

/// Finds what carries the traffic, and has the server describe itself.
task<conclusion> check_connection(verification& run);

task<conclusion> check_messages(verification& run);
task<conclusion> check_buffer_messages(verification& run);

task<conclusion> check_reads(verification& run);
task<conclusion> check_writes(verification& run);
task<conclusion> check_batches(verification& run);
task<conclusion> check_atomics(verification& run);

task<conclusion> check_cancellation(verification& run);
task<conclusion> check_revocation(verification& run);
task<conclusion> check_reconnection(verification& run);
task<conclusion> check_failover(verification& run);

/// Runs that test of `bench`.
task<conclusion> measure_speed(verification& run, std::string_view test);

}  // namespace rdmio::cli
