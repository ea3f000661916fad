// The queue pair for bulk data, when it cannot be had or is cut off; and large messages that
// overlap.

#include "api/connection_access.hpp"
#include "campaign/delivery.hpp"
#include "campaign/rig.hpp"
#include "connection/opening/handshake.hpp"
#include "connection/rma/exposed_windows.hpp"
#include "support/usage.hpp"

namespace rdmio::campaign {
namespace {

constexpr std::size_t bulk_size = 256 * kib;

TEST(bulk_data, is_copied_while_its_queue_pair_cannot_be_had) {
  // The first to make one is the client, and then the server.
  for (const int refused_at : {1, 2}) {
    for (const bool from_client : {true, false}) {
      rig ends(sim::profile::broadcom());
      ASSERT_OK(ends.open());
      connection& from = from_client ? ends.client : ends.server;
      connection& to = from_client ? ends.server : ends.client;
      const buffer source = ends.buffer_of(payload(bulk_size, 1));
      const auto arrives = [&] {
        return ends.finish(from.send(source).timeout(100ms)) &&
               ends.finish(to.receive()).value().text() == payload(bulk_size, 1);
      };
      const int tries_for_inline_size = 4;
      ends.fabric().fail_call("rdma_create_qp", EIO, 1 + (refused_at - 1) * tries_for_inline_size);
      EXPECT_TRUE(arrives());
      EXPECT_EQ(from.stats().copy_fallbacks, 1U);
      ends.scene.run_for(11s);
      EXPECT_TRUE(arrives());
      EXPECT_EQ(from.stats().copy_fallbacks, 2U) << "it has waited for the second try";
      ends.scene.run_for(10ms);
      EXPECT_TRUE(arrives());
      EXPECT_EQ(to.stats().zero_copy_receives, 1U);
      EXPECT_EQ(from.stats().failovers, 0U);
    }
  }
}

TEST(bulk_data, is_copied_after_a_second_without_an_answer_to_the_dial) {
  rig ends(sim::profile::e810_roce(), 1, 2);
  ASSERT_OK(ends.open({.zero_copy_threshold = 4 * kib}));
  // So that the server has the receives for a copy.
  ASSERT_OK(ends.transfer(ends.client, ends.server, 4 * kib, 16));
  ends.scene.pause_second_loop(5s);
  const buffer source = ends.buffer_of(payload(4 * kib, 1));
  ASSERT_OK(ends.finish(ends.client.send(source).timeout(1100ms)));
  EXPECT_EQ(ends.finish(ends.server.receive()).value().text(), payload(4 * kib, 1));
  ends.scene.run_for(100ms);
  ASSERT_OK(ends.finish(ends.client.send(source)));
  EXPECT_EQ(ends.server.stats().zero_copy_receives, 1U);
}

TEST(bulk_data, that_is_cancelled_gives_its_memory_back_though_the_peer_is_stopped) {
  for (const sim::profile& card : {sim::profile::broadcom(), sim::profile::e810_iwarp()}) {
    for (const bool writes : {false, true}) {
      rig ends(card, 1, 2);
      ASSERT_OK(ends.open());
      ASSERT_OK(ends.open_for_bulk());
      buffer owned = ends.buffer_of(std::string(bulk_size, 'o'));
      buffer local = ends.buffer_of(std::string(bulk_size, 'l'));
      const window offered = ends.offer(owned, rights::read_write);
      ends.scene.pause_second_loop(20s);
      const duration before = ends.scene.now();
      EXPECT_FAILS(ends.finish((writes ? ends.client.write(local, offered.remote())
                                       : ends.client.read(local, offered.remote()))
                                   .timeout(1ms)),
                   errc::timed_out);
      EXPECT_LT(ends.scene.now() - before, 150ms);
      std::ranges::fill(local.bytes(), std::byte{'x'});
      EXPECT_OK(ends.exchange());
      EXPECT_TRUE(holds(local, std::string(bulk_size, 'x')));
      EXPECT_EQ(std::ranges::count(owned.bytes(), std::byte{'x'}), 0);
    }
  }
}

TEST(bulk_data, stops_landing_the_moment_that_its_window_is_destroyed) {
  for (std::uint64_t seed = 1; seed <= 40; ++seed) {
    rig ends(seed % 2 == 0 ? sim::profile::broadcom() : sim::profile::e810_iwarp(), seed);
    ASSERT_OK(ends.open());
    ASSERT_OK(ends.open_for_bulk());
    std::string owned(bulk_size, 'o');
    const buffer local = ends.buffer_of(std::string(bulk_size, 'l'));
    window offered = ends.offer(owned, rights::write);
    std::optional<result<>> written;
    ends.client.write(local, offered.remote()).then([&](const result<>& got) { written = got; });
    ends.scene.run_for(seed * 1us);
    offered = {};
    std::ranges::fill(owned, 'x');
    ASSERT_TRUE(ends.scene.run_until([&] { return written.has_value(); }, 1s));
    EXPECT_OK(ends.exchange());
    EXPECT_TRUE(*written || written->error() == errc::access_denied) << written->error();
    EXPECT_FALSE(owned.contains('l')) << seed;
  }
}

TEST(bulk_data, that_is_written_over_a_short_tail_wins) {
  for (std::uint64_t seed = 1; seed <= 20; ++seed) {
    rig ends(sim::profile::connectx_vf(), seed);
    ASSERT_OK(ends.open({.zero_copy_threshold = 4 * kib}));
    std::string owned(16 * kib, '.');
    const window offered = ends.offer(owned, rights::write);
    const buffer first = ends.buffer_of(std::string(owned.size(), 'a'));
    const buffer second = ends.buffer_of(std::string(4 * kib, 'b'));
    const std::array<transfer, 2> ranges{{{0, 0, 12 * kib}, {12 * kib, 12 * kib, 16}}};
    ends.client.write(first, offered.remote(), ranges).then([](const result<>&) {});
    ASSERT_OK(ends.finish(ends.client.write(second, offered.remote(), 12 * kib)));
    EXPECT_EQ(owned.find_last_of('a'), 12 * kib - 1);
  }
}

TEST(bulk_data, leaves_half_of_the_locked_memory_to_connections) {
  rig ends({.devices = sim::two_devices(sim::profile::broadcom()),
            .locked_memory_limit = usual_locked_limit});
  ASSERT_OK(ends.open());
  std::string bytes(7 * mib, 'b');
  const memory pinned = ends.scene.loop_at(0).pin(bytes).value();
  const buffer owned = ends.buffer_of(payload(bulk_size, 1));
  const window offered = ends.offer(owned, rights::read);
  ASSERT_OK(ends.finish(ends.client.send(pinned.view(0, bulk_size))));
  ASSERT_OK(ends.finish(ends.client.read(pinned.view(0, bulk_size), offered.remote())));
  EXPECT_EQ(ends.client.stats().copy_fallbacks, 2U);
  EXPECT_LT(ends.locked_bytes(), usual_locked_limit / 2);
}

TEST(bulk_data, that_a_peer_announces_and_never_sends_holds_up_no_revoke) {
  rig ends(sim::profile::broadcom(), 1, 2);
  ASSERT_OK(ends.open());
  ASSERT_OK(ends.open_for_bulk());
  std::string owned(bulk_size, '.');
  window offered = ends.finish(ends.client.expose(owned, rights::write)).value();
  ASSERT_OK(ends.exchange());
  ends.scene.pause_second_loop(1min);
  // Both frames are written behind the back of the peer's stopped loop.
  detail::link& out = detail::connection_access::core(ends.server).carrier();
  const std::uint64_t id = detail::window_access::id(offered.remote());
  std::array<std::byte, detail::served_request::wire_size> push{};
  detail::served_request{id, 0, bulk_size}.encode(push.data(), push.size());
  detail::write_set_up_frame(out, detail::frame_type::push, push);
  std::optional<result<>> revoked;
  offered.revoke().then([&](const result<>& done) { revoked = done; });
  detail::write_set_up_frame(out, detail::frame_type::released, std::as_bytes(std::span(&id, 1)));
  EXPECT_TRUE(ends.scene.run_until([&] { return revoked.has_value(); }, 2s));
}

TEST(bulk_data, has_a_queue_pair_that_cannot_become_a_connection) {
  rig ends;
  ASSERT_OK(ends.open());
  detail::loop_core& core = detail::core_of(ends.scene.loop_at(0));
  detail::link_settings settings;
  settings.for_bulk = true;
  detail::handshake talk(core, settings);
  const detail::endpoint server{detail::address_in(server_url).value()};
  ASSERT_OK(talk.attach(ends.scene.loop_at(0).run(
      detail::transport_of(detail::url_scheme::rdma).dial(core, server, settings, talk))));
  talk.send(detail::frame_type::hello, encode(detail::hello{mib, mib, {}}));
  EXPECT_FAILS(ends.finish(ends.door.accept()), errc::timed_out);
}

TEST(messages_past_the_window, are_fetched_at_most_one_ahead_of_the_receives) {
  for (const sim::profile& card : {sim::profile::connectx(), sim::profile::broadcom()}) {
    rig ends(card);
    ASSERT_OK(ends.open({.receive_window = 64 * kib}));
    const buffer source = ends.buffer_of(payload(2 * bulk_size, 1));
    std::size_t sent = 0;
    for (int left = 8; left > 0; --left)
      ends.client.send(source).then([&](const result<>& done) { sent += done ? 1 : 0; });
    ASSERT_TRUE(ends.finish(ends.server.receive()).value().text() == payload(2 * bulk_size, 1));
    ends.scene.run_for(100ms);
    EXPECT_EQ(sent, 2U);
    // The second is there already, so it needs no link.
    ends.fabric().cut_link("sim1");
    ASSERT_TRUE(ends.finish(ends.server.receive().timeout(1ms)).value().text() ==
                payload(2 * bulk_size, 1));
    EXPECT_FAILS(ends.finish(ends.server.receive().timeout(1ms)), errc::timed_out);
    ends.fabric().restore_link("sim1");
    for (int left = 6; left > 0; --left) ASSERT_OK(ends.finish(ends.server.receive()));
    ASSERT_OK(ends.run(ends.client.flush()));
    EXPECT_EQ(sent, 8U);
  }
}

TEST(messages_past_the_window, that_were_fetched_ahead_hold_up_no_close) {
  rig ends;
  ASSERT_OK(ends.open({.receive_window = 64 * kib}));
  const buffer source = ends.buffer_of(payload(bulk_size, 1));
  for (int left = 2; left > 0; --left)
    ends.client.send(source).timeout(50ms).then([](const result<>&) {});
  ASSERT_OK(ends.finish(ends.server.receive()));
  ends.scene.run_for(1s);
  EXPECT_OK(ends.run(ends.client.close()));
  EXPECT_EQ(ends.client.stats().failovers, 0U);
}

TEST(messages_past_the_window, are_not_fetched_ahead_beyond_the_reassembly_budget) {
  rig ends({}, {.reassembly_budget = 3 * bulk_size});
  ASSERT_OK(ends.open({.receive_window = 64 * kib}));
  const buffer source = ends.buffer_of(payload(bulk_size, 1));
  for (int left = 2; left > 0; --left) ends.client.send(source).then([](const result<>&) {});
  ASSERT_OK(ends.finish(ends.server.receive()));
  ends.scene.run_for(100ms);
  ends.fabric().cut_link("sim1");
  EXPECT_FAILS(ends.finish(ends.server.receive().timeout(1ms)), errc::timed_out);
  ends.fabric().restore_link("sim1");
  EXPECT_OK(ends.finish(ends.server.receive()));
}

TEST(messages_past_the_window, of_many_senders_are_fetched_within_the_reassembly_budget) {
  sim::profile slow = sim::profile::connectx();
  slow.gigabits_per_second = 10;
  rig ends({.devices = sim::two_devices(slow)}, {.reassembly_budget = 2 * bulk_size});
  ASSERT_OK(ends.open({.receive_window = 64 * kib}));
  loop& home = ends.scene.loop_at(0);
  const buffer source = ends.buffer_of(payload(bulk_size, 1));
  std::array<connection, 8> senders;
  std::array<connection, 8> receivers;
  for (std::size_t number = 0; number < senders.size(); ++number) {
    senders[number] = ends.finish(connect(home, ends.door.address())).value();
    receivers[number] = ends.finish(ends.door.accept()).value();
  }
  const std::size_t before = home.stats().pool_bytes;
  std::size_t received = 0;
  for (connection& each : senders) each.send(source).then([](const result<>&) {});
  for (connection& each : receivers)
    each.receive().then([&](const result<message>& got) { received += got ? 1 : 0; });
  ASSERT_TRUE(ends.scene.run_until([&] { return received == receivers.size(); }, 100ms));
  // A sanitizer keeps freed buffers from being used again.
  const std::size_t grown = home.stats().pool_bytes - before;
  EXPECT_TRUE(!test::pools_keep_memory() || grown <= 5 * bulk_size) << grown;
}

}  // namespace
}  // namespace rdmio::campaign
