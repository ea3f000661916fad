// What the card is asked to do, which only a simulated one can tell.
#include <rdmio/verbs/cm_channel.hpp>

#include "base/ip_address.hpp"
#include "campaign/delivery.hpp"
#include "campaign/fake_host.hpp"
#include "campaign/rig.hpp"

namespace rdmio::campaign {
namespace {

/// The work that the cards are given during `action`.
template <class Action>
sim::work_counts work_of(rig& ends, Action action) {
  const sim::work_counts before = ends.fabric().work();
  action();
  const sim::work_counts after = ends.fabric().work();
  return {.work_requests = after.work_requests - before.work_requests,
          .signalled = after.signalled - before.signalled,
          .inlined = after.inlined - before.inlined,
          .doorbells = after.doorbells - before.doorbells};
}

result<> send_in_bulk(rig& ends) { return ends.transfer(ends.client, ends.server, 256 * kib, 8); }

sim::fabric_options with_mtus(std::uint32_t server, std::uint32_t client) {
  sim::fabric_options cards;
  cards.devices[0].profile.mtu = server;
  cards.devices[1].profile.mtu = client;
  return cards;
}

TEST(posting, a_lone_small_message_is_one_inline_request) {
  for (const sim::profile& card : {sim::profile::connectx(), sim::profile::iwarp()}) {
    rig ends(card);
    ASSERT_OK(ends.open());
    const auto work =
        work_of(ends, [&] { EXPECT_OK(ends.transfer(ends.client, ends.server, 32)); });
    EXPECT_EQ(work.work_requests, 1U);
    EXPECT_EQ(work.inlined, 1U);
    EXPECT_EQ(work.signalled, 0U);
  }
}

TEST(posting, at_most_one_inline_send_in_16_is_signalled) {
  for (const unsigned depth : {4U, 64U}) {
    rig ends;
    ASSERT_OK(ends.open({.queue_depth = depth}));
    const auto work = work_of(ends, [&] {
      for (int round = 0; round < 320; ++round) ASSERT_OK(ends.exchange());
    });
    EXPECT_LE(work.work_requests, 660U) << "credit should ride on the replies";
    EXPECT_EQ(work.inlined, work.work_requests);
    EXPECT_LE(work.signalled, 640U / 16);
  }
}

TEST(posting, only_a_busy_connection_gets_more_than_32_receives_without_a_stall) {
  for (const int rounds : {200, 700}) {
    rig ends(sim::profile::connectx(), 1, 2);
    ASSERT_OK(ends.open({.packing = false}));
    for (int round = 0; round < rounds; ++round) ASSERT_OK(ends.exchange());
    ends.scene.pause_second_loop(1s);
    const auto work = work_of(ends, [&] {
      for (int number = 0; number < 100; ++number) ends.client.send("x").then([](auto) {});
      ends.scene.run_for(10ms);
    });
    EXPECT_EQ(work.work_requests > 32, rounds > 512) << work.work_requests;
  }
}

TEST(posting, each_packet_that_arrives_counts_as_one_completion) {
  rig ends;
  ASSERT_OK(ends.open());
  for (int round = 0; round < 300; ++round) ASSERT_OK(ends.exchange());
  ends.scene.run_for(1ms);
  const connection_stats server = ends.server.stats();
  EXPECT_EQ(server.completions, ends.client.stats().packets_sent + server.signalled_packets);
}

TEST(posting, a_chain_shares_one_doorbell_and_one_completion) {
  rig ends;
  ASSERT_OK(ends.open({.packet_size = 2 * kib}));
  ASSERT_OK(send_in_bulk(ends));
  const auto work = work_of(ends, [&] { EXPECT_OK(send_in_bulk(ends)); });
  EXPECT_GE(work.work_requests, 900U);
  EXPECT_LE(work.doorbells, work.work_requests / 4);
  EXPECT_LE(work.signalled, work.work_requests / 4);
}

TEST(posting, an_idle_connection_only_probes) {
  for (const auto& [name, card] : all_profiles()) {
    rig ends(card);
    ASSERT_OK(ends.open());
    ASSERT_OK(send_in_bulk(ends));
    ends.scene.run_for(30s);
    const std::uint64_t receives = ends.fabric().work().receives;
    // Each end needs an answer once in peer_timeout, and asks at most five times as often.
    const auto work = work_of(ends, [&] { ends.scene.run_for(100s); });
    EXPECT_GE(work.work_requests, 20U) << name;
    EXPECT_LE(work.work_requests, 100U) << name;
    EXPECT_EQ(ends.fabric().work().receives, receives) << name;
  }
}

TEST(locked_memory, grows_under_load_and_is_given_back) {
  for (const auto& [name, card] : all_profiles()) {
    SCOPED_TRACE(name);
    rig ends(card);
    ASSERT_OK(ends.open());
    const std::size_t idle = ends.locked_bytes();
    const auto work = work_of(ends, [&] { EXPECT_OK(send_in_bulk(ends)); });
    EXPECT_LT(work.work_requests, 2 * mib / (3 * kib)) << "the buffers have stayed small";
    EXPECT_GT(ends.locked_bytes(), idle + 128 * kib);
    ends.scene.run_for(30s);
    EXPECT_EQ(ends.locked_bytes(), idle);
    EXPECT_OK(ends.exchange());
    ends.drop();
    ends.scene.run_for(3s);
    EXPECT_EQ(ends.locked_bytes(), 0U);
  }
}

TEST(locked_memory, returns_to_its_idle_size_after_many_small_packets) {
  for (const auto& [name, card] : all_profiles()) {
    SCOPED_TRACE(name);
    rig ends(card);
    ASSERT_OK(ends.open({.packing = false}));
    const std::size_t idle = ends.locked_bytes();
    ASSERT_OK(ends.transfer(ends.client, ends.server, 1500, 500));
    EXPECT_GT(ends.locked_bytes(), idle);
    ends.scene.run_for(30s);
    EXPECT_EQ(ends.locked_bytes(), idle);
  }
}

TEST(locked_memory, a_low_limit_is_named_with_its_fix) {
  for (const std::size_t limit : {0 * kib, 4 * kib, 16 * kib, 24 * kib}) {
    rig ends({.locked_memory_limit = limit});
    const auto opened = ends.open();
    EXPECT_FAILS(opened, errc::no_resources, "the locked-memory limit is");
    EXPECT_FAILS(opened, errc::no_resources, "raise `ulimit -l`");
  }
}

TEST(locked_memory, a_tight_limit_only_slows_a_connection) {
  rig ends({.locked_memory_limit = 256 * kib});
  ASSERT_OK(ends.open());
  EXPECT_OK(send_in_bulk(ends));
}

TEST(options, pool_limit_bounds_each_pool) {
  rig ends({}, {.pool_limit = 256 * kib});
  ASSERT_OK(ends.open({.packet_size = 16 * kib}));
  const std::size_t idle = ends.locked_bytes();
  ASSERT_OK(send_in_bulk(ends));
  EXPECT_GT(ends.locked_bytes(), idle);
  // One pool for each device.
  EXPECT_LT(ends.locked_bytes(), idle + 2 * (256 * kib));
}

TEST(options, a_pool_limit_too_low_for_one_connection_is_named) {
  rig ends({}, {.pool_limit = 8 * kib});
  EXPECT_FAILS(ends.open(), errc::no_resources, "pool_limit is 8 KiB");
}

TEST(options, queue_depth_is_how_many_packets_a_stopped_peer_takes) {
  for (const unsigned depth : {4U, 24U}) {
    rig ends(sim::profile::connectx(), 1, 2);
    ASSERT_OK(ends.open({.packing = false, .queue_depth = depth}));
    ASSERT_OK(ends.transfer(ends.client, ends.server, 8, 400));
    ends.scene.pause_second_loop(1s);
    const auto work = work_of(ends, [&] {
      for (int number = 0; number < 100; ++number) ends.client.send("x").then([](auto) {});
      ends.scene.run_for(10ms);
    });
    EXPECT_LE(work.work_requests, depth);
    EXPECT_GE(work.work_requests, depth / 2 - 1);
  }
}

TEST(options, buffer_size_is_what_a_packet_of_a_busy_connection_holds) {
  for (const std::size_t size : {2 * kib, 8 * kib, 32 * kib}) {
    rig ends;
    ASSERT_OK(ends.open({.packet_size = size}));
    ASSERT_OK(send_in_bulk(ends));
    const std::uint64_t before = ends.client.stats().packets_sent;
    ASSERT_OK(send_in_bulk(ends));
    const std::size_t average = 2 * mib / (ends.client.stats().packets_sent - before);
    EXPECT_LE(average, size + 64);
    EXPECT_GT(average, size / 2);
  }
}

TEST(options, retry_count_sets_when_the_card_gives_up) {
  for (const unsigned retries : {0U, 3U}) {
    rig ends;
    ASSERT_OK(ends.open({.retry_count = retries}));
    ends.fabric().cut_link("sim0");
    const duration cut = ends.scene.now();
    ASSERT_OK(ends.client.try_send("anyone there?"));
    const std::uint64_t dials = ends.fabric().calls("rdma_resolve_addr");
    while (ends.fabric().calls("rdma_resolve_addr") == dials) ends.scene.run_for(10ms);
    EXPECT_EQ((ends.scene.now() - cut) / 500ms, retries + 1);
    EXPECT_FAILS(ends.run(ends.client.closed()), errc::peer_lost, "retries exceeded");
  }
}

TEST(options, read_depth_is_asked_of_the_peer_as_far_as_the_card_goes) {
  for (const auto& [wanted, asked] : {std::pair(3U, 3), std::pair(255U, 16)}) {
    rig ends;
    const auto channel = verbs::cm_channel::create().value();
    const auto id = verbs::cm_id::create(channel).value();
    ASSERT_OK(id.bind(detail::ip_address::from_literal("192.0.2.1", 7471)->get()));
    ASSERT_OK(id.listen(1));
    connect(ends.scene.loop_at(0), server_url, {.connection = {.read_depth = wanted}})
        .then([](auto) {});
    ends.scene.run_for(10ms);
    const auto request = channel.next_event().value().value();
    EXPECT_EQ(request.parameters.responder_resources, asked);
    EXPECT_EQ(request.parameters.initiator_depth, asked);
    EXPECT_EQ(request.parameters.rnr_retry_count, 0);
  }
}

TEST(options, device_overrides_the_route) {
  sim::fabric_options cards;
  cards.devices.push_back({"sim2", "192.0.2.3"});
  const fake_host host({cards.devices.back()});
  rig ends(cards);
  ASSERT_OK(ends.open());
  EXPECT_EQ(ends.client.transport().device, "sim1");
  ends.drop();
  ASSERT_OK(ends.open({.device = "sim2"}));
  EXPECT_EQ(ends.client.transport().device, "sim2");
  EXPECT_OK(ends.exchange());
  ends.drop();
  EXPECT_FAILS(ends.open({.device = "sim9"}), errc::no_device, "sim9");
  ends.drop();
  EXPECT_FAILS(listen(ends.scene.loop_at(0), server_url, {.connection = {.device = "sim2"}}),
               errc::no_device, "belongs to sim0");
}

TEST(unequal_mtus, are_named_if_long_packets_would_vanish) {
  rig ends(with_mtus(1024, 4096));
  EXPECT_FAILS(ends.open(), errc::unsupported, "MTU is 4096 and the server's 1024");
}

TEST(unequal_mtus, work_if_the_clients_is_the_smaller) {
  rig ends(with_mtus(4096, 1024));
  ASSERT_OK(ends.open());
  EXPECT_OK(ends.transfer(ends.client, ends.server, 64 * kib));
  EXPECT_OK(ends.transfer(ends.server, ends.client, 64 * kib));
}

TEST(options, a_traffic_class_reaches_the_connection_manager_at_both_ends) {
  const auto options_set = [](unsigned traffic_class) {
    rig ends;
    ends.open({.traffic_class = traffic_class}).value();
    return ends.fabric().calls("rdma_set_option");
  };
  // The connection, and the listeners for its later paths.
  EXPECT_EQ(options_set(106), options_set(0) + 4);
}

}  // namespace
}  // namespace rdmio::campaign
