// `rdma link delete` under a running program.

#include <rdmio/verbs/device_list.hpp>

#include <algorithm>

#include "faults/fixture.hpp"
#include "support/pattern.hpp"

namespace rdmio::test {
namespace {

using device_removal = fabric_test;
RDMIO_FABRIC_SUITE(device_removal);

TEST_P(device_removal, fails_what_uses_the_device_and_lets_it_go_and_return) {
  const fabric& doomed = GetParam();
  const fabric other = doomed.driver == "rxe" ? fabric::iwarp() : fabric::roce();
  const std::string url = "rdma://" + doomed.peer_address + new_port() + "?peer_timeout=3s";
  const std::string other_url = "rdma://" + other.peer_address + new_port();
  const std::string own_url = "rdma://" + doomed.address + new_port();
  const server far = serve(guest::peer, {url, other_url});

  connection bystander = open(other_url);
  connection idle = open(url, "idle");
  connection busy = open(url, "busy");
  listener source = listen(loop_, own_url).value();
  listener wildcard = listen(loop_, "rdma://0.0.0.0" + new_port()).value();
  // A message may lie in registered memory, and a program may keep it for ever.
  ASSERT_OK(finish(idle.send(pattern(2000))));
  const message kept = finish(idle.receive()).value();
  pending receiving(loop_, idle.receive());
  pending traffic(loop_, keep_busy(busy));
  pending accepting(loop_, source.accept());
  ASSERT_TRUE(run_until([&] { return busy.stats().messages_received > 3; }));

  const job deleting(guest::main, "rdma link delete " + doomed.device);
  ASSERT_TRUE(run_until([&] {
    return std::ranges::count(verbs::device_list::query().value().names(), doomed.device) == 0;
  }));
  const time_point start = loop_.now();
  EXPECT_FAILS(receiving.wait(), errc::no_device, "removed");
  for (const auto& end : traffic.wait()) EXPECT_FAILS(end, errc::no_device, "removed");
  EXPECT_FAILS(accepting.wait(), errc::no_device, "removed");
  EXPECT_LE(seconds(loop_.now() - start), seconds(1s + slack));

  // A device that is going may not get a last word out, so to the peer this can be a cut link.
  ASSERT_TRUE(run_until([&] { return far.process.line("idle") && far.process.line("busy"); }));
  EXPECT_LE(seconds(loop_.now() - start), seconds(3s + 2 * slack));
  EXPECT_FAILS(far.process.outcome("idle").value(), errc::peer_lost, "the peer");
  EXPECT_FAILS(far.process.outcome("busy").value(), errc::peer_lost, "the peer");

  // The failed connections, the listeners and the message all still exist.
  ASSERT_TRUE(run_until([&] { return deleting.line("status").has_value(); }, 15s))
      << "the program still holds the device";
  finish(deleting);
  EXPECT_TRUE(is_pattern(kept.text(), 2000));
  EXPECT_OK(exchange_all_sizes(bystander));
  EXPECT_FAILS(finish(connect(loop_, url)), errc::no_device, "no RDMA device");
  EXPECT_FAILS(listen(loop_, own_url), errc::no_device, "no RDMA device");

  shell(guest::main, "rdma link add " + doomed.device + " type " + doomed.driver + " netdev " +
                         doomed.link + " && chmod 666 /dev/infiniband/*");
  connection again = open(url);
  EXPECT_EQ(again.transport().device, doomed.device);
  EXPECT_OK(exchange_all_sizes(again));
  source = listen(loop_, own_url).value();
  const std::string wildcard_port = wildcard.address().substr(wildcard.address().rfind(':'));
  for (const auto& [serving, address] :
       {std::pair(&source, own_url), {&wildcard, "rdma://" + doomed.address + wildcard_port}}) {
    connection client = open(address);
    connection accepted = finish(serving->accept()).value();
    pending echoing(loop_, echo(accepted));
    EXPECT_OK(exchange_all_sizes(client));
    EXPECT_OK(finish(client.close()));
    EXPECT_EQ(echoing.wait(), errc::end_of_stream);
  }
}

}  // namespace
}  // namespace rdmio::test
