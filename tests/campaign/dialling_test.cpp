// What a dial through the connection manager gets past by itself.

#include "campaign/rig.hpp"
#include "transport/rdma/card_trial.hpp"

namespace rdmio::campaign {
namespace {

TEST(a_stale_connection, is_tried_again) {
  for (const char* url : {server_url, "qpid://192.0.2.1:7471"}) {
    rig ends;
    ends.url = url;
    ends.fabric().reject_as_stale("sim0", 5);
    ASSERT_OK(ends.open());
    EXPECT_OK(ends.exchange());
    EXPECT_EQ(ends.fabric().calls("rdma_connect"), 6U);
    EXPECT_LT(ends.scene.now(), 200ms);
  }
}

TEST(a_stale_connection, is_not_tried_for_ever) {
  rig ends;
  ends.fabric().reject_as_stale("sim0", 1000);
  EXPECT_FAILS(ends.open(), errc::refused, "stale");
  EXPECT_EQ(ends.fabric().calls("rdma_connect"), 12U);
  EXPECT_LT(ends.scene.now(), 2s);
}

TEST(a_local_port_that_tcp_has, is_given_up_for_another) {
  rig ends(sim::profile::iwarp());
  ends.fabric().fail_call("rdma_connect", EADDRINUSE);
  EXPECT_OK(ends.open());
}

TEST(a_new_path, starts_from_the_same_card_whatever_routing_says) {
  for (const char* failing : {"sim0", "sim1"}) {
    rig ends({.devices = {{"sim0", "192.0.2.1"}, {"sim1", "192.0.2.2"}, {"sim2", "192.0.2.3"}}});
    ASSERT_OK(ends.open());
    ends.fabric().connect_from("sim2");
    ends.fabric().cut_link("sim2");
    ASSERT_TRUE(ends.fabric().fail_queue_pair(failing));
    const duration start = ends.scene.now();
    EXPECT_OK(ends.exchange());
    EXPECT_LT(ends.scene.now() - start, 100ms);
    EXPECT_EQ(ends.client.stats().failovers, 1U);
  }
}

TEST(an_unanswered_first_packet, is_followed_by_two_more_on_iwarp_alone) {
  for (const auto& [name, card] : all_profiles()) {
    rig ends(card, 1, 2);
    // So that the cards' trials are not counted.
    for (const char* device : {"sim0", "sim1"})
      ASSERT_OK(detail::try_card(verbs::device::open(device).value()));
    const std::uint64_t before = ends.fabric().work().work_requests;
    // The server's loop stops once it has accepted, before the client's first packet can come.
    ends.door = listen(ends.scene.loop_at(1), server_url).value();
    std::optional<result<connection>> made;
    connect(ends.scene.loop_at(0), server_url).then([&](auto given) { made = std::move(given); });
    while (ends.fabric().calls("rdma_accept") == 0) {
      ends.scene.loop_at(0).poll();
      ends.scene.loop_at(1).poll();
    }
    ends.scene.pause_second_loop(1s);
    ends.scene.run_for(900ms);
    EXPECT_EQ(ends.fabric().work().work_requests - before,
              card.link == sim::link_type::iwarp ? 3U : 1U)
        << name;
    ends.scene.run_for(200ms);
    ASSERT_TRUE(made);
    EXPECT_OK(*made);
  }
}

}  // namespace
}  // namespace rdmio::campaign
