// Simulated time: repeatability, and life under a loop.
#include <rdmio/loop.hpp>

#include "rig.hpp"

namespace rdmio::sim::test {
namespace {

std::vector<std::uint64_t> trace_of(const profile& both, std::uint64_t seed) {
  rig r(both, seed);
  r.connect();
  std::vector<std::uint64_t> trace{rdma_get_src_port(r.client.id), r.client.mr->lkey};
  for (std::size_t i = 0; i < 4; ++i) {
    r.server.receive(r.server.at(i, 1), i);
    r.client.send(r.client.at(0, 1));
    r.client.post(IBV_WR_RDMA_READ, r.client.at(8, 1), r.server.remote());
  }
  for (int i = 0; i < 12; ++i) {
    const ibv_wc wc = (i % 3 == 0 ? r.server : r.client).wait();
    trace.insert(trace.end(), {wc.wr_id, wc.opcode, wc.byte_len, wc.qp_num, r.net.calls(),
                               static_cast<std::uint64_t>(r.net.elapsed().count())});
  }
  return trace;
}

TEST(sim_time, a_seed_gives_one_trace_and_each_seed_its_own) {
  for (const profile& each : all_profiles()) {
    const auto traces = outcomes([&](std::uint64_t seed) {
      auto trace = trace_of(each, seed);
      EXPECT_EQ(trace, trace_of(each, seed));
      return trace;
    });
    EXPECT_EQ(traces.size(), 100U);
  }
}

TEST(sim_time, idling_jumps_to_the_next_step_or_the_deadline) {
  rig r;
  r.connect();
  clock& time = r.net.clock();
  const time_point deadline = time.now() + 1h;
  ibv_req_notify_cq(r.client.cq, 0);
  r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1), r.server.remote());
  for (int i = 0; i < 10 && !readable(r.client.channel->fd); ++i) {
    EXPECT_EQ(time.idle_until(deadline), 0ns);
  }
  EXPECT_TRUE(readable(r.client.channel->fd));
  EXPECT_LT(r.net.elapsed(), 1s);
  EXPECT_EQ(time.idle_until(deadline), 0ns);
  EXPECT_GE(time.now(), deadline);
  EXPECT_EQ(time.idle_until(time_point::max()), duration::max());
}

TEST(sim_time, time_does_not_jump_past_an_event_that_was_just_raised) {
  rig r;
  r.connect();
  r.net.fail_over("sim0");
  r.net.clock().idle_until(r.net.clock().now() + 1h);
  EXPECT_LT(r.net.elapsed(), 1s);
}

TEST(sim_time, a_loop_sleeps_through_a_transport_timeout) {
  rig r;
  r.connect();
  loop events({.clock = &r.net.clock(), .worker_threads = 0});
  r.net.cut_link("sim0");
  ibv_req_notify_cq(r.client.cq, 0);
  r.client.send(r.client.at(0, 1));
  EXPECT_FALSE(events.run(events.readable(r.client.channel->fd).timeout(1s)));
  EXPECT_TRUE(events.run(events.readable(r.client.channel->fd).timeout(1h)));
  EXPECT_EQ(r.net.elapsed() / 1s, 3);
}

task<> stay_busy(loop& events) {
  for (;;) (void)co_await events.yield();
}

TEST(sim_time, a_busy_loop_does_not_starve_the_connection_manager) {
  rig r;
  r.connect();
  loop events({.clock = &r.net.clock(), .worker_threads = 0});
  events.spawn(stay_busy(events));
  rdma_disconnect(r.client.id);
  EXPECT_TRUE(events.run(events.readable(r.server.events->fd).timeout(1s)));
}

TEST(sim_time, a_hang_is_reported) {
  rig r;
  r.connect();
  loop events({.clock = &r.net.clock(), .worker_threads = 0});
  r.net.on_hang([] { throw std::domain_error("hang"); });
  EXPECT_THROW((void)events.run(events.readable(r.server.events->fd)), std::domain_error);
}

}  // namespace
}  // namespace rdmio::sim::test
