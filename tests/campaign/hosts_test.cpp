// Simulated cards whose addresses the host has too, so that auto:// finds them and TCP can meet
// them. Each case makes a network namespace, which takes root.

#include <sched.h>

#include <rdmio/verbs.hpp>

#include <cstdio>

#include "campaign/rig.hpp"
#include "transport/ip_socket.hpp"

namespace rdmio::campaign {
namespace {

using detail::ip_address;
using cards = std::vector<sim::device>;

std::string name_of(int card) { return "sim" + std::to_string(card); }

/// Each has two addresses of each family, all on subnets of their own.
cards sixteen_cards() {
  cards all;
  for (int card = 0; card < 16; ++card) {
    const std::string number = std::to_string(card);
    all.push_back({name_of(card),
                   "10.1." + number + ".1",
                   {},
                   {"10.2." + number + ".1", "2001:db8:1:" + number + ":1111:2222:3333:4444",
                    "2001:db8:2:" + number + ":1111:2222:3333:4444"}});
  }
  return all;
}

cards on_one_subnet(int count, const sim::profile& kind = {}) {
  cards all;
  for (int card = 0; card < count; ++card)
    all.push_back({name_of(card), "10.1.0." + std::to_string(card + 1), kind, {}, {0xffff}, true});
  return all;
}

class host : public rig {
 public:
  explicit host(const cards& all, const std::string& more_commands = {}) : rig({.devices = all}) {
    std::string commands = "link set lo up\n";
    for (const sim::device& card : all) {
      std::vector addresses(1, card.address);
      addresses.insert(addresses.end(), card.more_addresses.begin(), card.more_addresses.end());
      for (const std::string& each : addresses)
        commands +=
            "address add " + each + (each.contains(':') ? "/64 nodad" : "/24") + " dev lo\n";
    }
    commands += more_commands;
    if (::unshare(CLONE_NEWNET) != 0) throw std::runtime_error("this test needs root");
    FILE* const ip = ::popen("ip -batch -", "w");
    if (ip == nullptr || std::fputs(commands.c_str(), ip) < 0 || ::pclose(ip) != 0)
      throw std::runtime_error("cannot add the addresses");
  }

  result<listener> serve(const std::string& address) { return listen(scene.loop_at(0), address); }

  /// Yields the client's card and the server's, or why it is not RDMA.
  std::string dial(const std::string& address) {
    const duration start = scene.now();
    auto made = scene.loop_at(0).run(connect(scene.loop_at(0), address));
    took = scene.now() - start;
    if (!made) return made.error().message();
    client = std::move(*made);
    server = finish(door.accept()).value();
    EXPECT_OK(exchange());
    if (client.transport().kind != transport_kind::rdma) return client.transport().reason;
    return client.transport().device + ' ' + server.transport().device;
  }

  duration took{};
};

constexpr const char* everywhere = "auto://*:7471?transports=rdma,tcp";

TEST(many_cards, auto_takes_the_one_that_was_dialled) {
  cards all = sixteen_cards();
  all[3].profile.gigabits_per_second = 400;
  host ends(all);
  ends.door = ends.serve(everywhere).value();
  EXPECT_EQ(ends.door.addresses().size(), 16U * 4 + 1);
  EXPECT_EQ(ends.dial("10.2.15.1:7471"), "sim15 sim15");
  EXPECT_EQ(ends.client.peer_address(), "rdma://10.2.15.1:7471");
  EXPECT_EQ(ends.dial("[2001:db8:2:9:1111:2222:3333:4444]:7471"), "sim9 sim9");
  EXPECT_EQ(ends.fabric().calls("rdma_connect"), 2U);
}

TEST(many_cards, auto_takes_the_fastest_that_works) {
  cards all = sixteen_cards();
  all[0].profile.gigabits_per_second = 25;
  all[11].profile.gigabits_per_second = 200;
  all[14].profile.gigabits_per_second = 400;
  host ends(all);
  ends.door = ends.serve(everywhere).value();
  EXPECT_EQ(ends.dial("127.0.0.1:7471"), "sim14 sim14");
  ends.fabric().cut_link("sim0");
  EXPECT_EQ(ends.dial("10.1.0.1:7471"), "sim14 sim14");
  EXPECT_LT(ends.took, 1s);
  ends.fabric().cut_link("sim14");
  EXPECT_EQ(ends.dial("127.0.0.1:7471"), "sim11 sim11");
  EXPECT_LT(ends.took, 1s);
}

TEST(many_cards, auto_soon_finds_the_only_one_that_works) {
  for (cards all : {sixteen_cards(), on_one_subnet(16)}) {
    all[15].profile.gigabits_per_second = 10;
    host ends(all);
    ends.door = ends.serve(everywhere).value();
    for (int card = 0; card < 15; ++card) ends.fabric().cut_link(name_of(card));
    EXPECT_EQ(ends.dial("10.1.0.1:7471"), "sim15 sim15");
    // On one subnet there are 256 pairs, and this is the last.
    EXPECT_LT(ends.took, all[0].more_addresses.empty() ? 2s : 1s) << ends.took.count();
  }
}

TEST(many_cards, auto_falls_back_in_few_words_if_none_works) {
  host ends(sixteen_cards());
  ends.door = ends.serve(everywhere).value();
  for (int card = 0; card < 16; ++card) ends.fabric().cut_link(name_of(card));
  const std::string reason = ends.dial("10.2.7.1:7471");
  EXPECT_TRUE(reason.contains("rdma: rdma://10.2.7.1:7471 did not answer")) << reason;
  EXPECT_LT(reason.size(), 600U);
  EXPECT_LT(ends.took, 5s);
}

TEST(many_cards, auto_starts_from_the_fastest_on_the_subnet) {
  cards all = on_one_subnet(3);
  all[0].profile.gigabits_per_second = 25;
  all[2].profile.gigabits_per_second = 200;
  host ends(all);
  ends.door = ends.serve(everywhere).value();
  EXPECT_EQ(ends.dial("10.1.0.2:7471"), "sim2 sim1");
}

TEST(many_cards, auto_tries_each_towards_a_server_behind_a_router) {
  host ends({{"sim0", "10.1.0.1"},
             {"sim1", "10.1.1.1", {.gigabits_per_second = 25}},
             {"sim2", "10.1.2.1"}},
            "address delete 10.1.0.1/24 dev lo\nroute add local 10.1.0.1 dev lo src 10.1.1.1\n");
  ends.door = ends.serve("auto://10.1.0.1:7471?transports=rdma,tcp").value();
  EXPECT_EQ(ends.dial("10.1.0.1:7471"), "sim1 sim0");
  ends.fabric().cut_link("sim1");
  EXPECT_EQ(ends.dial("10.1.0.1:7471"), "sim2 sim0");
  EXPECT_LT(ends.took, 1s);
}

TEST(many_cards, auto_dials_only_so_many_addresses_but_always_the_dialled_one) {
  cards all = on_one_subnet(1);
  for (int i = 1; i <= 300; ++i)
    all[0].more_addresses.push_back("10.2." + std::to_string(i % 200) + '.' +
                                    std::to_string(1 + i / 200));
  host ends(all);
  ends.door = ends.serve(everywhere).value();
  const std::string last = ends.door.addresses()[300];
  ends.fabric().cut_link("sim0");
  EXPECT_TRUE(ends.dial("auto" + last.substr(4)).contains("rdma: " + last + " did not answer"));
  EXPECT_EQ(ends.fabric().calls("rdma_resolve_addr"), 257U);
}

TEST(the_device_option, overrides_a_route_that_leads_nowhere) {
  cards all = on_one_subnet(3);
  all[2].more_addresses = {all[2].address};
  all[2].address = "10.0.0.3";
  host ends(all);
  ends.fabric().connect_from("sim0");
  ends.fabric().port_down("sim0");
  for (const std::string scheme : {"rdma", "qpid", "auto"}) {
    ends.drop();
    ends.door = ends.serve(scheme + "://*:7471?transports=rdma&device=sim1").value();
    EXPECT_EQ(ends.dial(scheme + "://10.1.0.2:7471?device=sim2"), "sim2 sim1");
    EXPECT_TRUE(ends.client.local_address().contains("10.1.0.3:")) << ends.client.local_address();
  }
  for (const char* failing : {"sim1", "sim2"}) {
    // The earlier connections' queue pairs go.
    ends.scene.run_for(2s);
    ASSERT_TRUE(ends.fabric().fail_queue_pair(failing));
    EXPECT_OK(ends.exchange());
  }
  EXPECT_EQ(ends.client.stats().failovers, 2U);
}

TEST(the_device_option, serves_auto_on_another_cards_address_but_not_on_loopback) {
  host ends(on_one_subnet(3));
  ends.door = ends.serve("auto://10.1.0.1:7471?transports=rdma,tcp&device=sim1").value();
  EXPECT_EQ(ends.dial("10.1.0.1:7471?device=sim2"), "sim2 sim1");
  EXPECT_FAILS(ends.serve("auto://127.0.0.1:7472?transports=rdma&device=sim1"), errc::unsupported);
}

ip_address address_of(const std::string& url) {
  const auto parsed = detail::parse_url(url).value();
  return *ip_address::from_literal(parsed.host, parsed.port);
}

bool tcp_can_have(ip_address address) { return detail::bind_socket(address).has_value(); }

TEST(hardware_iwarp, and_tcp_never_listen_on_one_port) {
  host ends(on_one_subnet(2, sim::profile::e810_iwarp()));
  for (const std::string on_card : {"rdma://10.1.0.1:7471", "rdma://*:7471", "qpid://[::]:7471"}) {
    for (const std::string on_tcp : {"tcp://10.1.0.1:7471", "tcp://*:7471"}) {
      ends.door = ends.serve(on_tcp).value();
      EXPECT_FAILS(ends.serve(on_card), errc::address_in_use);
      ends.drop();
      ends.door = ends.serve(on_card).value();
      EXPECT_FAILS(ends.serve(on_tcp), errc::address_in_use);
      ends.drop();
    }
  }
}

TEST(hardware_iwarp, has_ports_of_its_own_under_auto_and_for_dials_and_new_paths) {
  host ends(on_one_subnet(2, sim::profile::e810_iwarp()));
  ends.door = ends.serve(everywhere).value();
  EXPECT_EQ(ends.dial("10.1.0.1:7471?device=sim1"), "sim1 sim0");
  EXPECT_NE(ends.client.peer_address(), "rdma://10.1.0.1:7471");
  const ip_address dialled_from = address_of(ends.client.local_address());
  EXPECT_FALSE(tcp_can_have(dialled_from));
  EXPECT_FALSE(tcp_can_have(address_of(ends.client.peer_address())));
  // That card's listener, the dial, each end's listener for new paths, and that for the fallback.
  int taken = 0;
  for (std::uint16_t port = 32768; port < 61000; ++port)
    taken += tcp_can_have(dialled_from.with_port(port)) ? 0 : 1;
  EXPECT_EQ(taken, 5);
}

TEST(hardware_iwarp, passes_over_a_free_port_that_tcp_has) {
  const cards all = on_one_subnet(2, sim::profile::e810_iwarp());
  std::string first_choice;
  {
    host ends(all);
    first_choice = ends.serve("rdma://10.1.0.1:0").value().address();
  }
  host ends(all);
  const listener on_tcp = ends.serve("tcp" + first_choice.substr(4)).value();
  EXPECT_NE(ends.serve("rdma://10.1.0.1:0").value().address(), first_choice);
  EXPECT_EQ(ends.fabric().calls("rdma_bind_addr"), 2U);
}

TEST(an_unanswered_first_message, is_followed_by_two_bare_packets_on_qpid_over_iwarp) {
  for (const auto& [name, card] : all_profiles()) {
    for (const bool answered : {false, true}) {
      rig ends(card);
      ends.url = "qpid://192.0.2.1:7471";
      ASSERT_OK(ends.open());
      ASSERT_OK(answered ? ends.exchange() : ends.transfer(ends.client, ends.server, 1));
      ends.scene.run_for(1s);
      const bool nudged = !answered && card.link == sim::link_type::iwarp;
      EXPECT_EQ(ends.client.stats().packets_sent, nudged ? 3U : 1U) << name;
      EXPECT_OK(ends.transfer(ends.client, ends.server, 1, 200));
    }
  }
}

TEST(the_simulator, leaves_real_ports_alone_unless_a_card_is_on_the_host) {
  host ends({{"sim0", "10.1.0.1", sim::profile::e810_iwarp()}});
  ends.door = ends.serve("rdma://10.1.0.1:7471").value();
  EXPECT_TRUE(tcp_can_have(address_of(ends.door.address())));
}

TEST(roce, shares_a_port_with_tcp) {
  host ends(on_one_subnet(2));
  ends.door = ends.serve("tcp://*:7471").value();
  EXPECT_OK(ends.serve("rdma://*:7471"));
}

TEST(the_simulator, reports_an_iwarp_listener_on_a_port_of_tcp) {
  host ends(on_one_subnet(1, sim::profile::e810_iwarp()));
  std::vector<sim::rule> broken;
  ends.fabric().on_violation([&](const sim::violation& found) { broken.push_back(found.rule); });
  ends.door = ends.serve("tcp://*:7471").value();
  const auto id = verbs::cm_id::create(verbs::cm_channel::create().value()).value();
  ASSERT_OK(id.bind(ip_address::from_literal("10.1.0.1", 7471)->get()));
  EXPECT_OK(id.listen(1));
  EXPECT_EQ(broken, std::vector{sim::rule::tcp_port_taken});
}

}  // namespace
}  // namespace rdmio::campaign
