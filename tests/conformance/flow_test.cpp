// Memory is bounded: a slow reader slows its own sender and nobody else.

#include <algorithm>

#include "conformance/fixture.hpp"
#include "support/usage.hpp"

namespace rdmio::test {
namespace {

CONFORMANCE_SUITE(flow);

task<result<>> receive_with_a_break(loop& owner, connection& from, series sizes,
                                    oneshot<>& resume) {
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    if (number == sizes.size() / 4) {
      owner.stop();
      (void)co_await resume.wait();
    }
    const auto got = co_await from.receive();
    if (!got) co_return std::unexpected(got.error());
    if (!is_pattern(got->text(), sizes[number], number)) co_return std::unexpected(errc::protocol);
  }
  co_return result<>();
}

TEST_P(flow, both_ends_flood_with_four_credits_while_a_reader_stops_for_five_seconds) {
  connection_options options = narrow(16 * kib);
  options.peer_timeout = 2s;
  open(options);
  const series sizes = mixed_sizes(scaled(20'000, 1500), 20 * kib);
  oneshot<> resume;
  auto upstream = start(send_series(client_, sizes));
  auto downstream = start(send_series(server_, sizes));
  auto steady = start(receive_series(client_, sizes));
  auto stopping = start(receive_with_a_break(*loop_, server_, sizes, resume));
  loop_->run();

  // The other direction does not notice.
  ASSERT_OK(steady.wait());
  ASSERT_OK(downstream.wait());
  idle();
  const std::size_t footprint = memory_footprint();
  idle(5s);
  EXPECT_LT(memory_footprint(), footprint + 256 * kib);
  EXPECT_FALSE(upstream.done());
  EXPECT_LE(client_.stats().messages_sent, sizes.size() / 4 + options.receive_window / 64 + 1);
  EXPECT_GT(client_.stats().window_stalls, 0U);

  resume.sender().set();
  EXPECT_OK(stopping.wait());
  EXPECT_OK(upstream.wait());
  idle();
}

TEST_P(flow, both_ends_flood_with_default_options) {
  open();
  const series sizes = mixed_sizes(scaled(10'000, 600), 100 * kib);
  auto sending = start(send_series(server_, sizes));
  auto receiving = start(receive_series(client_, sizes));
  EXPECT_TRUE(transfers(client_, server_, sizes));
  EXPECT_OK(receiving.wait());
  EXPECT_OK(sending.wait());
}

TEST_P(flow, ends_with_unlike_options_understand_each_other) {
  serve({.connection = narrow(kib)});
  auto [client, server] = dial_and_accept({.connection = {.receive_window = 64 * mib,
                                                          .queue_depth = 256,
                                                          .packet_size = 100'000,
                                                          .ring_size = 3 * mib}});
  const series sizes = mixed_sizes(100, 50 * kib);
  EXPECT_TRUE(transfers(client, server, sizes));
  EXPECT_TRUE(transfers(server, client, sizes));
}

TEST_P(flow, the_window_counts_bytes_and_at_least_64_for_a_message) {
  for (const auto& [size, fitting] : {std::pair{0U, 64U}, {1000U, 5U}, {4096U, 1U}}) {
    open({.receive_window = 4 * kib});
    const series sizes(100, size);
    auto sending = start(send_series(client_, sizes));
    const std::uint64_t expected = fitting;
    ASSERT_TRUE(eventually([&] { return server_.stats().messages_received >= expected; }));
    idle();
    EXPECT_EQ(server_.stats().messages_received, expected) << size;
    EXPECT_FALSE(sending.done());
    EXPECT_OK(run(receive_series(server_, sizes)));
    EXPECT_OK(sending.wait());
  }
}

TEST_P(flow, a_message_past_the_window_moves_only_once_a_receive_is_pending) {
  open({.receive_window = 16 * kib});
  auto sending = start(client_.send(pattern(16 * kib + 1)));
  idle();
  EXPECT_FALSE(sending.done());
  EXPECT_EQ(client_.queued_bytes(), 16 * kib + 1);
  EXPECT_EQ(server_.stats().bytes_received, 0U);
  EXPECT_TRUE(is_pattern(next_text(server_), 16 * kib + 1));
  EXPECT_OK(sending.wait());
  EXPECT_EQ(client_.queued_bytes(), 0U);
}

TEST_P(flow, a_full_transport_is_counted_apart_from_a_full_window) {
  open(narrow(32 * mib));
  // The loop stands still meanwhile, or the receiver might keep up.
  const std::string content = pattern(8 * kib);
  const std::size_t count = bulk_size() / 4 * 3 / content.size();
  for (std::size_t left = count; left > 0; --left) start(client_.send(content));
  ASSERT_TRUE(eventually([&] { return server_.stats().messages_received == count; }));
  EXPECT_GT(client_.stats().credit_stalls, 0U);
  EXPECT_EQ(client_.stats().window_stalls, 0U);
}

TEST_P(flow, try_send_refuses_a_full_window_until_writable) {
  open(narrow());
  const series sizes(4, kib);
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    ASSERT_OK(run(client_.writable()));
    ASSERT_OK(client_.try_send(pattern(kib, number)));
  }
  auto room = start(client_.writable());
  idle();
  EXPECT_FALSE(room.done());
  EXPECT_FAILS(client_.try_send("refused"), errc::would_block);

  EXPECT_OK(run(receive_series(server_, sizes)));
  EXPECT_OK(room.wait());
  EXPECT_OK(client_.try_send("taken"));
  EXPECT_EQ(next_text(server_), "taken");
}

TEST_P(flow, try_send_does_not_overtake_a_waiting_send) {
  open(narrow());
  start(client_.send(pattern(10'000)));
  EXPECT_FAILS(client_.try_send("refused"), errc::would_block);
  auto room = start(client_.writable());
  idle();
  EXPECT_FALSE(room.done());
  EXPECT_TRUE(is_pattern(next_text(server_), 10'000));
  EXPECT_OK(room.wait());
}

TEST_P(flow, queued_bytes_are_those_that_wait) {
  open(narrow());
  overfill(client_);
  ASSERT_TRUE(eventually([&] { return server_.stats().bytes_received == 4 * kib; }));
  EXPECT_EQ(client_.queued_bytes(), 12 * kib);
  EXPECT_OK(run(receive_series(server_, overfill_sizes())));
  EXPECT_EQ(client_.queued_bytes(), 0U);
}

TEST_P(flow, stalled_readers_hold_up_no_other_connection) {
  loop_ = environment_->make_loop({.reassembly_budget = 64 * kib});
  open(narrow());
  auto announced = dial_and_accept({.connection = narrow()});
  auto lively = dial_and_accept({.connection = narrow()});
  auto blocked = overfill(client_);
  auto waiting = start(announced.client.send(pattern(mib)));
  EXPECT_TRUE(transfers(lively.client, lively.server, mixed_sizes(100, 50 * kib)));
  EXPECT_FALSE(blocked.done() || waiting.done());
}

TEST_P(flow, messages_past_the_reassembly_budget_take_turns) {
  loop_ = environment_->make_loop({.reassembly_budget = 64 * kib});
  serve({.connection = {.receive_window = 4 * kib}});
  const series sizes{50 * kib, 200 * kib, 10, 50 * kib};
  std::vector<ends> pairs(4);
  std::vector<pending<result<>>> work;
  for (ends& pair : pairs) pair = dial_and_accept();
  for (ends& pair : pairs) {
    work.push_back(start(send_series(pair.client, sizes)));
    work.push_back(start(receive_series(pair.server, sizes)));
  }
  for (auto& part : work) EXPECT_OK(part.wait());
}

TEST_P(flow, a_connection_that_dies_gives_its_reassembly_budget_back) {
  loop_ = environment_->make_loop({.reassembly_budget = 64 * kib});
  open(narrow());
  auto other = dial_and_accept();
  start(client_.send(pattern(bulk_size())));
  auto doomed = start(server_.receive());
  ASSERT_TRUE(eventually([&] { return client_.queued_bytes() < bulk_size(); }));
  start(other.client.send(pattern(100 * kib)));
  auto behind = start(other.server.receive());
  client_.abort();
  EXPECT_FAILS(doomed.wait(), errc::peer_lost);
  EXPECT_TRUE(is_pattern(behind.wait().value().text(), 100 * kib));
}

TEST_P(flow, held_messages_stay_intact_and_starve_nobody) {
  open({.receive_window = 64 * kib, .queue_depth = 4});
  const series sizes = mixed_sizes(scaled(20'000, 1500), 20 * kib);
  auto sending = start(send_series(client_, sizes));
  std::vector<message> held;
  while (held.size() < sizes.size()) held.push_back(run(server_.receive()).value());
  EXPECT_OK(sending.wait());

  auto other = dial_and_accept();
  EXPECT_TRUE(works(other.client, other.server));
  EXPECT_TRUE(works(client_, server_));
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    ASSERT_TRUE(is_pattern(held[number].text(), sizes[number], number)) << number;
  }
}

TEST_P(flow, many_connections_on_one_loop_all_make_progress) {
  serve();
  const series sizes = mixed_sizes(20, 10 * kib);
  std::vector<ends> pairs(scaled(64, 12));
  for (ends& pair : pairs) pair = dial_and_accept();
  // By now the loop has stopped looking at most of them.
  idle();
  std::vector<pending<result<>>> work;
  for (ends& pair : pairs) {
    work.push_back(start(send_series(pair.server, sizes)));
    work.push_back(start(receive_series(pair.client, sizes)));
  }
  for (auto& part : work) EXPECT_OK(part.wait());
}

TEST_P(flow, an_idle_connection_outlasts_its_peer_timeout) {
  const duration limit = scaled(200ms, 700ms);
  open({.peer_timeout = limit});
  EXPECT_FAILS(run(server_.receive().timeout(2 * limit)), errc::timed_out, "timed out");
  EXPECT_TRUE(works(client_, server_));
}

}  // namespace
}  // namespace rdmio::test
