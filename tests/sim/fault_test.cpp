#include <unistd.h>

#include <array>
#include <random>
#include <utility>

#include "rig.hpp"

namespace rdmio::sim::test {
namespace {

void read_a_byte(const rig& r) {
  ASSERT_EQ(r.client.post(IBV_WR_RDMA_READ, r.client.at(0, 1), r.server.remote()), 0);
}

TEST(sim_fault, a_named_call_fails_once_in_its_own_convention) {
  rig r;
  r.connect();
  const std::uint64_t before = r.net.calls("ibv_query_port");
  ibv_port_attr port{};
  r.net.fail_call("ibv_query_port", EPERM, 2);
  for (const int expected : {0, EPERM, 0}) {
    EXPECT_EQ(ibv_query_port(r.client.context, 1, &port), expected);
  }
  EXPECT_EQ(r.net.calls("ibv_query_port"), before + 3);
  EXPECT_EQ(r.net.failed_call(), "ibv_query_port");

  r.net.fail_call("ibv_alloc_pd", ENOMEM);
  EXPECT_EQ(ibv_alloc_pd(r.client.context), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  r.net.fail_call("ibv_poll_cq", EIO);
  ibv_wc wc{};
  EXPECT_EQ(ibv_poll_cq(r.client.cq, 1, &wc), -EIO);
  r.net.fail_call("rdma_disconnect", EBUSY);
  EXPECT_EQ(errno_of(rdma_disconnect(r.client.id)), EBUSY);
}

TEST(sim_fault, a_failed_post_stops_anywhere_in_its_chain) {
  const auto first_unposted = outcomes([](std::uint64_t seed) {
    rig r(profile::connectx(), seed);
    r.connect();
    ibv_sge part = r.client.at(0, 1);
    std::array<ibv_recv_wr, 3> chain{};
    chain = {{{0, &chain[1], &part, 1}, {1, &chain[2], &part, 1}, {2, nullptr, &part, 1}}};
    ibv_recv_wr* bad = nullptr;
    r.net.fail_call("ibv_post_recv", EIO);
    EXPECT_EQ(ibv_post_recv(r.client.qp, chain.data(), &bad), EIO);
    EXPECT_EQ(r.net.work().receives, bad->wr_id);
    return bad->wr_id;
  });
  EXPECT_EQ(first_unposted.size(), 3U);
}

TEST(sim_fault, every_call_of_a_connection_can_fail_without_a_leak) {
  std::set<std::string_view> failed;
  for (std::uint64_t nth = 1;; ++nth) {
    rig r;
    r.net.fail_call(nth, EIO);
    bool connected = false;
    try {
      r.connect();
      connected = true;
    } catch (const std::runtime_error&) {
      EXPECT_GE(r.net.calls(), nth);
      failed.insert(r.net.failed_call());
    }
    // The failure is still planned, so from here on it hits each destroy call in turn.
    if (connected && nth > r.net.calls() + 20) break;
  }
  EXPECT_TRUE(failed.contains("rdma_accept") && failed.contains("ibv_reg_mr"));
}

TEST(sim_fault, a_failed_destroy_takes_effect_and_may_be_repeated) {
  rig r;
  r.client.build({});
  r.net.fail_call("ibv_dereg_mr", EIO);
  EXPECT_EQ(ibv_dereg_mr(r.client.mr), EIO);
  EXPECT_EQ(r.net.live().memory_regions, 0U);
  EXPECT_EQ(ibv_dereg_mr(std::exchange(r.client.mr, nullptr)), 0);
}

TEST(sim_fault, locked_memory_is_charged_in_pages_and_again_for_overlaps) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  rig r({.locked_memory_limit = 64 * page});
  r.client.build({.memory = 40 * page});
  const object_counts before = r.net.live();
  EXPECT_GT(before.locked_bytes, 41 * page) << "queues count too";
  EXPECT_EQ(ibv_reg_mr(r.client.pd, r.client.memory.data(), 30 * page, 0), nullptr);
  EXPECT_EQ(errno, ENOMEM);
  ibv_mr* one_byte = ibv_reg_mr(r.client.pd, r.client.memory.data(), 1, 0);
  EXPECT_EQ(r.net.live().locked_bytes, before.locked_bytes + page);
  ibv_dereg_mr(one_byte);
  EXPECT_EQ(r.net.live(), before);
}

TEST(sim_fault, a_limit_of_zero_gives_eperm) {
  rig r({.locked_memory_limit = 0});
  EXPECT_THROW(r.client.build({}), std::runtime_error);
  EXPECT_EQ(ibv_reg_mr(r.client.pd, r.client.memory.data(), 1, 0), nullptr);
  EXPECT_EQ(errno, EPERM);
}

TEST(sim_fault, a_cut_link_exhausts_the_retries_and_an_idle_end_notices_nothing) {
  for (const profile& each : {profile::connectx(), profile::minimal()}) {
    rig r(each);
    r.connect();
    r.net.cut_link("sim0");
    const duration start = r.net.elapsed();
    read_a_byte(r);
    read_a_byte(r);
    EXPECT_EQ(r.client.wait().status, IBV_WC_RETRY_EXC_ERR);
    EXPECT_EQ((r.net.elapsed() - start) / 10ms, 375) << "7 attempts of 537 ms";
    EXPECT_EQ(r.client.wait().status, IBV_WC_WR_FLUSH_ERR);
    r.net.run_for(1h);
    EXPECT_EQ(r.server.state(), IBV_QPS_RTS);
    EXPECT_FALSE(readable(r.server.events->fd));
  }
}

TEST(sim_fault, a_cut_iwarp_link_stays_silent) {
  rig r(profile::iwarp());
  r.connect();
  r.net.cut_link("sim0");
  read_a_byte(r);
  r.net.run_for(1h);
  EXPECT_FALSE(r.client.poll());
  EXPECT_FALSE(readable(r.client.events->fd));
}

TEST(sim_fault, a_short_outage_loses_nothing) {
  for (const profile& each : all_profiles()) {
    EXPECT_EQ(always, outcomes([&](std::uint64_t seed) {
                rig r(each, seed);
                r.connect();
                for (std::size_t i = 0; i < 3; ++i) r.server.receive(r.server.at(i, 1));
                r.client.send(r.client.put(0, "a"), 0);
                r.client.send(r.client.put(1, "b"));
                r.net.run_for(seed * 50ns);
                r.net.cut_link("sim1");
                r.net.run_for(1s);
                r.net.restore_link("sim1");
                r.net.run_for(1s);
                return r.client.wait().status == IBV_WC_SUCCESS &&
                       r.server.text(0, 3) == std::string("ab\0", 3);
              }));
  }
}

TEST(sim_fault, connecting_over_a_cut_link_times_out) {
  rig r;
  r.listen();
  r.resolve(r.client);
  r.client.build({});
  r.net.cut_link("sim0");
  rdma_connect(r.client.id, nullptr);
  const cm_event event = r.client.next_event();
  EXPECT_EQ(event.type, RDMA_CM_EVENT_UNREACHABLE);
  EXPECT_EQ(event.status, -ETIMEDOUT);
  EXPECT_GT(r.net.elapsed(), 60s);
}

TEST(sim_fault, a_port_goes_down_and_up) {
  rig r;
  r.connect();
  r.net.port_down("sim1");
  ibv_port_attr port{};
  ibv_query_port(r.client.context, 1, &port);
  EXPECT_EQ(port.state, IBV_PORT_DOWN);
  EXPECT_EQ(r.client.async_events(), std::multiset{IBV_EVENT_PORT_ERR});
  EXPECT_TRUE(r.server.async_events().empty());
  read_a_byte(r);
  r.net.run_for(1s);
  EXPECT_FALSE(r.client.poll());
  r.net.port_up("sim1");
  EXPECT_EQ(r.client.async_events(), std::multiset{IBV_EVENT_PORT_ACTIVE});
  EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
}

TEST(sim_fault, a_killed_peer_disconnects_and_stops_listening) {
  for (const profile& each : all_profiles()) {
    rig r(each);
    r.connect();
    r.server.receive(r.server.at(0, 8));
    const duration start = r.net.elapsed();
    r.net.kill("sim0");
    EXPECT_EQ(r.client.next_event().type, RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_LT(r.net.elapsed() - start, 10ms);
    EXPECT_EQ(r.server.next_event().type, RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(r.server.wait().status, IBV_WC_WR_FLUSH_ERR);

    side late;
    r.resolve(late);
    late.build({});
    EXPECT_TRUE(rdma_connect(late.id, nullptr) != 0 ||
                late.next_event().type == RDMA_CM_EVENT_REJECTED);
  }
}

TEST(sim_fault, a_removed_device_completes_nothing_and_can_still_be_cleaned_up) {
  rig r;
  r.connect();
  r.server.receive(r.server.at(0, 8));
  r.net.remove("sim0");
  EXPECT_EQ(r.server.next_event().type, RDMA_CM_EVENT_DEVICE_REMOVAL);
  EXPECT_EQ(r.listener.next_event().type, RDMA_CM_EVENT_DEVICE_REMOVAL);
  EXPECT_EQ(r.server.async_events(), std::multiset{IBV_EVENT_DEVICE_FATAL});
  EXPECT_EQ(r.server.move_to(IBV_QPS_ERR), EIO);
  read_a_byte(r);
  EXPECT_EQ(r.client.wait().status, IBV_WC_RETRY_EXC_ERR);
  EXPECT_FALSE(r.server.poll());
  EXPECT_EQ(ibv_dereg_mr(std::exchange(r.server.mr, nullptr)), EIO);
  int count = 0;
  ibv_free_device_list(ibv_get_device_list(&count));
  EXPECT_EQ(count, 1);
}

/// Posts, cuts, kills and disconnects at random. Returns how many requests were posted.
int act_at_random(rig& r, const side& own, const side& peer, std::minstd_rand& chance) {
  const char* device = own.context->device->name;
  const std::size_t offset = chance() % 4096;
  const ibv_sge part = own.at(offset, static_cast<std::uint32_t>(1 + chance() % 4096));
  const auto choice = chance() % 100;
  if (choice < 30) return own.receive(own.at(8192, 4096)) == 0 ? 1 : 0;
  if (choice < 70) {
    constexpr std::array opcodes = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};
    return own.post(opcodes[choice % 3], part, peer.remote(offset)) == 0 ? 1 : 0;
  }
  switch (choice) {
    case 70: r.net.cut_link(device); break;
    case 71: r.net.restore_link(device); break;
    case 72: r.net.kill(device); break;
    case 73: rdma_disconnect(own.id); break;
    case 74: r.net.run_for(1s); break;
    default: r.net.run_for(duration(chance() % 5000));
  }
  return 0;
}

TEST(sim_fault, every_request_completes_exactly_once_whatever_happens) {
  for (std::uint32_t seed = 1; seed <= 1000; ++seed) {
    profile card = all_profiles()[seed % 3];
    if (card.after_error == late_post::lost) card.after_error = late_post::refused;
    rig r(card, seed);
    for (const rule careless : {rule::no_receive, rule::buffer_changed, rule::client_sends_first}) {
      r.net.allow(careless);
    }
    r.connect({.depth = 64, .completions = 128, .rnr_retries = 2});
    std::minstd_rand chance(seed);
    int outstanding = 0;
    for (int step = 0; step < 40; ++step) {
      outstanding += act_at_random(r, r.client, r.server, chance);
      outstanding += act_at_random(r, r.server, r.client, chance);
    }
    for (const side* end : {&r.client, &r.server}) {
      end->move_to(IBV_QPS_ERR);
      r.settle();
      while (end->poll()) --outstanding;
    }
    ASSERT_EQ(outstanding, 0) << "seed " << seed;
  }
}

TEST(sim_fault, a_failover_is_only_a_hint) {
  rig r;
  r.connect();
  r.net.fail_over("sim1");
  EXPECT_EQ(r.client.next_event().type, RDMA_CM_EVENT_ADDR_CHANGE);
  EXPECT_EQ(r.client.async_events(), std::multiset{IBV_EVENT_GID_CHANGE});
  read_a_byte(r);
  EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace rdmio::sim::test
