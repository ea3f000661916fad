// Cards that say one thing and do another.

#include <rdmio/verbs/device.hpp>

#include "campaign/delivery.hpp"
#include "campaign/rig.hpp"
#include "transport/rdma/card_trial.hpp"

namespace rdmio::campaign {
namespace {

using detail::window_support;

detail::card_findings findings_of(const sim::profile& card) {
  const rig ends(card);
  return detail::try_card(verbs::device::open("sim0").value()).value();
}

TEST(trials, find_what_memory_windows_do) {
  using sim::profile;
  EXPECT_EQ(findings_of(profile::connectx()).windows, window_support::bounded);
  EXPECT_EQ(findings_of({.link = sim::link_type::infiniband}).windows, window_support::bounded);
  EXPECT_EQ(findings_of({.enforces_window_bounds = false}).windows, window_support::loose);
  EXPECT_EQ(findings_of(profile::connectx_vf()).windows, window_support::unbindable);
  EXPECT_EQ(findings_of(profile::broadcom()).windows, window_support::absent);
  EXPECT_EQ(findings_of(profile::e810_roce()).windows, window_support::none);
  EXPECT_EQ(findings_of({.link = sim::link_type::iwarp}).windows, window_support::untried);
}

TEST(trials, find_how_much_goes_inline) {
  EXPECT_EQ(findings_of(sim::profile::connectx()).inline_size, 256U);
  EXPECT_EQ(findings_of(sim::profile::broadcom()).inline_size, 96U);
  EXPECT_EQ(findings_of(sim::profile::e810_iwarp()).inline_size, 96U);
  EXPECT_EQ(findings_of(sim::profile::mana()).inline_size, 0U);
  EXPECT_EQ(findings_of({.inline_per_entry = 16}).inline_size, 16U);
}

TEST(trials, run_once_for_each_device) {
  rig ends;
  ASSERT_OK(ends.open());
  ends.drop();
  ends.scene.run_for(5s);
  ASSERT_TRUE(ends.fabric().live() == sim::object_counts{});
  const std::uint64_t before = ends.fabric().calls("ibv_alloc_mw");
  EXPECT_GT(before, 0U);
  ASSERT_OK(ends.open());
  EXPECT_EQ(ends.fabric().calls("ibv_alloc_mw"), before);
}

TEST(trials, wait_for_a_port_to_come_up) {
  rig ends;
  const auto device = verbs::device::open("sim0").value();
  ends.fabric().port_down("sim0");
  EXPECT_EQ(detail::try_card(device).value().windows, window_support::untried);
  ends.fabric().port_up("sim0");
  EXPECT_EQ(detail::try_card(device).value().windows, window_support::bounded);
}

TEST(a_card, that_takes_less_inline_than_it_says_carries_small_messages) {
  for (const char* url : {server_url, "qpid://192.0.2.1:7471"}) {
    rig ends(sim::profile{.inline_per_entry = 16});
    ends.url = url;
    ASSERT_OK(ends.open());
    for (const std::size_t size : {1, 16, 64, 200})
      EXPECT_OK(ends.transfer(ends.client, ends.server, size, 40));
  }
}

TEST(a_card, moves_large_transfers_with_no_copy_and_no_registration_for_each) {
  for (const auto& [name, card] : real_profiles()) {
    SCOPED_TRACE(name);
    rig ends(card);
    ASSERT_OK(ends.open());
    loop& home = ends.scene.loop_at(0);
    constexpr std::size_t size = 256 * kib;
    std::string near(4 * size, '.');
    std::string far = near;
    const memory here = home.pin(near).value();
    const memory there = home.pin(far).value();
    std::uint64_t registrations = 0;
    std::uint64_t packets = 0;
    for (std::size_t round = 0; round < 3; ++round) {
      if (round == 1) {
        registrations = ends.fabric().calls("ibv_reg_mr");
        packets = home.stats().traffic.packets_sent;
      }
      const std::string_view content = payload(size, round);
      const memory_view source = here.view(round * size, size);
      const memory_view target = there.view(round * size, size);
      const memory_view sink = here.view(3 * size, size);
      near.replace(round * size, size, content);
      window offered = ends.offer(target, rights::read_write);
      ASSERT_OK(ends.finish(ends.client.write(source, offered.remote())));
      ASSERT_OK(ends.finish(ends.client.read(sink, offered.remote())));
      EXPECT_TRUE(holds(target, content) && holds(sink, content));
      ASSERT_OK(ends.finish(offered.revoke()));
      ends.server.send(target).then([](const result<>& sent) { EXPECT_OK(sent); });
      EXPECT_EQ(ends.finish(ends.client.receive_into(source)).value(), size);
      ends.scene.run_for(1ms);
    }
    EXPECT_EQ(ends.fabric().calls("ibv_reg_mr"), registrations);
    EXPECT_EQ(home.stats().traffic.zero_copy_receives, 3U);
    EXPECT_LT(home.stats().traffic.packets_sent - packets, 40U);
    EXPECT_EQ(home.stats().traffic.copy_fallbacks, 0U);
  }
}

TEST(relaxed_ordering, costs_no_second_pin_of_memory_that_fits_only_once) {
  rig ends({.locked_memory_limit = usual_locked_limit});
  ASSERT_OK(ends.open());
  std::string bytes(5 * mib, '.');
  const memory pinned = ends.scene.loop_at(0).pin(bytes).value();
  ends.server.send(pinned.view(0, 128 * kib)).then([](const result<>&) {});
  const auto readable = ends.finish(ends.server.expose(pinned, rights::read));
  EXPECT_OK(readable);
  EXPECT_OK(ends.finish(ends.server.expose(pinned, rights::write)));
}

TEST(relaxed_ordering, ends_for_memory_that_a_peer_may_write) {
  rig ends;
  ASSERT_OK(ends.open());
  buffer owned = ends.buffer_of(payload(256 * kib, 0));
  ASSERT_OK(ends.finish(ends.server.send(owned)));
  ASSERT_OK(ends.finish(ends.client.receive()));
  const window offered = ends.offer(owned, rights::write);
  for (std::size_t round = 1; round <= 50; ++round)
    ends.client.write(payload(64, round), offered.remote()).then([](const result<>&) {});
  ASSERT_OK(ends.run(ends.client.flush()));
  EXPECT_TRUE(holds(owned.view(0, 64), payload(64, 50)));
}

}  // namespace
}  // namespace rdmio::campaign
