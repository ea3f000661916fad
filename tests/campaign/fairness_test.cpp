// Senders that share a pool which is too small for them all.

#include <rdmio/rdmio.hpp>

#include "campaign/rig.hpp"

namespace rdmio::campaign {
namespace {

task<> send_for_ever(connection& to) {
  const std::string bytes(60 * kib, 'x');
  for (result<> sent; sent;) sent = co_await to.send(bytes);
}

task<> receive_for_ever(connection& from) {
  for (result<message> got; got;) got = co_await from.receive();
}

task<> open_one(loop& owner, connection& made) {
  made = (co_await connect(owner, server_url)).value();
}

task<> accept_one(listener& door, connection& made) { made = (co_await door.accept()).value(); }

TEST(fairness, a_sender_that_comes_late_gets_its_share_of_an_empty_pool) {
  set_locked_limit(usual_locked_limit);
  sim::fabric fabric;
  // Room for two large packets.
  loop senders({.clock = &fabric.clock(), .worker_threads = 0, .pool_limit = 256 * kib});
  loop receivers({.clock = &fabric.clock(), .worker_threads = 0});
  const auto turn = [&](int count) {
    for (; count > 0; --count) {
      senders.poll();
      receivers.poll();
      fabric.run_for(std::chrono::microseconds(2));
    }
  };
  // So few receives that all of them can be large.
  listener door = listen(receivers, server_url, {.connection = {.queue_depth = 7}}).value();
  std::array<connection, 3> clients;
  std::array<connection, 3> servers;
  for (std::size_t i = 0; i < clients.size(); ++i) {
    senders.spawn(open_one(senders, clients[i]));
    receivers.spawn(accept_one(door, servers[i]));
    while (!clients[i].is_open() || !servers[i].is_open()) turn(1);
    senders.spawn(send_for_ever(clients[i]));
    receivers.spawn(receive_for_ever(servers[i]));
    turn(300);
  }

  std::array<std::uint64_t, 3> sent{};
  for (std::size_t i = 0; i < sent.size(); ++i) sent[i] -= clients[i].stats().bytes_sent;
  turn(1500);
  for (std::size_t i = 0; i < sent.size(); ++i) sent[i] += clients[i].stats().bytes_sent;
  EXPECT_GT(std::ranges::min(sent), std::ranges::max(sent) / 2) << testing::PrintToString(sent);
}

TEST(fairness, a_window_that_has_gone_quiet_is_given_back_for_another) {
  rig ends({}, {.receive_budget = 2 * mib}, 2);
  ASSERT_OK(ends.open({.receive_window = mib}));
  std::array<connection, 2> clients;
  std::array<connection, 2> servers;
  for (std::size_t index = 0; index < clients.size(); ++index) {
    clients[index] = ends.finish(connect(ends.scene.loop_at(0), ends.door.address())).value();
    servers[index] = ends.finish(ends.door.accept()).value();
  }
  // The first has had all of the budget from the start.
  ends.drop();

  // Only in a wide window does such a send complete without a receive.
  ASSERT_OK(ends.finish(clients[0].send(payload(mib, 1))));
  ASSERT_OK(ends.finish(servers[0].receive()));
  const duration quiet_since = ends.scene.now();
  ASSERT_OK(ends.finish(clients[1].send(payload(mib, 2))));
  EXPECT_GT(ends.scene.now() - quiet_since, 500ms);
  EXPECT_LT(ends.scene.now() - quiet_since, 4s);
  EXPECT_OK(ends.transfer(clients[0], servers[0], mib));
}

}  // namespace
}  // namespace rdmio::campaign
