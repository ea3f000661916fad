// What cards are allowed to do, and the simulator therefore does.
#include <endian.h>

#include <array>
#include <cstring>

#include "rig.hpp"

namespace rdmio::sim::test {
namespace {

TEST(sim_quirk, undefined_completion_fields_are_noise) {
  std::set<std::uint32_t> send_lengths;
  std::set<unsigned> receive_flags;
  const auto flushed_opcodes = outcomes([&](std::uint64_t seed) {
    rig r(profile::connectx(), seed);
    r.connect();
    r.server.receive(r.server.at(0, 8));
    r.server.receive(r.server.at(8, 8));
    r.client.send(r.client.at(0, 8));
    send_lengths.insert(r.client.wait().byte_len);
    receive_flags.insert(r.server.wait().wc_flags);
    r.server.move_to(IBV_QPS_ERR);
    return r.server.wait().opcode;
  });
  EXPECT_GT(flushed_opcodes.size(), 1U);
  EXPECT_GT(send_lengths.size(), 1U);
  EXPECT_EQ(receive_flags, (std::set<unsigned>{0, IBV_WC_GRH}));
}

TEST(sim_quirk, a_reply_can_complete_before_its_request) {
  EXPECT_EQ(sometimes, outcomes([](std::uint64_t seed) {
              rig r(profile::connectx(), seed);
              r.connect();
              r.server.receive(r.server.at(0, 8));
              r.client.receive(r.client.at(8, 8));
              r.client.send(r.client.at(0, 1));
              r.server.wait();
              r.server.send(r.server.at(0, 1));
              return r.client.wait().opcode == IBV_WC_RECV;
            }));
}

TEST(sim_quirk, a_completion_can_land_between_the_last_poll_and_the_arm) {
  EXPECT_EQ(sometimes, outcomes([](std::uint64_t seed) {
              rig r(profile::connectx(), seed);
              r.connect();
              r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1), r.server.remote());
              if (r.client.poll()) return false;
              ibv_req_notify_cq(r.client.cq, 0);
              r.settle();
              return !readable(r.client.channel->fd) && r.client.poll();
            }));
}

TEST(sim_quirk, iwarp_loses_the_solicited_bit) {
  for (const profile& each : {profile::connectx(), profile::iwarp()}) {
    rig r(each);
    r.connect();
    ibv_req_notify_cq(r.server.cq, 1);
    for (const unsigned flags : {0U, unsigned{IBV_SEND_SOLICITED}}) {
      r.server.receive(r.server.at(0, 8));
      r.client.send(r.client.at(0, 1), flags);
      r.server.wait();
      EXPECT_EQ(readable(r.server.channel->fd), flags != 0 && each.link != link_type::iwarp);
    }
  }
}

TEST(sim_quirk, only_iwarp_completes_a_write_ahead_of_an_earlier_read) {
  const auto write_first = [](const profile& each) {
    return outcomes([&](std::uint64_t seed) {
      rig r(each, seed);
      r.connect();
      r.client.post(IBV_WR_RDMA_READ, r.client.at(0, 1), r.server.remote());
      r.client.post(IBV_WR_RDMA_WRITE, r.client.at(8, 1), r.server.remote());
      return r.client.wait().opcode == IBV_WC_RDMA_WRITE;
    });
  };
  EXPECT_TRUE(write_first(profile::iwarp()).contains(true));
  EXPECT_EQ(write_first(profile::connectx()), never);
}

TEST(sim_quirk, a_write_overtakes_a_read_unless_it_is_fenced) {
  const auto overtakes = [](unsigned flags) {
    return outcomes([flags](std::uint64_t seed) {
      rig r(profile::connectx(), seed);
      r.connect();
      r.client.post(IBV_WR_RDMA_READ, r.client.at(0, 1), r.server.remote());
      r.client.post(IBV_WR_RDMA_WRITE, r.client.put(8, "w"), r.server.remote(), flags);
      r.settle();
      EXPECT_EQ(r.server.memory[0], 'w');
      return r.client.memory[0] == 'w';
    });
  };
  EXPECT_EQ(overtakes(0), sometimes);
  EXPECT_EQ(overtakes(IBV_SEND_FENCE), never);
}

TEST(sim_quirk, the_last_byte_arrives_before_the_first) {
  rig r;
  r.connect();
  EXPECT_EQ(ibv_query_qp_data_in_order(r.server.qp, IBV_WR_RDMA_WRITE, 0), 0);
  r.client.post(IBV_WR_RDMA_WRITE, r.client.put(0, std::string(8192, 'x')), r.server.remote());
  while (r.server.memory[8191] == 0 && r.net.elapsed() < 1s) r.net.run_for(50ns);
  EXPECT_EQ(r.server.memory[8191], 'x');
  EXPECT_EQ(r.server.memory[0], 0);
}

TEST(sim_quirk, an_iwarp_send_completion_is_not_delivery) {
  rig r(profile::iwarp());
  r.connect();
  r.net.allow(rule::bad_remote_key);
  r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1), {0, 0});
  EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
  EXPECT_EQ(r.client.next_event().type, RDMA_CM_EVENT_DISCONNECTED);
}

TEST(sim_quirk, iwarp_loses_completed_sends_unless_it_closes_in_order) {
  const auto arrives = [](bool orderly) {
    return outcomes([orderly](std::uint64_t seed) {
      rig r(profile::iwarp(), seed);
      r.connect();
      r.server.receive(r.server.at(0, 8));
      r.client.send(r.client.at(0, 1));
      r.client.wait();
      if (orderly) rdma_disconnect(r.client.id);
      r.client.destroy_qp();
      return r.server.wait().status == IBV_WC_SUCCESS;
    });
  };
  EXPECT_EQ(arrives(true), always);
  EXPECT_EQ(arrives(false), sometimes);
}

TEST(sim_quirk, a_post_after_an_error_is_flushed_refused_or_lost) {
  for (const profile& each : all_profiles()) {
    rig r(each);
    r.connect();
    r.client.move_to(IBV_QPS_ERR);
    const int expected = each.after_error == late_post::refused ? -EINVAL : 0;
    EXPECT_EQ(r.client.send(r.client.at(0, 1)), expected);
    EXPECT_EQ(r.client.receive(r.client.at(8, 1)), expected);
    r.settle();
    std::array<ibv_wc, 4> done{};
    EXPECT_EQ(ibv_poll_cq(r.client.cq, 4, done.data()),
              each.after_error == late_post::flushed ? 2 : 0);
  }
}

TEST(sim_quirk, destroying_a_queue_pair_purges_its_completions_or_leaves_them) {
  for (const profile& each : {profile::connectx(), profile::minimal()}) {
    rig r(each);
    r.connect();
    r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1), r.server.remote());
    r.settle();
    r.client.destroy_qp();
    EXPECT_EQ(r.client.poll().has_value(), each.link == link_type::infiniband);
  }
}

TEST(sim_quirk, a_reset_flushes_nothing) {
  rig r;
  r.connect();
  r.client.receive(r.client.at(0, 1));
  ASSERT_EQ(r.client.move_to(IBV_QPS_RESET), 0);
  r.settle();
  EXPECT_FALSE(r.client.poll());
}

TEST(sim_quirk, a_chain_is_half_posted_and_iwarp_can_hide_the_error) {
  for (const profile& each : {profile::connectx(), profile::iwarp()}) {
    rig r(each);
    r.connect({.depth = 1});
    r.net.allow(rule::receive_queue_overrun);
    ibv_sge part = r.client.at(0, 1);
    ibv_recv_wr second{2, nullptr, &part, 1};
    ibv_recv_wr first{1, &second, &part, 1};
    ibv_recv_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_recv(r.client.qp, &first, &bad), each.link == link_type::iwarp ? 0 : ENOMEM);
    EXPECT_EQ(bad, &second);
    r.client.move_to(IBV_QPS_ERR);
    EXPECT_EQ(r.client.wait().wr_id, 1U);
  }
}

TEST(sim_quirk, the_advertised_queue_depth_is_unattainable) {
  for (const profile& each : all_profiles()) {
    rig r(each);
    r.client.build({});
    ibv_device_attr limits{};
    ibv_query_device(r.client.context, &limits);
    const ibv_qp_cap cap{static_cast<std::uint32_t>(limits.max_qp_wr), 1, 1, 1, 0};
    ibv_qp_init_attr attr{nullptr, r.client.cq, r.client.cq, nullptr, cap, IBV_QPT_RC, 0};
    EXPECT_EQ(ibv_create_qp(r.client.pd, &attr), nullptr);
    attr.cap.max_send_wr = each.attainable_send_depth;
    ibv_qp* deepest = ibv_create_qp(r.client.pd, &attr);
    ASSERT_NE(deepest, nullptr);
    ibv_destroy_qp(deepest);
  }
}

TEST(sim_quirk, a_missing_receive_costs_655_ms_by_default) {
  rig r;
  r.connect({.rnr_retries = 7});
  r.net.allow(rule::no_receive);
  const duration start = r.net.elapsed();
  r.client.send(r.client.at(0, 1));
  r.settle();
  r.server.receive(r.server.at(0, 8));
  EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
  EXPECT_EQ((r.net.elapsed() - start) / 1ms, 655);
}

TEST(sim_quirk, shared_queue_events_come_once_or_never) {
  for (const bool reported : {true, false}) {
    rig r(profile{.reports_last_receive = reported});
    r.connect({.shared_receives = true});
    for (std::size_t i = 0; i < 4; ++i) r.server.receive(r.server.at(i, 1));
    ibv_srq_attr limit{0, 0, 4};
    ASSERT_EQ(ibv_modify_srq(r.server.srq, &limit, IBV_SRQ_LIMIT), 0);
    for (int i = 0; i < 3; ++i) r.client.send(r.client.at(0, 1));
    r.settle();
    EXPECT_EQ(r.server.async_events(), std::multiset{IBV_EVENT_SRQ_LIMIT_REACHED});
    r.server.move_to(IBV_QPS_ERR);
    r.settle();
    EXPECT_EQ(r.server.async_events().count(IBV_EVENT_QP_LAST_WQE_REACHED), reported ? 1U : 0U);
  }
}

TEST(sim_quirk, a_half_filled_shared_receive_is_lost_unless_its_flush_is_awaited) {
  for (const bool patient : {true, false}) {
    rig r;
    r.connect({.shared_receives = true, .memory = 1 << 20});
    r.server.receive(r.server.at(0, 1 << 20));
    r.client.put((1 << 20) - 1, "x");
    r.client.send(r.client.at(0, 1 << 20));
    while (r.server.memory.back() == 0 && r.net.elapsed() < 1s) r.net.run_for(1us);
    patient ? void(r.server.move_to(IBV_QPS_ERR)) : r.server.destroy_qp();
    r.settle();
    EXPECT_EQ(r.server.poll().has_value(), patient);
  }
}

TEST(sim_quirk, atomic_results_can_be_big_endian) {
  rig r(profile{.big_endian_atomics = true});
  r.connect();
  for (int i = 0; i < 2; ++i) {
    r.client.post(IBV_WR_ATOMIC_FETCH_AND_ADD, r.client.at(0, 8), r.server.remote());
    r.client.wait();
  }
  std::uint64_t before = 0;
  std::memcpy(&before, r.client.memory.data(), sizeof before);
  EXPECT_EQ(be64toh(before), 1U);
}

TEST(sim_quirk, the_gid_table_starts_with_roce_v1_and_has_a_hole) {
  rig r;
  r.client.build({});
  std::array<ibv_gid_entry, 8> table{};
  ASSERT_EQ(ibv_query_gid_table(r.client.context, table.data(), table.size(), 0), 4);
  EXPECT_EQ(table[0].gid_type, IBV_GID_TYPE_ROCE_V1);
  EXPECT_EQ(table[3].gid_type, IBV_GID_TYPE_ROCE_V2);
  EXPECT_EQ(table[3].gid.raw[12], 192);
  EXPECT_EQ(ibv_query_gid_ex(r.client.context, 1, 2, table.data(), 0), ENODATA);
}

TEST(sim_quirk, packets_above_the_servers_mtu_vanish) {
  auto devices = two_devices({});
  devices[1].profile.mtu = 4096;
  rig r({.devices = devices});
  r.connect();
  r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1024), r.server.remote());
  r.client.post(IBV_WR_RDMA_WRITE, r.client.at(0, 1025), r.server.remote());
  EXPECT_EQ(r.client.wait().status, IBV_WC_SUCCESS);
  EXPECT_EQ(r.client.wait().status, IBV_WC_RETRY_EXC_ERR);
}

}  // namespace
}  // namespace rdmio::sim::test
