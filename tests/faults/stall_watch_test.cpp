#include "transport/tcp/stall_watch.hpp"

#include <gtest/gtest.h>

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

constexpr duration peer_timeout = 10s;
constexpr duration never = 1000s;

/// Plays a stall with the kernel's window probes and the peer's keepalives. Returns its age when
/// the peer is given up.
duration given_up_at(duration keepalive_period, duration cut) {
  stall_watch watch(peer_timeout);
  stall_watch::sample now;
  duration probe_gap = 200ms;
  duration next_probe = probe_gap;
  duration next_keepalive = keepalive_period;
  for (; now.age < never; now.age += peer_timeout / 8) {
    for (; next_probe <= now.age; next_probe += probe_gap) {
      probe_gap = std::min<duration>(2 * probe_gap, 120s);
      now.probes_sent = std::min(now.probes_sent + 1, 15U);
      now.probe_unanswered = next_probe >= cut;
      now.segments_in += now.probe_unanswered ? 0 : 1;
    }
    for (; next_keepalive <= now.age; next_keepalive += keepalive_period)
      now.segments_in += next_keepalive < cut ? 1 : 0;
    if (watch.peer_fell_silent(now)) return now.age;
  }
  return never;
}

TEST(stall_watch, finds_a_cut_within_peer_timeout_however_long_the_stall) {
  for (duration cut = 7s; cut < 900s; cut += 1700ms) {
    const duration found = given_up_at(3s, cut);
    ASSERT_TRUE(found > cut && found <= cut + peer_timeout) << cut / 1ms << " ms";
  }
}

TEST(stall_watch, never_gives_up_a_live_peer_whatever_its_keepalive_period) {
  for (duration period = 1s; period < 200s; period += 250ms)
    ASSERT_TRUE(given_up_at(period, never) == never) << period / 1ms << " ms";
  EXPECT_TRUE(given_up_at(never, never) == never);
}

}  // namespace
}  // namespace rdmio::detail
