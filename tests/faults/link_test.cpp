// Links that are cut, lose packets or disagree on their MTU.

#include <list>

#include "faults/fixture.hpp"

namespace rdmio::test {
namespace {

using cut_link = fault_test;

/// One connection across the link, and when each of its ends gave up.
struct victim {
  std::string name;
  duration peer_timeout;
  connection peer;
  std::optional<pending<result<message>>> idle = {};
  std::optional<pending<std::vector<result<void>>>> busy = {};
  std::optional<time_point> failed_here = {};
  std::optional<time_point> failed_there = {};
};

// One cut for all the cases, since each has to wait for it.
TEST_F(cut_link, fails_both_ends_within_peer_timeout) {
  const fabric roce = fabric::roce();
  const fabric iwarp = fabric::iwarp();
  struct route {
    std::string name;
    std::string host;
    std::chrono::seconds peer_timeout;
  };
  const std::vector<route> routes{{"rxe", "rdma://" + roce.peer_address, 3s},
                                  {"siw", "rdma://" + iwarp.peer_address, 3s},
                                  {"tcp-own-probes", "tcp://" + iwarp.peer_address, 2s},
                                  {"tcp-keepalive", "tcp://" + iwarp.peer_address, 5s}};
  std::vector<std::string> urls;
  urls.reserve(routes.size());
  for (const route& way : routes) {
    urls.push_back(way.host + new_port() +
                   "?peer_timeout=" + std::to_string(way.peer_timeout.count()) + "s");
  }
  const server far = serve(guest::peer, urls);

  std::list<victim> victims;
  for (std::size_t i = 0; i < routes.size(); ++i) {
    for (const bool busy : {false, true}) {
      const std::string name = routes[i].name + (busy ? "-busy" : "-idle");
      victim& added =
          victims.emplace_back(victim{name, routes[i].peer_timeout, open(urls[i], name)});
      if (busy) {
        added.busy.emplace(loop_, keep_busy(added.peer));
      } else {
        added.idle.emplace(loop_, added.peer.receive());
      }
    }
  }
  run_for(5500ms);
  for (const victim& each : victims)
    ASSERT_TRUE(each.peer.is_open()) << each.name << " failed on a sound link";

  cut({roce, iwarp});
  const time_point cut_at = loop_.now();
  run_until(
      [&] {
        bool all = true;
        const std::string reports = far.process.output();
        for (victim& each : victims) {
          if (!each.failed_here && !each.peer.is_open()) each.failed_here = loop_.now();
          if (!each.failed_there && reports.contains(each.name)) each.failed_there = loop_.now();
          all = all && each.failed_here && each.failed_there;
        }
        return all;
      },
      20s);

  for (victim& each : victims) {
    SCOPED_TRACE(each.name);
    ASSERT_TRUE(each.failed_here && each.failed_there);
    EXPECT_LE(seconds(*each.failed_here - cut_at), seconds(each.peer_timeout + slack));
    EXPECT_LE(seconds(*each.failed_there - cut_at), seconds(each.peer_timeout + slack));
    EXPECT_FAILS(far.process.outcome(each.name).value(), errc::peer_lost, "link is cut");
    if (each.idle) {
      EXPECT_FAILS(each.idle->wait(), errc::peer_lost, "link is cut");
      continue;
    }
    EXPECT_GT(each.peer.stats().messages_received, 0U);
    for (const auto& end : each.busy->wait()) EXPECT_FAILS(end, errc::peer_lost, "link is cut");
  }
}

TEST_F(cut_link, is_told_from_a_stopped_peer_whose_socket_is_full) {
  const fabric iwarp = fabric::iwarp();
  const std::string url =
      "tcp://" + iwarp.peer_address + new_port() + "?peer_timeout=4s&receive_window=64M";
  const server far = serve(guest::peer, {url});
  connection peer = open(url);
  shell(guest::peer, "kill -STOP " + far.id);
  pending sending(loop_, peer.send(std::string(std::size_t{16} << 20, 'x')));
  run_for(7s);
  if (sending.done()) {
    ASSERT_OK(sending.wait()) << "a stopped peer was taken for dead";
    FAIL() << "the socket is not full";
  }

  cut({iwarp});
  const time_point cut_at = loop_.now();
  EXPECT_FAILS(sending.wait(), errc::peer_lost, "link is cut");
  EXPECT_LE(seconds(loop_.now() - cut_at), seconds(4s + slack));
}

TEST_F(cut_link, a_blocking_iwarp_connect_holds_up_neither_the_loop_nor_its_end) {
  // The other guest ignores frames for this hardware address.
  const std::string silent = "10.99.1.77 dev " + fabric::iwarp().link;
  change(guest::main, "ip neighbour add " + silent + " lladdr 02:00:00:00:01:77",
         "ip neighbour delete " + silent);
  std::optional<loop> own(std::in_place, loop_options{.wait = wait_mode::sleep});
  const time_point start = loop_.now();
  {
    pending connecting(*own, connect(*own, "rdma://10.99.1.77:7000", {.timeout = 3s}));
    while (!connecting.done()) {
      const time_point before = loop_.now();
      own->run(own->sleep(50ms)).value();
      ASSERT_LE(seconds(loop_.now() - before), seconds(50ms + slack));
      ASSERT_LE(seconds(loop_.now() - start), seconds(3s + slack));
    }
    EXPECT_FAILS(connecting.wait(), errc::timed_out, "timed out after 3 s");
  }
  const time_point ended = loop_.now();
  EXPECT_GE(seconds(ended - start), 3.0);
  own.reset();
  EXPECT_LE(seconds(loop_.now() - ended), seconds(slack));
}

class poor_link : public fabric_test {
 protected:
  int dropped_packets() {
    const std::string dropped =
        "tc -statistics qdisc show dev " + GetParam().link + " | grep -o 'dropped [0-9]*'";
    int lost = 0;
    for (const guest where : {guest::main, guest::peer}) {
      const job counting(where, dropped);
      finish(counting);
      lost += std::stoi(counting.line("dropped").value());
    }
    return lost;
  }
};

RDMIO_FABRIC_SUITE(poor_link);

TEST_P(poor_link, one_percent_loss_leaves_all_data_intact) {
  const std::string url = "rdma://" + GetParam().peer_address + new_port();
  serve(guest::peer, {url});
  connection peer = open(url);
  const int dropped_before = dropped_packets();
  for (const guest where : {guest::main, guest::peer})
    change(where, "tc " + set_loss(GetParam(), "1%"), "tc " + set_loss(GetParam(), "0%"));
  // Over 1,000 packets, so that some are sure to be lost.
  std::vector<std::size_t> sizes(100);
  for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = i % 4 == 0 ? 80'000 + i : 37 * i;
  EXPECT_OK(finish(exchange(peer, sizes)));
  EXPECT_OK(finish(peer.close()));
  EXPECT_GT(dropped_packets(), dropped_before);
}

class unequal_mtus : public fabric_test {
 protected:
  void check_with_a_smaller_one_in(guest where) {
    const bool roce = GetParam().driver == "rxe";
    const std::string set = "ip link set " + GetParam().link + " mtu ";
    change(where, set + (roce ? "1500" : "1280"), set + (roce ? "4200" : "1500"));
    const std::string url = "rdma://" + GetParam().peer_address + new_port();
    serve(guest::peer, {url});
    auto peer = finish(connect(loop_, url));
    ASSERT_OK(peer);
    EXPECT_OK(exchange_all_sizes(*peer));
  }
};

RDMIO_FABRIC_SUITE(unequal_mtus);

TEST_P(unequal_mtus, work_if_the_clients_is_smaller) { check_with_a_smaller_one_in(guest::main); }
TEST_P(unequal_mtus, work_if_the_servers_is_smaller) { check_with_a_smaller_one_in(guest::peer); }

}  // namespace
}  // namespace rdmio::test
