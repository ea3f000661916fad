// Rails between the lab's two guests, which have three RoCE links here.

#include <iostream>

#include "cli/fields.hpp"
#include "faults/fixture.hpp"
#include "support/pattern.hpp"

namespace rdmio::test {
namespace {

constexpr std::size_t striped_size = std::size_t{1} << 20;

std::string rdmio(const std::string& arguments) { return "'" RDMIO_COMMAND "' " + arguments; }

std::vector<fabric> all_links() {
  return {fabric::roce(),
          {"rxe", "rxe1", "roce1", "10.99.11.1", "10.99.11.2"},
          {"rxe", "rxe2", "roce2", "10.99.12.1", "10.99.12.2"},
          fabric::iwarp()};
}

class two_hosts_on_rails : public fault_test {
 protected:
  /// The server lasts as long as its guest.
  void start_server(const std::string& arguments) {
    const job host(guest::peer, rdmio(arguments));
    run_until([&] { return host.line("listening") || host.line("status"); });
    ASSERT_TRUE(host.line("listening")) << host.output();
  }

  /// Yields the longest that one took.
  duration echo_until(connection& peer, std::size_t size, const std::function<bool()>& done) {
    duration longest{};
    for (const time_point deadline = loop_.now() + patience; !done() && !HasFailure();) {
      const std::string bytes = pattern(size, ++echoes_);
      const time_point start = loop_.now();
      const auto [sent, got] = finish(when_all(peer.send(bytes), peer.receive()));
      EXPECT_TRUE(sent && got && got->text() == bytes) << (got ? "" : got.error().message());
      longest = std::max(longest, loop_.now() - start);
      EXPECT_LT(loop_.now(), deadline);
    }
    return longest;
  }

  const std::vector<fabric> links_ = all_links();
  const std::string port_ = new_port();
  std::size_t echoes_ = 0;
};

TEST_F(two_hosts_on_rails, lose_one_and_get_it_back_on_each_driver_and_on_tcp) {
  for (const std::string scheme : {"rdma", "tcp"}) {
    SCOPED_TRACE(scheme);
    const std::string port = new_port();
    const auto url = [&](const std::string& host) {
      return (scheme + "://").append(host).append(port);
    };
    start_server("serve " + url("0.0.0.0"));
    connection peer = open(url(links_[3].peer_address) + "?rails=4");
    const auto all_work = [&] {
      return peer.stats().rails == 4 &&
             std::ranges::none_of(peer.rails(),
                                  [](const rail_stats& each) { return each.bytes == 0; });
    };
    echo_until(peer, striped_size, all_work);
    // The first rail, which is on iWARP, and another.
    for (const fabric& victim : {links_[3], links_[1]}) {
      const std::uint64_t before = peer.stats().failovers;
      cut({victim});
      echo_until(peer, striped_size, [&] { return peer.stats().failovers > before; });
      undo_changes();
      echo_until(peer, striped_size, all_work);
    }
    EXPECT_OK(finish(peer.close()));
  }
}

TEST_F(two_hosts_on_rails, are_shown_by_bench_and_the_doctor) {
  start_server("serve auto://0.0.0.0" + port_);
  const std::string url = links_[0].peer_address + port_;
  for (const char* test : {"write", "read"}) {
    const job bench(guest::main, rdmio(std::string("bench ") + test + " '" + url +
                                       "?device=rxe0,rxe1' --size 2M --seconds 2 --json"));
    finish(bench);
    const json_fields report(bench.output().substr(0, bench.output().find('\n')));
    EXPECT_GT(report.numbers.at("/rail_shares/1/share"), 0) << bench.output();
  }

  cut({links_[2]});
  const job doctor(guest::main, rdmio("doctor '" + url + "?transports=rdma'"));
  run_until([&] { return doctor.line("status").has_value(); }, 4 * patience);
  EXPECT_TRUE(doctor.output().contains("rail from rxe1 (10.99.11.1) to 10.99.11.2: works"))
      << doctor.output();
  EXPECT_TRUE(doctor.output().contains("warning  rail from rxe2 (10.99.12.1) to 10.99.12.2: "));
}

TEST_F(two_hosts_on_rails, carry_a_pipe_while_each_link_is_cut_and_devices_are_deleted) {
  const std::string url = links_[0].peer_address;
  const std::string pipe_port = new_port();
  start_server("serve auto://0.0.0.0" + port_);
  connection peer = open(url + port_);
  const job sink(guest::peer, "set -o pipefail; " + rdmio("pipe --listen 0.0.0.0" + pipe_port) +
                                  " </dev/null | cksum | sed 's/^/sum /'");
  const job source(guest::main,
                   "set -o pipefail; until [ -e /tmp/enough ]; do head -c 100k /dev/urandom; sleep "
                   "0.1; done | tee /tmp/sent | " +
                       rdmio("pipe '" + url + pipe_port + "?retry=true'") +
                       " && cksum </tmp/sent | sed 's/^/sum /'");
  run_for(3s);

  duration longest{};
  const auto go_on = [&](const std::function<bool()>& done) {
    const time_point until = loop_.now() + 1500ms;
    longest =
        std::max(longest, echo_until(peer, 64, [&] { return loop_.now() > until && done(); }));
  };
  for (const fabric& each : links_) {
    cut({each});
    go_on([] { return true; });
    undo_changes();
  }
  for (const fabric& each : std::span(links_).first(3)) {
    const job removal(guest::main, "rdma link delete " + each.device);
    go_on([&] { return removal.line("status").has_value(); });
  }
  cut({links_[3]});
  go_on([&] { return peer.transport().kind == transport_kind::tcp; });
  for (const fabric& each : std::span(links_).first(3))
    shell(guest::main, "rdma link add " + each.device + " type rxe netdev " + each.link);
  go_on([&] { return peer.transport().device.starts_with("rxe"); });
  shell(guest::main, "chmod 666 /dev/infiniband/*; touch /tmp/enough");
  finish(source);
  finish(sink);
  EXPECT_EQ(sink.line("sum"), source.line("sum").value());
  std::cout << "The longest stall was " << longest / 1ms << " ms.\n";
}

}  // namespace
}  // namespace rdmio::test
