// One connection on several pairs of simulated cards.

#include <rdmio/stats.hpp>

#include <cmath>

#include "api/connection_access.hpp"
#include "campaign/hosts.hpp"
#include "connection/opening/handshake.hpp"
#include "connection/rails/rail.hpp"
#include "connection/rails/rail_set.hpp"
#include "path/tls/tls_link.hpp"
#include "support/certificates.hpp"
#include "support/pattern.hpp"

namespace rdmio::campaign {
namespace {

using test::is_pattern;

/// Of what `work` moves, the least share that a rail has.
template <class Work>
double least_share(const connection& end, Work work) {
  const std::vector<rail_stats> before = end.rails();
  work();
  double total = 0;
  double least = HUGE_VAL;
  for (std::size_t i = 0; i < before.size(); ++i) {
    const auto bytes = static_cast<double>(end.rails()[i].bytes - before[i].bytes);
    total += bytes;
    least = std::min(least, bytes);
  }
  return total > 0 ? least / total : 0;
}

TEST(rails, share_writes_reads_batches_and_messages_on_every_card) {
  for (const auto& [name, card] : real_profiles()) {
    SCOPED_TRACE(name);
    hosts ends(4, on_time(card));
    ends.open();
    ASSERT_EQ(ends.warm_up(), 4U);
    EXPECT_EQ(ends.server.stats().rails, 4U);
    EXPECT_GT(least_share(ends.client, [&] { ends.write(); }), 0.15);

    std::vector<transfer> blocks;
    blocks.reserve(256);
    for (std::size_t i = 0; i < 256; ++i)
      blocks.push_back({i * 16 * kib, i * 77 % 256 * 16 * kib, 16 * kib});
    EXPECT_GT(
        least_share(
            ends.client,
            [&] { EXPECT_OK(ends.finish(ends.client.read(ends.here, ends.remote(), blocks))); }),
        0.15);
    for (const transfer& each : blocks) {
      ASSERT_TRUE(std::ranges::equal(ends.here.view(each.local_offset, each.size).bytes(),
                                     ends.there.view(each.remote_offset, each.size).bytes()));
    }

    const std::string plain = pattern(large, 9);
    std::ranges::copy(std::as_bytes(std::span(plain)), ends.here.data());
    for (const memory_view source : {ends.here.view(), memory_view(plain)}) {
      const auto send = [&] {
        for (int i = 0; i < 3; ++i) {
          ends.client.send(source).then([](const result<>& sent) { EXPECT_OK(sent); });
          std::ranges::fill(ends.there.bytes(), std::byte{});
          EXPECT_OK(ends.finish(ends.server.receive_into(ends.there)));
          EXPECT_TRUE(holds(ends.there, plain));
          ends.scene.run_for(1ms);
        }
      };
      // The first slices wait for registrations, which makes their rails look slow.
      send();
      ends.scene.run_for(100ms);
      EXPECT_GT(least_share(ends.client, send), 0.1) << "as the sender hears of it";
    }
    EXPECT_EQ(ends.client.stats().copy_fallbacks + ends.server.stats().copy_fallbacks, 0U);
    EXPECT_OK(ends.run(ends.client.close()));
    EXPECT_EQ(ends.server.stats().failovers, 0U);
  }
}

TEST(rails, follow_the_scheme_and_both_ends_options) {
  const auto count = [](const std::string& scheme, const std::string& query,
                        const std::string& servers = {}) {
    hosts ends(3);
    ends.open(scheme, query, servers);
    return ends.warm_up();
  };
  EXPECT_EQ(count("auto", ""), 3U);
  EXPECT_EQ(count("auto", "&rails=2"), 2U);
  EXPECT_EQ(count("auto", "", "&rails=1"), 1U);
  EXPECT_EQ(count("rdma", ""), 1U);
  EXPECT_EQ(count("rdma", "&rails=16"), 3U);

  hosts ends(2);
  for (const char* bad : {"rails=17", "rails=two", "device=c0,,c1"})
    EXPECT_FAILS(listen(ends.scene.loop_at(0), std::string("auto://*:0?") + bad),
                 errc::invalid_argument);
  EXPECT_FAILS(listen(ends.scene.loop_at(0), "verbs://*:0?device=s0,s7"), errc::no_device, "s7");
  EXPECT_OK(listen(ends.scene.loop_at(0), "rdma://*:0", {.connection = {.device = "s0, s1,"}}));
}

TEST(rails, of_verbs_urls_need_no_addresses_and_find_how_the_cards_are_cabled) {
  std::vector<sim::device> cards = cards_of_two_hosts(3, {});
  cards[1].profile.link = cards[5].profile.link = sim::link_type::infiniband;
  cards[0].profile.link = cards[3].profile.link = sim::link_type::infiniband;
  rig ends({.devices = cards});
  const fake_host host(std::vector<sim::device>{{"other", "203.0.113.1"}});
  ends.door = listen(ends.scene.loop_at(0), "verbs://127.0.0.1:0?device=s0,s1,s2").value();
  ends.client =
      ends.finish(connect(ends.scene.loop_at(0), ends.door.address() + "?device=c0,c1,c2")).value();
  ends.server = ends.finish(ends.door.accept()).value();
  const buffer block = ends.buffer_of(pattern(mib));
  for (int round = 0; round < 20; ++round, ends.scene.run_for(50ms)) {
    ends.client.send(block).then([](const result<>& sent) { EXPECT_OK(sent); });
    EXPECT_TRUE(is_pattern(ends.finish(ends.server.receive()).value().text(), mib));
  }
  EXPECT_EQ(ends.client.stats().rails, 3U);
  ends.fabric().cut_link(ends.client.transport().device);
  EXPECT_OK(ends.exchange());
}

TEST(rails, cost_a_quiet_connection_no_queue_pair) {
  hosts ends(8);
  ends.open();
  EXPECT_OK(ends.transfer(ends.client, ends.server, 100 * kib, 10));
  ends.scene.run_for(5s);
  EXPECT_EQ(ends.fabric().live().queue_pairs, 2U);
  EXPECT_EQ(ends.fabric().calls("rdma_connect"), 1U);
}

TEST(rails, are_opened_for_a_servers_transfers_too) {
  hosts ends(2);
  ends.open();
  std::swap(ends.client, ends.server);
  EXPECT_EQ(ends.warm_up(), 2U);
}

TEST(rails, fill_a_fast_card_from_several_slow_ones_and_no_more) {
  for (const std::uint32_t gigabits : {100U, 400U}) {
    std::vector<sim::device> cards = cards_of_two_hosts(4, {}, true);
    cards[4].profile.gigabits_per_second = gigabits;
    hosts ends(cards);
    for (const char* card : {"c1", "c2", "c3"}) ends.fabric().cut_link(card);
    ends.open();
    EXPECT_EQ(ends.warm_up(1s), gigabits / 100);
  }
}

TEST(rails, are_given_work_by_their_speed) {
  std::vector<sim::device> cards = cards_of_two_hosts(2, on_time());
  cards[1].profile.gigabits_per_second = 10;
  hosts ends(cards);
  ends.open();
  ends.warm_up();
  EXPECT_NEAR(least_share(ends.client, [&] { ends.write(4); }), 10.0 / 110, 0.02);
}

TEST(a_rails_speed, is_measured_anew_soon_after_one_slow_slice) {
  detail::rail_load load;
  const time_point start{1h};
  load.add(4096, start - 7ms);
  load.finish(4096, start);
  EXPECT_TRUE(load.is_stale(start)) << "the first may have waited for the rail";
  load.add(mib, start);
  load.finish(mib, start + 10ms);
  EXPECT_FALSE(load.is_stale(start + 100ms));
  ASSERT_TRUE(load.is_stale(start + 300ms));
  load.start_over();
  load.add(32'000, start + 300ms);
  load.finish(32'000, start + 300ms + 4us);
  EXPECT_DOUBLE_EQ(load.rate(), 8);
}

TEST(rails, leave_a_card_to_serve_a_stopped_owner) {
  hosts ends(2, on_time());
  ends.open();
  ends.warm_up();
  ends.scene.pause_second_loop(10s);
  const duration start = ends.scene.now();
  EXPECT_GT(least_share(ends.client, [&] { ends.write(); }), 0.3);
  EXPECT_LT(ends.scene.now() - start, 10ms);
}

TEST(rails, keep_the_order_of_a_batch_whose_ranges_overlap) {
  hosts ends(4, on_time());
  ends.open();
  ends.warm_up();
  for (const std::size_t size : {64 * kib, 65 * kib}) {
    std::vector<transfer> ranges(60, {0, 0, size});
    for (std::size_t i = 0; i < ranges.size(); ++i) ranges[i].local_offset = i * size;
    ranges.push_back({large - 64 * kib, 0, 64 * kib});
    ASSERT_OK(ends.finish(ends.client.write(ends.here, ends.remote(), ranges)));
    EXPECT_TRUE(std::ranges::equal(ends.there.view(0, 64 * kib).bytes(),
                                   ends.here.view(large - 64 * kib).bytes()));
  }
}

TEST(a_failed_rail, stalls_its_connection_only_briefly) {
  using fault = void (sim::fabric::*)(std::string_view);
  const std::array<std::pair<fault, duration>, 3> faults{{{&sim::fabric::port_down, 50ms},
                                                          {&sim::fabric::remove, 50ms},
                                                          {&sim::fabric::cut_link, 1s}}};
  for (const auto& [name, card] :
       {named_profile{"roce", {}}, {"iwarp", sim::profile::e810_iwarp()}}) {
    for (const auto& [strike, limit] : faults) {
      // With one pair, it is TCP that takes over.
      for (const auto& [pairs, victim] :
           {std::pair{3, "c0"}, {3, "s0"}, {3, "c2"}, {3, "s2"}, {1, "c0"}, {1, "s0"}}) {
        SCOPED_TRACE(testing::Message()
                     << name << ' ' << limit / 1ms << ' ' << pairs << ' ' << victim);
        hosts ends(pairs, card);
        ends.open();
        ends.warm_up(60ms);
        const duration start = ends.scene.now();
        std::optional<duration> took;
        ends.client.write(ends.here, ends.remote()).then([&](const result<>& done) {
          EXPECT_OK(done);
          took = ends.scene.now() - start;
        });
        (ends.fabric().*strike)(victim);
        ends.scene.run_until([&] { return took.has_value(); }, 1min);
        EXPECT_LT(took.value() + ends.time_exchange(), limit);
        EXPECT_GE(ends.client.stats().failovers, 1U);
        EXPECT_EQ(ends.write(), std::max(pairs - 1, 1));
      }
    }
  }
}

TEST(a_failed_rail, lands_no_late_write_while_the_owner_is_stopped) {
  sim::profile card = on_time();
  card.late_writes = true;
  hosts ends(2, card);
  ends.open();
  ends.warm_up();
  ends.scene.pause_second_loop(4s);
  ends.fabric().cut_link("c1");
  ends.client.write(ends.here, ends.remote()).then([&](const result<>& first) {
    EXPECT_OK(first);
    std::ranges::fill(ends.here.bytes(), std::byte{7});
    ends.client.write(ends.here, ends.remote()).then([](const result<>& next) { EXPECT_OK(next); });
  });
  ends.scene.run_for(1500ms);
  ends.fabric().restore_link("c1");
  ends.scene.run_for(6s);
  EXPECT_EQ(std::ranges::count(ends.there.bytes(), std::byte{7}), large);
}

TEST(a_failed_rail, leaves_no_slice_of_a_cancelled_receive_to_another) {
  hosts ends(3, on_time());
  ends.open("auto", "", "&grace_period=10ms");
  ends.warm_up();
  buffer target = ends.scene.loop_at(1).allocate(large).value();
  ends.client.send(ends.here).then([](const result<>& sent) { EXPECT_OK(sent); });
  std::optional<result<std::size_t>> taken;
  ends.server.receive_into(target).timeout(5ms).then([&](auto outcome) { taken = outcome; });
  ends.scene.run_for(40us);
  ends.fabric().cut_link("s2");
  ends.scene.run_for(100ms);
  EXPECT_FAILS(taken.value(), errc::timed_out);
  EXPECT_TRUE(
      std::ranges::equal(ends.finish(ends.server.receive()).value().bytes(), ends.here.bytes()));
}

TEST(a_failed_rail, may_be_fenced_in_one_frame_with_the_next_of_its_slot) {
  hosts ends(2);
  ends.open();
  ends.warm_up();
  detail::connection_context& context = detail::connection_access::core(ends.server);
  detail::rail_set& rails = *context.rails();
  rails.at(1)->core().abort();
  rails.on_fence(0x20, true);
  EXPECT_TRUE(ends.server.is_open());
  rails.on_fence(0x40, true);
  EXPECT_FAILS(ends.finish(ends.server.receive()), errc::protocol, "never had");
}

TEST(rails, that_are_opening_end_with_their_connection) {
  for (duration delay{}; delay < 2ms; delay += 40us) {
    hosts ends(3);
    ends.open();
    const buffer block = ends.buffer_of(std::string(mib, 'x'));
    buffer target = ends.scene.loop_at(1).allocate(mib).value();
    const window offered = ends.offer(target, rights::write);
    ends.client.write(block, offered.remote()).then([](const result<>&) {});
    ends.scene.run_for(delay);
    ends.client.abort();
    ends.server.abort();
    ends.scene.run_for(1s);
    ASSERT_EQ(ends.fabric().live().queue_pairs, 0U);
  }
}

TEST(a_failed_rail, is_used_again_and_held_back_while_it_flaps) {
  hosts ends(2);
  ends.open();
  std::vector<duration> absences;
  for (int round = 0; round < 4; ++round) {
    const duration start = ends.scene.now();
    while (ends.write() < 2) ends.scene.run_for(round < 3 ? 50ms : 400ms);
    absences.push_back(ends.scene.now() - start);
    ends.fabric().port_down("s1");
    ends.scene.run_for(1ms);
    ends.fabric().port_up("s1");
  }
  EXPECT_LT(absences[1], 500ms);
  EXPECT_GT(absences[3], 1500ms);
  EXPECT_TRUE(ends.log.contains(
      "the rail from s1 (198.18.1.1) to 198.18.1.101 is down (this end's port is down)"))
      << ends.log;
}

TEST(the_last_rail, gives_way_to_tcp_and_takes_over_again) {
  hosts ends(2);
  ends.open();
  ends.warm_up();
  for (const char* card : {"s0", "s1"}) ends.fabric().cut_link(card);
  EXPECT_EQ(ends.write(2), 1U);
  for (const connection* end : {&ends.client, &ends.server}) {
    EXPECT_EQ(end->transport().kind, transport_kind::tcp);
    EXPECT_EQ(end->stats().tcp_fallbacks, 1U);
  }
  EXPECT_TRUE(ends.log.contains("goes on over TCP"));

  ends.fabric().restore_link("s1");
  // In the middle of messages that TCP cuts anywhere.
  for (int round = 0; round < 100 && ends.client.transport().kind == transport_kind::tcp; ++round) {
    ASSERT_OK(ends.transfer(ends.client, ends.server, 300'001, 3));
    ends.scene.run_for(50ms);
  }
  EXPECT_EQ(ends.server.transport().device, "s1");
  const std::uint64_t packets = ends.client.stats().packets_sent;
  ends.write();
  EXPECT_LT(ends.client.stats().packets_sent - packets, 20U) << "the window has a key again";
}

bool is_encrypted(const detail::link& carrier) { return carrier.description().transport.encrypted; }

TEST(credentials, hold_on_rails_and_on_the_fallback_to_tcp) {
  // The client has no certificate, and the server's is gone by the time of the failover.
  const test::certified_key own = test::certify({});
  for (const bool encrypt : {true, false}) {
    const std::string mode = encrypt ? "" : "&encrypt=off";
    hosts ends(2, on_time());
    {
      const test::scratch_folder folder;
      const std::string file = folder.write("pem", own.cert + own.key);
      const auto with = [&file](const char* option) { return option + file; };
      ends.open("auto", with("&ca_file=") + mode, with("&cert_file=") + with("&key_file=") + mode);
    }
    ends.door.close();
    ASSERT_EQ(ends.warm_up(), 2U);
    EXPECT_GT(least_share(ends.client, [&] { ends.write(); }), 0.1);
    EXPECT_EQ(ends.client.stats().work_requests == ends.client.stats().packets_sent, encrypt);

    for (const char* card : {"s0", "s1"}) ends.fabric().port_down(card);
    ends.write();
    for (connection* end : {&ends.client, &ends.server}) {
      EXPECT_EQ(end->transport().kind, transport_kind::tcp);
      EXPECT_EQ(is_encrypted(detail::connection_access::core(*end).carrier()), encrypt);
    }
    EXPECT_EQ(ends.client.peer_identity(), "localhost");
    for (const char* card : {"s0", "s1"}) ends.fabric().port_up(card);
    ends.warm_up(3s);
    EXPECT_EQ(ends.client.transport().kind, transport_kind::rdma);
  }
}

TEST(credentials, let_a_link_join_only_with_the_key_of_its_own_connection) {
  using namespace detail;
  for (const bool encrypt : {true, false}) {
    const std::string key = test::random_key();
    const connection_options keyed{.psk = key, .encrypt = encrypt};
    rig ends;
    ASSERT_OK(ends.open(keyed));
    loop& home = ends.scene.loop_at(0);
    connection other = ends.finish(connect(home, ends.url, {.connection = keyed})).value();
    const failover& routes = *connection_access::core(ends.client).routes();
    const auto knock = [&](const join_credentials& proof, bool secured = true) {
      link_settings settings = routes.route().own->settings;
      settings.secured = secured;
      handshake talk(core_of(home), settings);
      home.run(dial(core_of(home), routes.route(), talk)).value();
      return home.run(join(routes.route(), talk, join_kind::probe, proof));
    };

    // Each has the right token.
    join_credentials proof = routes.credentials();
    EXPECT_OK(knock(proof));
    EXPECT_FAILS(knock(proof, false), errc::rejected);
    proof.key.secret[0] ^= 1;
    EXPECT_FAILS(knock(proof), errc::rejected);
    proof.key = connection_access::core(other).routes()->credentials().key;
    EXPECT_FALSE(knock(proof));
    EXPECT_OK(ends.exchange());
    EXPECT_EQ(ends.server.stats().failovers, 0U);
  }
}

TEST(the_last_rail, ends_the_connection_in_time_where_tcp_is_forbidden) {
  hosts ends(3);
  ends.open("auto", "", "&transports=rdma");
  ends.warm_up();
  for (const char* card : {"s0", "s1", "s2"}) ends.fabric().cut_link(card);
  const duration start = ends.scene.now();
  EXPECT_FAILS(ends.finish(ends.client.write(ends.here, ends.remote())), errc::peer_lost,
               "no other route");
  EXPECT_FAILS(ends.finish(ends.server.receive()), errc::peer_lost);
  EXPECT_LT(ends.scene.now() - start, 10s);
}

TEST(a_peer_with_rails, that_has_died_is_reported_within_a_second_though_one_is_silent) {
  hosts ends(3);
  ends.open("rdma", "&rails=3");
  ends.warm_up();
  ends.fabric().cut_link("s2");
  std::optional<duration> reported;
  const duration start = ends.scene.now();
  ends.client.closed().then([&](const result<>&) { reported = ends.scene.now() - start; });
  ends.scene.pause_second_loop(1min);
  for (const char* card : {"s0", "s1", "s2"}) ends.fabric().kill(card);
  ends.scene.run_for(2s);
  EXPECT_LT(reported.value(), 1s);
}

TEST(a_peer_with_rails, that_is_stopped_is_waited_for_on_any_route) {
  hosts ends(2);
  ends.open("rdma", "&rails=2");
  ends.scene.pause_second_loop(30s);
  ends.fabric().remove("s0");
  EXPECT_GT(ends.time_exchange(), 29s);
  EXPECT_EQ(ends.client.transport().device, "c1");
}

TEST(an_encrypted_path, that_its_peer_ends_with_an_alert_is_replaced) {
  hosts ends(2);
  ends.key = test::random_key();
  ends.open();
  ASSERT_EQ(ends.warm_up(), 2U);
  auto& secure =
      static_cast<detail::tls_link&>(detail::connection_access::core(ends.client).carrier());
  const_cast<detail::tls_session&>(secure.session()).say_close_notify();
  secure.transport().push();
  ends.scene.run_for(2s);
  EXPECT_OK(ends.exchange());
  EXPECT_GE(ends.server.stats().failovers, 1U);
}

TEST(a_rail, on_which_the_protocol_is_broken_ends_its_connection) {
  hosts ends(2);
  ends.open();
  ends.warm_up();
  const detail::connection_context& context = detail::connection_access::core(ends.client);
  context.rails()->at(1)->core().post(detail::frame_type::grant, 5, 0);
  EXPECT_FAILS(ends.finish(ends.server.receive()), errc::protocol);
}

TEST(a_peer_on_iwarp, is_not_taken_for_dead_when_two_dials_in_a_row_fail_half_way) {
  hosts ends(1, sim::profile::iwarp());
  ends.open("rdma");
  for (std::uint64_t nth = 1; nth <= 4; ++nth) ends.fabric().fail_call("rdma_accept", EINVAL, nth);
  ends.fabric().fail_queue_pair("c0");
  ends.scene.run_for(1s);
  EXPECT_OK(ends.exchange());
}

TEST(a_slice_on_iwarp, that_is_cut_short_has_landed_when_its_write_completes) {
  hosts ends(2, on_time(sim::profile::e810_iwarp()));
  ends.open("auto", "&shared_keys=on", "&shared_keys=on");
  ends.warm_up();
  std::vector<transfer> ranges(large / 4096);
  for (std::size_t i = 0; i < ranges.size(); ++i) ranges[i] = {i * 4096, i * 4096, 4096};
  const auto landed = [&] {
    return std::ranges::count(ends.there.bytes().first(mib), std::byte{});
  };
  std::ranges::fill(ends.here.bytes(), std::byte{});
  for (const duration deadline : {2us, 5us, 11us, 23us}) {
    std::ranges::fill(ends.there.bytes(), std::byte{1});
    std::ptrdiff_t at_end = -1;
    ends.client.write(ends.here, ends.remote(), ranges)
        .timeout(deadline)
        .then([&](const result<>&) { at_end = landed(); });
    ends.scene.run_for(10ms);
    EXPECT_EQ(landed(), at_end);
  }
}

TEST(a_route, is_joined_by_nobody_who_lacks_the_token_and_leads_to_no_stranger) {
  hosts ends(2);
  ends.open();
  const detail::failover& paths = *detail::connection_access::core(ends.client).routes();
  const auto probe = [&](void (*change)(detail::join_credentials&)) {
    detail::join_credentials own = paths.credentials();
    change(own);
    loop& home = ends.scene.loop_at(0);
    return home.run(detail::probe(detail::core_of(home), paths.table().routes().back(), own));
  };
  EXPECT_OK(probe([](detail::join_credentials&) {}));
  EXPECT_FAILS(probe([](detail::join_credentials& own) { own.record.token[1] ^= 1; }),
               errc::rejected);
  EXPECT_FAILS(probe([](detail::join_credentials& own) { own.own_token[0] ^= 1; }), errc::rejected);
  EXPECT_OK(ends.exchange());
}

TEST(rails, that_work_are_each_named_in_prometheus) {
  hosts ends(3);
  ends.open();
  ends.fabric().cut_link("s1");
  ends.warm_up();
  const std::vector<rail_stats> all = ends.client.rails();
  const std::string page = prometheus_text().add(ends.client.stats()).add(all).str();
  EXPECT_TRUE(page.contains("rdmio_connection_rails 2\n"));
  EXPECT_TRUE(
      page.contains("rdmio_rail_bytes_total{rail=\"1\",device=\"c2\",local_host=\"198.18.2.101\","
                    "peer_host=\"198.18.2.1\"} " +
                    std::to_string(all.at(1).bytes) + '\n'))
      << page;
}

}  // namespace
}  // namespace rdmio::campaign
