#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/log.hpp>

#include <cstddef>
#include <functional>

namespace rdmio {

/// What a loop does when it has no work.
enum class wait_mode {
  adaptive,  ///< Spins for `spin_time`, then sleeps. It spins less while that does not pay.
  spin,      ///< Never sleeps: the lowest latency, for a whole core.
  sleep,     ///< Sleeps at once: the least processor time.
};

struct loop_options {
  wait_mode wait = wait_mode::adaptive;
  duration spin_time = std::chrono::microseconds(50);
  /// Replaces the steady clock, and then decides alone how the loop waits. It must outlive the
  /// loop. Under `poll` and `arm` only its `now` is used.
  rdmio::clock* clock = nullptr;
  /// The most threads for `offload`, and as many again for the library's own calls that can block,
  /// such as name look-ups. They exist only while such a call runs, and up to 1,024 of the
  /// library's whose caller has given up do not count. With 0 the calls run on the loop's thread,
  /// which makes tests repeatable.
  unsigned worker_threads = 64;
  /// The most memory for putting together messages that are larger than their connection's window.
  /// More of them wait their turn, and senders that have stopped keep at most half. One more is
  /// always let through, whatever its size, and so is one that this end was already fetching for a
  /// `receive_into` that has been cancelled.
  std::size_t reassembly_budget = std::size_t{256} << 20;
  /// The most memory in this loop's pool of packet buffers on each RDMA device, and again in its
  /// pool for large messages that a card fetches. All pools of the process together also pin no
  /// more than half of the locked-memory limit.
  std::size_t pool_limit = std::size_t{256} << 20;
  /// The most memory in the loop's `buffer`s.
  std::size_t buffer_limit = std::size_t{1} << 30;
  /// If not 0, `pin` keeps up to this many bytes registered after their `memory` has gone, in at
  /// most 4,096 ranges, and later pins inside such a range cost nothing. You must then call
  /// `invalidate_pins`.
  std::size_t registration_cache = 0;
  /// Is told of connections that open, end or fail. The loop calls it as it does a callback.
  /// Without one, the library is silent.
  std::function<void(const log_record&)> log = {};
  /// For the unread messages of all its connections. Each has a window of 64 KiB, and a wider one,
  /// up to its `receive_window`, counts here with twice its size. One is always let through.
  std::size_t receive_budget = std::size_t{512} << 20;
};

}  // namespace rdmio
