// Races that the random workload has met, each made likely and played on many seeds.
#include <rdmio/rpc.hpp>

#include <cerrno>

#include "campaign/chance.hpp"
#include "campaign/delivery.hpp"
#include "campaign/rig.hpp"
#include "rpc/rpc_wire.hpp"

namespace rdmio::campaign {
namespace {

constexpr std::uint64_t seeds = 500;

TEST(races, a_drain_spares_a_client_whose_welcome_is_just_leaving) {
  rig ends;
  ASSERT_OK(ends.open({.receive_window = kib}));
  loop& home = ends.scene.loop_at(0);
  rpc::server service(home);
  // The welcome waits behind this, which uses up the window.
  ASSERT_OK(ends.server.try_send(payload(kib, 0)));
  home.spawn([](rpc::server& serving, connection peer) -> task<> {
    (void)co_await serving.serve(std::move(peer));
  }(service, std::move(ends.server)));
  ASSERT_OK(ends.finish(ends.client.send(detail::encode_rpc_hello())));
  ends.scene.run_for(1ms);
  // The server finds the window open and the drain begun in one turn.
  ASSERT_OK(home.run(ends.client.receive()));
  ends.fabric().run_for(1ms);
  service.drain().then([](const result<>& drained) { EXPECT_OK(drained); });
  // The welcome, and then the word that the server is going.
  for (int i = 0; i < 2; ++i) EXPECT_OK(ends.finish(ends.client.receive()));
  ends.scene.run_for(1s);
}

TEST(races, a_goodbye_that_waits_for_credit_counts_what_arrives_meanwhile) {
  for (std::uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) {
    rig ends(sim::profile::minimal(), seed);
    chance random(seed);
    ASSERT_OK(ends.open({.packing = false, .queue_depth = 4}));
    // These use up the server's credit, so that its `end` takes the last that it may spend.
    for (std::size_t left = random.below(6); left > 0; --left)
      ends.server.send("x").then([](auto) {});
    ends.server.close().then([](const result<>& outcome) { EXPECT_OK(outcome); });
    for (int round = 0; round < 8; ++round) {
      if (random.one_in(2)) ends.scene.run_for(random.up_to(20us));
      ends.client.send(payload(random.below(5000), 0)).then([](auto) {});
      ends.client.flush().then([](auto) {});
    }
    EXPECT_OK(ends.run(ends.client.closed())) << "seed " << seed;
  }
}

TEST(races, a_refused_bind_costs_only_the_path_though_its_expose_times_out_meanwhile) {
  std::array<std::byte, 64> owned{};
  rig ends(sim::profile::connectx());
  ASSERT_OK(ends.open());
  ends.scene.run_for(10ms);
  ends.fabric().fail_call("ibv_post_send", ENOMEM);
  ends.server.expose(owned, rights::read).timeout(0s).then([](auto) {});
  EXPECT_OK(ends.exchange());
}

TEST(races, a_close_is_in_good_order_for_a_peer_that_is_using_a_window) {
  for (std::uint64_t seed = 1; seed <= seeds / 5 && !HasFailure(); ++seed) {
    std::array<std::byte, 64> owned{};
    std::array<std::byte, 64> copy{};
    rig ends(all_profiles()[seed % 3].card, seed);
    ASSERT_OK(ends.open());
    const window offered = ends.finish(ends.server.expose(owned, rights::read)).value();
    ASSERT_OK(ends.exchange());
    ends.server.close().then([](const result<>& outcome) { EXPECT_OK(outcome); });
    std::function<void(const result<>&)> read_on = [&](const result<>& last) {
      if (last) ends.client.read(copy, offered.remote()).then(read_on);
    };
    for (int reader = 0; reader < 4; ++reader) read_on({});
    EXPECT_OK(ends.run(ends.client.closed())) << "seed " << seed;
    ends.scene.run_for(1ms);
  }
}

TEST(races, a_cancelled_expose_does_not_wait_for_a_card_that_is_stuck) {
  std::array<std::byte, 64> owned{};
  rig ends;
  ASSERT_OK(ends.open({.grace_period = 10ms}));
  ends.fabric().cut_link("sim0");
  ends.client.send("goes unanswered").then([](auto) {});
  const duration before = ends.scene.now();
  EXPECT_OK(ends.finish(ends.client.expose(owned, rights::read).timeout(1ms)));
  EXPECT_LT(ends.scene.now() - before, 50ms);
}

TEST(races, a_window_whose_connection_has_just_gone_can_be_revoked_with_a_callback) {
  std::array<std::byte, 64> owned{};
  rig ends;
  ASSERT_OK(ends.open());
  window offered = ends.finish(ends.server.expose(owned, rights::read)).value();
  ends.drop();
  EXPECT_OK(ends.finish(offered.revoke()));
}

TEST(races, an_ended_connection_may_be_kept_for_long) {
  rig ends;
  ASSERT_OK(ends.open());
  ASSERT_OK(ends.run(ends.client.close()));
  ends.door.close();
  ends.scene.run_for(10s);
  ASSERT_EQ(ends.locked_bytes(), 0U);
  EXPECT_EQ(ends.client.transport().device, "sim1");
  ends.drop();
}

TEST(races, a_post_that_is_refused_after_a_fault_names_the_fault) {
  for (const bool removed : {false, true}) {
    rig ends(sim::profile::iwarp());
    ASSERT_OK(ends.open());
    removed ? ends.fabric().remove("sim1") : ends.fabric().kill("sim0");
    ends.fabric().run_for(10ms);
    ASSERT_OK(ends.client.try_send("too late"));
    EXPECT_FAILS(ends.run(ends.client.closed()), removed ? errc::no_device : errc::peer_lost);
  }
}

TEST(races, a_server_that_leaves_after_accepting_has_refused) {
  rig ends(sim::profile::connectx(), 1, 2);
  ends.door = listen(ends.scene.loop_at(0), server_url).value();
  result<connection> dialled;
  connect(ends.scene.loop_at(1), server_url).then([&](auto given) { dialled = std::move(given); });
  while (ends.fabric().calls("rdma_accept") == 0) ends.scene.run_for(1us);
  ends.scene.pause_second_loop(100ms);
  ends.door.close();
  ends.scene.run_for(1s);
  EXPECT_FAILS(dialled, errc::refused);
}

TEST(races, a_failed_completion_queue_is_not_replaced_by_a_larger_one) {
  rig ends;
  ends.fabric().connect_from("sim0");
  ASSERT_OK(ends.open());
  const std::size_t first = ends.locked_bytes();
  ends.fabric().fail_call("ibv_poll_cq", EIO);
  EXPECT_OK(ends.exchange());
  ends.scene.run_for(10ms);
  // The failed one, of 32 KiB, stays for a second.
  EXPECT_LE(ends.locked_bytes(), first + 32 * kib);
}

TEST(closing, is_orderly_though_the_peer_still_writes_to_a_window_that_was_destroyed) {
  for (std::uint64_t seed = 1; seed <= 100; ++seed) {
    rig ends(sim::profile::connectx(), seed);
    ends.fabric().allow(sim::rule::bad_remote_key);
    ASSERT_OK(ends.open());
    std::string owned(64, '.');
    window offered = ends.offer(owned, rights::write);
    const remote_window there = offered.remote();
    ends.server.close().then([](const result<>& closed) { EXPECT_OK(closed); });
    ends.scene.run_for(seed % 25 * 1us);
    ends.client.write(payload(64, 1), there).then([](const result<>&) {});
    offered = {};
    EXPECT_OK(ends.finish(ends.client.closed())) << seed;
  }
}

}  // namespace
}  // namespace rdmio::campaign
