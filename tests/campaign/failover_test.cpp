// Connections without a path, whose peers are stopped, dead or cut off for a long simulated time.

#include <rdmio/task_group.hpp>

#include "campaign/delivery.hpp"
#include "campaign/rig.hpp"

namespace rdmio::campaign {
namespace {

/// The client has stopped its queue pair, to end a send of 256 KiB of zeros.
template <class Test>
void with_a_stopped_peer_and_no_path(Test test) {
  for (const auto& [name, card] : all_profiles()) {
    for (const char* url : {server_url, verbs_url}) {
      if (url == verbs_url && card.link == sim::link_type::iwarp) continue;
      SCOPED_TRACE(std::string(name) + " " + url);
      rig ends(card, 1, 2);
      ends.url = url;
      ASSERT_OK(ends.open());
      ASSERT_OK(ends.open_for_bulk());
      ends.scene.pause_second_loop(10min);
      buffer large = ends.scene.loop_at(0).allocate(256 * kib).value();
      const duration before = ends.scene.now();
      ASSERT_OK(ends.finish(ends.client.send(large).timeout(1ms)));
      EXPECT_LT(ends.scene.now() - before, 100ms);
      std::ranges::fill(large.bytes(), std::byte{0xff});
      test(ends);
    }
  }
}

TEST(failover, waits_for_a_peer_that_is_stopped_for_minutes) {
  with_a_stopped_peer_and_no_path([](rig& ends) {
    ends.client.send("behind it").then([](const result<>& sent) { EXPECT_OK(sent); });
    ends.scene.run_for(10min + 1s);
    EXPECT_EQ(ends.finish(ends.server.receive()).value().text(), std::string(256 * kib, '\0'));
    EXPECT_EQ(ends.finish(ends.server.receive()).value().text(), "behind it");
    EXPECT_OK(ends.exchange());
    EXPECT_EQ(ends.client.stats().failovers, 1U);
  });
}

TEST(failover, notices_within_a_second_that_a_stopped_peer_has_died) {
  with_a_stopped_peer_and_no_path([](rig& ends) {
    // The simulator cannot kill the socket of verbs://.
    if (ends.url == verbs_url) return;
    ends.scene.run_for(30s);
    ends.fabric().kill("sim0");
    ends.scene.run_for(1s);
    ASSERT_FALSE(ends.client.is_open());
    EXPECT_FAILS(ends.run(ends.client.closed()), errc::peer_lost, "died");
  });
}

TEST(failover, notices_within_peer_timeout_that_the_link_to_a_stopped_peer_is_cut) {
  with_a_stopped_peer_and_no_path([](rig& ends) {
    if (ends.url == verbs_url) return;
    ends.scene.run_for(30s);
    ASSERT_TRUE(ends.client.is_open());
    ends.fabric().cut_link("sim0");
    ends.scene.run_for(10s);
    ASSERT_FALSE(ends.client.is_open());
    EXPECT_FAILS(ends.run(ends.client.closed()), errc::peer_lost, "peer_timeout");
  });
}

TEST(failover, outlasts_a_cut_that_the_card_gives_up_on) {
  for (const char* url : {server_url, verbs_url}) {
    rig ends;
    ends.url = url;
    ASSERT_OK(ends.open({.retry_count = 0}));
    ends.fabric().cut_link("sim0");
    ASSERT_OK(ends.client.try_send("into the dark"));
    ends.scene.run_for(3s);
    ends.fabric().restore_link("sim0");
    EXPECT_EQ(ends.finish(ends.server.receive()).value().text(), "into the dark");
    EXPECT_EQ(ends.server.stats().failovers, 1U);
  }
}

TEST(failover, gives_up_on_a_cut_fabric_whose_sockets_still_work) {
  rig ends;
  ends.url = verbs_url;
  ASSERT_OK(ends.open({.rails = 1}));
  ends.fabric().cut_link("sim0");
  ASSERT_OK(ends.client.try_send("into the dark"));
  ends.scene.run_for(10s);
  EXPECT_FALSE(ends.client.is_open());
  EXPECT_FALSE(ends.server.is_open());
}

TEST(failover, needs_no_listener_of_the_programs) {
  for (const auto& [name, card] : all_profiles()) {
    rig ends(card);
    ASSERT_OK(ends.open());
    ends.door.close();
    for (const char* device : {"sim0", "sim1"}) {
      ASSERT_TRUE(ends.fabric().fail_queue_pair(device));
      ends.scene.run_for(20ms);
      EXPECT_OK(ends.exchange()) << name;
    }
    EXPECT_EQ(ends.client.stats().failovers, 2U) << name;
  }
}

TEST(failover, never_repeats_a_write_that_has_been_announced) {
  // The queue pair fails at every moment from the write to its completion.
  for (std::uint64_t seed = 1; seed <= 300 && !HasFailure(); ++seed) {
    std::string target(8, '.');
    rig ends(all_profiles()[seed % 3].card, seed);
    ASSERT_OK(ends.open({.shared_keys = true}));
    const window offered = ends.finish(ends.server.expose(target, rights::write)).value();
    ASSERT_OK(ends.exchange());
    const std::string source(8, 'w');
    ends.client.write_then_send(source, offered.remote(), 0, "written")
        .then([](const result<>& done) { EXPECT_OK(done); });
    ends.server.receive().then([&](const result<message>& got) {
      EXPECT_OK(got);
      EXPECT_EQ(std::exchange(target[0], 'u'), 'w') << seed;
    });
    ends.fabric().run_for(seed * 40ns);
    ends.fabric().fail_queue_pair("sim1");
    ends.scene.run_for(1s);
    EXPECT_EQ(target, "uwwwwwww") << seed;
    EXPECT_EQ(ends.server.stats().messages_received, 2U) << seed;
  }
}

TEST(failover, never_repeats_an_atomic_that_the_card_may_have_done) {
  int unknown = 0;
  for (std::uint64_t seed = 1; seed <= 100 && !HasFailure(); ++seed) {
    std::array<std::uint64_t, 1> word{};
    rig ends(sim::profile::connectx(), seed);
    ASSERT_OK(ends.open({.card_atomics = true}));
    const window offered = ends.finish(ends.server.expose(word, rights::atomic)).value();
    ASSERT_OK(ends.exchange());
    ASSERT_OK(ends.finish(ends.client.fetch_add(offered.remote(), 0, 0)));
    ends.client.fetch_add(offered.remote(), 0, 1).then([&](const result<std::uint64_t>& found) {
      if (found) return;
      EXPECT_FAILS(found, errc::io_error, "may or may not");
      ++unknown;
    });
    ends.fabric().run_for(seed * 100ns);
    ends.fabric().fail_queue_pair("sim1");
    ends.scene.run_for(1s);
    EXPECT_LE(ends.finish(ends.client.fetch_add(offered.remote(), 0, 0)).value(), 1U);
  }
  EXPECT_GT(unknown, 0);
}

TEST(failover, lets_the_card_finish_its_atomics_before_a_cancelled_send_stops_it) {
  for (std::uint64_t seed = 1; seed <= 10 && !HasFailure(); ++seed) {
    std::array<std::uint64_t, 1> word{};
    rig ends(sim::profile::connectx(), seed, 2);
    ASSERT_OK(ends.open({.card_atomics = true}));
    const window offered = ends.finish(ends.server.expose(word, rights::atomic)).value();
    ASSERT_OK(ends.exchange());
    ends.scene.pause_second_loop(1s);
    bool adding = true;
    std::function<void(const result<std::uint64_t>&)> add_on = [&](const auto& found) {
      EXPECT_OK(found);
      if (found && adding) ends.client.fetch_add(offered.remote(), 0, 1).then(add_on);
    };
    add_on(0);
    const buffer large = ends.scene.loop_at(0).allocate(256 * kib).value();
    EXPECT_OK(ends.finish(ends.client.send(large).timeout(1ms)));
    adding = false;
    ends.scene.run_for(2s);
    EXPECT_EQ(ends.client.stats().failovers, 1U);
  }
}

TEST(failover, gives_up_on_a_cut_fabric_though_a_stopped_peers_host_answers) {
  rig ends(sim::profile::connectx(), 1, 2);
  ends.url = verbs_url;
  ASSERT_OK(ends.open());
  ends.scene.pause_second_loop(1min);
  ends.fabric().cut_link("sim0");
  ends.scene.run_for(10s);
  EXPECT_FALSE(ends.client.is_open());
}

TEST(failover, waits_for_a_peer_that_has_stopped_its_queue_pair_and_then_its_loop) {
  for (const char* url : {server_url, verbs_url}) {
    rig ends(sim::profile::connectx(), 1, 2);
    ends.url = url;
    ASSERT_OK(ends.open());
    const buffer large = ends.scene.loop_at(1).allocate(256 * kib).value();
    {
      task_group doomed(ends.scene.loop_at(1));
      doomed.spawn(ends.server.send(large));
    }
    ends.scene.pause_second_loop(1min);
    ends.scene.run_for(61s);
    EXPECT_EQ(ends.client.stats().failovers, 1U) << url;
  }
}

TEST(failover, listens_on_another_port_if_tcp_has_the_first) {
  rig ends(sim::profile::iwarp());
  ends.fabric().fail_call("rdma_listen", EADDRINUSE, 2);
  EXPECT_OK(ends.open());
}

TEST(a_loop, does_not_wait_long_for_a_link_that_is_cut) {
  sim::fabric cards;
  std::optional<loop> home(std::in_place,
                           loop_options{.clock = &cards.clock(), .worker_threads = 0});
  listener door = listen(*home, server_url).value();
  connection client = home->run(connect(*home, server_url)).value();
  cards.cut_link("sim0");
  ASSERT_OK(client.try_send("into the dark"));
  const time_point before = cards.clock().now();
  home.reset();
  // 100 ms for each of its two devices.
  EXPECT_LT(cards.clock().now() - before, 210ms);
}

}  // namespace
}  // namespace rdmio::campaign
