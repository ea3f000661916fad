// Nothing hangs on a dead peer, and a paused one is not dead.

#include "conformance/fixture.hpp"
#include "support/child_process.hpp"

namespace rdmio::test {
namespace {

class processes : public conformance_case {
 protected:
  /// Returns the address that the peer listens on.
  std::string start_server(const std::string& query) {
    const char* const sharing = environment_->is_sharing() ? "&shared_receives=on" : "";
    peer_.emplace(std::vector<std::string>{RDMIO_PEER, "listen",
                                           secured(environment_->listen_url() + query + sharing)});
    return peer_->read_line();
  }

  /// Kills the peer at the other end of `doomed`, which has a window of 4 KiB and does not read.
  void expect_prompt_failures(connection& doomed) {
    start(doomed.send("arrives"));
    ASSERT_OK(run(doomed.flush()));
    std::string room(10, '.');
    auto receiving = start(doomed.receive());
    auto filling = start(doomed.receive_into(room_in(room)));
    pending<result<>> waits[] = {start(doomed.send(pattern(50'000))), overfill(doomed),
                                 start(doomed.writable()), start(doomed.flush()),
                                 start(doomed.closed())};
    idle();
    peer_->kill();
    const time_point died = loop_->now();
    EXPECT_FAILS(receiving.wait(), errc::peer_lost);
    EXPECT_FAILS(filling.wait(), errc::peer_lost);
    for (auto& wait : waits) EXPECT_FAILS(wait.wait(), errc::peer_lost);
    EXPECT_LT(loop_->now() - died, 1s);
    EXPECT_FALSE(doomed.is_open());
  }

  std::optional<child_process> peer_;
};

INSTANTIATE_TEST_SUITE_P(, processes, testing::ValuesIn(subjects()), subject_name);

TEST_P(processes, a_killed_server_fails_every_operation_within_a_second) {
  const std::string url = start_server("?receive_window=4k");
  client_ = run(connect(*loop_, url, {.greeting = "deaf"})).value();

  auto busy = run(connect(*loop_, url)).value();
  const series sizes(1'000'000, 1000);
  auto sending = start(send_series(busy, sizes));
  auto receiving = start(receive_series(busy, sizes));
  ASSERT_TRUE(eventually([&] { return busy.stats().messages_received > 20; }));

  expect_prompt_failures(client_);
  EXPECT_FAILS(sending.wait(), errc::peer_lost);
  EXPECT_FAILS(receiving.wait(), errc::peer_lost);
  EXPECT_FAILS(run(connect(*loop_, url)), errc::refused);
}

TEST_P(processes, a_killed_client_fails_every_operation_and_the_server_serves_on) {
  serve({.greeting = "deaf"});
  auto bystander = dial_and_accept();
  peer_.emplace(std::vector<std::string>{RDMIO_PEER, "connect",
                                         secured(listener_.address() + "?receive_window=4k")});
  server_ = run(listener_.accept()).value();
  expect_prompt_failures(server_);

  EXPECT_TRUE(works(bystander.client, bystander.server));
  auto newcomer = dial_and_accept();
  EXPECT_TRUE(works(newcomer.client, newcomer.server));
}

TEST_P(processes, a_peer_paused_for_longer_than_peer_timeout_loses_nothing) {
  const auto limit = scaled(400ms, 1000ms);
  // The window is no limit here, so that the transport itself fills up.
  const std::string query =
      "?receive_window=64M&queue_depth=8&peer_timeout=" + std::to_string(limit.count()) + "ms";
  const std::string url = start_server(query);
  client_ = run(connect(*loop_, url + query)).value();
  auto silent = run(connect(*loop_, url + query)).value();
  const series sizes(scaled(1000, 60), 30'000);
  auto sending = start(send_series(client_, sizes));
  auto receiving = start(receive_series(client_, sizes));

  peer_->pause();
  const time_point paused = loop_->now();
  const auto late = run(connect(*loop_, url, {.timeout = limit}));
  EXPECT_FAILS(late, errc::timed_out, limit == 1s ? "1 s" : "400 ms");
  idle(limit * 3 / 2);
  EXPECT_LT(loop_->now() - paused, 8s) << "giving up the connect has blocked the loop";
  EXPECT_FALSE(sending.done());
  EXPECT_TRUE(client_.is_open() && silent.is_open());

  peer_->resume();
  EXPECT_OK(receiving.wait());
  EXPECT_OK(sending.wait());
  EXPECT_TRUE(transfers(silent, silent, {0, 1, 64, 4 * kib, mib}));
  EXPECT_OK(run(client_.close()));
}

}  // namespace
}  // namespace rdmio::test
