// Which transport and device a connection takes, on hosts where there is a real choice.

#include "faults/fixture.hpp"

namespace rdmio::test {
namespace {

#define EXPECT_SAYS(text, words) EXPECT_PRED_FORMAT2(testing::IsSubstring, words, text)

class path_choice : public fault_test {
 protected:
  /// Checks the path that `url` takes, and that it carries data. Returns the reason for it.
  std::string expect_path(const std::string& url, transport_kind kind,
                          const std::string& device = {}) {
    SCOPED_TRACE(url);
    connection peer = open(url);
    const transport_info path = peer.transport();
    EXPECT_EQ(path.name(), to_string(kind)) << path.reason;
    EXPECT_EQ(path.device, device);
    EXPECT_OK(exchange_all_sizes(peer));
    return path.reason;
  }

  /// RDMA cannot work for `url`, which has a query.
  void expect_fallback(const std::string& url, const std::string& why) {
    const time_point start = loop_.now();
    pending insisting(loop_, connect(loop_, url + "&timeout=3s&transports=rdma"));
    EXPECT_SAYS(expect_path(url + "&timeout=3s", transport_kind::tcp), why);
    const auto refusal = insisting.wait();
    EXPECT_FAILS(refusal, errc::unsupported, "no allowed transport reaches the server");
    EXPECT_FAILS(refusal, errc::unsupported, why);
    EXPECT_LE(seconds(loop_.now() - start), seconds(3s + slack));
  }

  const fabric roce_ = fabric::roce();
  const fabric iwarp_ = fabric::iwarp();
};

TEST_F(path_choice, auto_takes_rdma_between_hosts_and_says_why_not_shm) {
  const std::string port = new_port();
  serve(guest::peer, {"auto://*" + port});
  for (const fabric& way : {roce_, iwarp_}) {
    EXPECT_SAYS(expect_path(way.peer_address + port, transport_kind::rdma, way.device),
                "shm: the server's shared memory cannot be reached: it is on another host");
  }
}

TEST_F(path_choice, auto_finds_rdma_from_an_address_without_it) {
  const std::string route = " 10.99.2.2 via " + iwarp_.peer_address;
  change(guest::peer, "ip address add 10.99.2.2/32 dev lo", "ip address del 10.99.2.2/32 dev lo");
  change(guest::main, "ip route add" + route, "ip route delete" + route);
  const std::string port = new_port();
  serve(guest::peer, {"auto://*" + port});
  expect_path("10.99.2.2" + port, transport_kind::rdma, roce_.device);
  expect_path("10.99.2.2" + port + "?device=siw0", transport_kind::rdma, iwarp_.device);
}

TEST_F(path_choice, auto_falls_back_from_a_fabric_that_drops_everything) {
  const std::string port = new_port();
  const std::string other_port = new_port();
  serve(guest::peer,
        {"auto://*" + port + "?device=rxe0", "auto://*" + other_port + "?device=siw0"});
  for (const bool roce_is_cut : {true, false}) {
    const fabric& silent = roce_is_cut ? roce_ : iwarp_;
    const fabric& sound = roce_is_cut ? iwarp_ : roce_;
    SCOPED_TRACE(silent.driver);
    const std::string url =
        sound.peer_address + (roce_is_cut ? port : other_port) + "?device=" + silent.device;
    expect_path(url, transport_kind::rdma, silent.device);
    cut({silent});
    expect_fallback(url, "rdma: rdma://" + silent.peer_address);
    undo_changes();
  }
}

TEST_F(path_choice, auto_falls_back_when_the_cards_share_no_fabric) {
  const std::string roce_only = roce_.peer_address + new_port();
  const std::string iwarp_only = iwarp_.peer_address + new_port();
  serve(guest::peer, {roce_only, iwarp_only});
  expect_fallback(roce_only + "?device=siw0", "fabric");
  expect_fallback(iwarp_only + "?device=rxe0", "fabric");
}

TEST_F(path_choice, one_auto_listener_serves_every_transport_at_once) {
  const std::string port = new_port();
  serve(guest::main, {"auto://*" + port});
  std::vector<connection> clients;
  std::string paths;
  for (const char* query :
       {"", "?transports=rdma&device=rxe0", "?transports=rdma&device=siw0", "?transports=tcp"}) {
    const transport_info path = clients.emplace_back(open("localhost" + port + query)).transport();
    paths += std::string(path.name()) + "(" + path.device + ") ";
  }
  EXPECT_EQ(paths, "shm() rdma(rxe0) rdma(siw0) tcp() ");
  std::vector<task<result<void>>> exchanges;
  exchanges.reserve(clients.size());
  for (connection& client : clients) exchanges.push_back(exchange(client, {1, 5000, 200'000}));
  for (const auto& outcome : finish(when_all(std::move(exchanges)))) EXPECT_OK(outcome);
}

TEST_F(path_choice, localhost_reaches_a_wildcard_rdma_listener) {
  const std::string port = new_port();
  serve(guest::main, {"rdma://*" + port});
  const std::string url = "rdma://localhost" + port;
  expect_path(url, transport_kind::rdma, roce_.device);
  for (const fabric& way : {roce_, iwarp_})
    expect_path(url + "?device=" + way.device, transport_kind::rdma, way.device);
}

TEST_F(path_choice, the_device_option_picks_or_refuses) {
  for (const auto& [way, other] : {std::pair(roce_, iwarp_), {iwarp_, roce_}}) {
    SCOPED_TRACE(way.driver);
    const std::string port = new_port();
    serve(guest::peer, {"rdma://*" + port + "?device=" + way.device});
    const std::string url = "rdma://" + way.peer_address + port;
    expect_path(url + "?device=" + way.device, transport_kind::rdma, way.device);
    EXPECT_FAILS(finish(connect(loop_, url + "?device=mlx5_9")), errc::no_device, "mlx5_9");
    // The option overrides routing. TCP refuses an iWARP request, and nothing answers a RoCE one.
    EXPECT_FAILS(finish(connect(loop_, url + "?timeout=2s&device=" + other.device)),
                 other.driver == "siw" ? errc::refused : errc::timed_out, other.device);
    EXPECT_FAILS(finish(connect(loop_, "rdma://" + other.peer_address + port)), errc::unsupported,
                 way.device);
    EXPECT_FAILS(listen(loop_, "rdma://" + way.address + ":0?device=" + other.device),
                 errc::no_device, "the address belongs to " + way.device);
  }
}

// A second RoCE card takes the iWARP link, with an address on the first one's subnet. Routing sends
// everything through the first, where nobody answers for the second.
TEST_F(path_choice, a_card_is_used_although_routing_picks_another_on_its_subnet) {
  const fabric second{"rxe", "rxe1", iwarp_.link, roce_.address + "1", roce_.peer_address + "1"};
  const auto replace = [&](const fabric& old, const fabric& fresh, const std::string& step) {
    return "rdma link delete " + old.device + " && rdma link add " + fresh.device + " type " +
           fresh.driver + " netdev " + second.link + " && chmod 666 /dev/infiniband/* && " + step;
  };
  // A process lets go of a device that is deleted only if something of its own hears of that.
  listener notified = listen(loop_, "rdma://" + iwarp_.address + ":0").value();
  const auto add_card = [&](guest where, const std::string& address) {
    const std::string own = address + "/24 dev " + second.link;
    const std::string arp = " >/proc/sys/net/ipv4/conf/all/arp_ignore";
    change(where, replace(iwarp_, second, "echo 1" + arp + " && ip address add " + own),
           replace(second, iwarp_, "echo 0" + arp + " && ip address del " + own));
  };
  add_card(guest::main, second.address);
  add_card(guest::peer, second.peer_address);
  ASSERT_TRUE(run_until([&] {
    notified = listen(loop_, "rdma://" + second.address + ":0").value_or(listener());
    return !notified.address().empty();
  }));
  const std::string port = new_port();
  const std::string auto_port = new_port();
  serve(guest::peer,
        {"rdma://" + second.peer_address + port, "auto://*" + auto_port + "?device=rxe1"});

  const std::string url = "rdma://" + second.peer_address + port + "?device=rxe1";
  expect_path(url, transport_kind::rdma, "rxe1");
  expect_path(roce_.peer_address + auto_port, transport_kind::rdma, "rxe1");
  connection kept = open(url + "&retry_count=0");
  shell(guest::main, "tc " + set_loss(second, "100%"));
  pending exchanging(loop_, exchange(kept, {1000}));
  run_for(1500ms);
  shell(guest::main, "tc " + set_loss(second, "0%"));
  EXPECT_OK(exchanging.wait());
  EXPECT_GE(kept.stats().failovers, 1U);
  undo_changes();
}

}  // namespace
}  // namespace rdmio::test
