// flush, shutdown, close, abort and closed.

#include "conformance/fixture.hpp"

namespace rdmio::test {
namespace {

CONFORMANCE_SUITE(ending);

TEST_P(ending, flush_means_that_the_peers_library_holds_everything) {
  open(narrow(mib));
  EXPECT_OK(run(client_.flush()));
  const series sizes = mixed_sizes(100, 10 * kib);
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    start(client_.send(pattern(sizes[number], number)));
  }
  ASSERT_OK(run(client_.flush()));
  EXPECT_EQ(server_.stats().messages_received, sizes.size());

  client_.abort();
  EXPECT_FAILS(run(server_.closed()), errc::peer_lost);
  EXPECT_OK(run(receive_series(server_, sizes)));
  EXPECT_FAILS(run(server_.receive()), errc::peer_lost);
}

TEST_P(ending, flush_covers_what_came_before_it_and_no_more) {
  open(narrow());
  start(client_.send(pattern(4 * kib)));
  auto with_a_full_window = start(client_.flush());
  start(client_.send("waits"));
  auto behind_it = start(client_.flush());
  EXPECT_OK(with_a_full_window.wait());
  idle();
  EXPECT_FALSE(behind_it.done());
  EXPECT_OK(run(server_.receive()));
  EXPECT_OK(behind_it.wait());
  EXPECT_EQ(server_.stats().messages_received, 2U);
}

TEST_P(ending, flush_is_answered_by_a_peer_whose_own_sends_wait) {
  open(narrow());
  auto blocked = overfill(server_);
  start(client_.send("hello"));
  EXPECT_OK(run(client_.flush()));
  EXPECT_FALSE(blocked.done());
}

TEST_P(ending, flush_shutdown_and_close_fail_when_a_send_was_lost) {
  open();
  server_.abort();
  // This end does not know yet, so the send itself may well succeed.
  start(client_.send("lost"));
  EXPECT_FAILS(run(client_.flush()), errc::peer_lost);
  EXPECT_FAILS(run(client_.shutdown()), errc::peer_lost);
  EXPECT_FAILS(run(client_.close()), errc::peer_lost);
}

TEST_P(ending, shutdown_ends_one_direction) {
  open();
  start(client_.send("last"));
  auto shutting = start(client_.shutdown());
  EXPECT_FAILS(run(client_.send("late")), errc::closed);
  EXPECT_FAILS(client_.try_send("late"), errc::closed);
  EXPECT_OK(shutting.wait());
  EXPECT_OK(run(client_.shutdown()));

  EXPECT_EQ(next_text(server_), "last");
  EXPECT_FAILS(run(server_.receive()), errc::end_of_stream);
  EXPECT_FAILS(run(server_.receive()), errc::end_of_stream);
  EXPECT_TRUE(client_.is_open() && server_.is_open());
  EXPECT_TRUE(transfers(server_, client_, {1, 100 * kib}));
  EXPECT_OK(run(server_.close()));
  EXPECT_FAILS(run(client_.receive()), errc::end_of_stream);
  EXPECT_OK(run(client_.close()));
}

TEST_P(ending, shutdown_waits_its_turn_and_ends_every_pending_receive) {
  open(narrow());
  overfill(client_);
  auto shutting = start(client_.shutdown());
  idle();
  EXPECT_FALSE(shutting.done());
  EXPECT_OK(run(receive_series(server_, overfill_sizes())));
  const auto [first, second] = run(when_all(server_.receive(), server_.receive()));
  EXPECT_FAILS(first, errc::end_of_stream);
  EXPECT_FAILS(second, errc::end_of_stream);
  EXPECT_OK(shutting.wait());
}

TEST_P(ending, a_thousand_messages_and_then_close_all_arrive) {
  open();
  const series sizes = mixed_sizes(1000, 4 * kib);
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    start(client_.send(pattern(sizes[number], number)));
  }
  ASSERT_OK(run(client_.close()));
  client_ = connection();
  EXPECT_OK(run(server_.closed()));
  EXPECT_OK(run(receive_series(server_, sizes)));
  EXPECT_FAILS(run(server_.receive()), errc::end_of_stream);
}

TEST_P(ending, close_waits_for_a_slow_reader) {
  connection_options options = narrow();
  options.close_timeout = 1h;
  open(options);
  overfill(server_);
  start(server_.send(pattern(50'000)));
  auto closing = start(server_.close());
  idle();
  EXPECT_FALSE(closing.done());
  EXPECT_OK(run(receive_series(client_, overfill_sizes())));
  EXPECT_TRUE(is_pattern(next_text(client_), 50'000));
  EXPECT_FAILS(run(client_.receive()), errc::end_of_stream);
  EXPECT_OK(closing.wait());
}

TEST_P(ending, two_ends_that_close_with_full_windows_both_finish) {
  for (const bool announced : {false, true}) {
    open(narrow());
    for (connection* end : {&client_, &server_}) {
      if (announced) start(end->send(pattern(50'000)));
      overfill(*end);
    }
    idle();
    const auto [client_closed, server_closed] = run(when_all(client_.close(), server_.close()));
    EXPECT_OK(client_closed);
    EXPECT_OK(server_closed);
    EXPECT_FALSE(client_.is_open() || server_.is_open());
  }
}

TEST_P(ending, close_is_seen_as_good_order_at_both_ends) {
  open();
  auto own_receive = start(client_.receive());
  auto own_end = start(client_.closed());
  auto peers_end = start(server_.closed());
  const auto [first, second] = run(when_all(client_.close(), client_.close()));
  EXPECT_OK(first);
  EXPECT_OK(second);
  EXPECT_FAILS(own_receive.wait(), errc::closed);
  EXPECT_OK(own_end.wait());
  EXPECT_OK(peers_end.wait());
  EXPECT_FALSE(client_.is_open() || server_.is_open());
  EXPECT_FAILS(run(client_.send("late")), errc::closed);
  EXPECT_FAILS(run(server_.send("late")), errc::peer_closed);
  EXPECT_OK(run(client_.close()));
}

TEST_P(ending, close_discards_unread_input_and_frees_a_blocked_sender) {
  open(narrow());
  auto sending = start(send_series(server_, series(100'000, 100)));
  ASSERT_TRUE(eventually([&] { return server_.stats().window_stalls > 0; }));
  EXPECT_OK(run(client_.close()));
  EXPECT_FAILS(run(client_.receive()), errc::closed);
  EXPECT_FAILS(sending.wait(), errc::peer_closed);
}

TEST_P(ending, close_aborts_after_its_timeout) {
  connection_options options = narrow();
  options.close_timeout = 100ms;
  open(options);
  auto blocked = overfill(client_);
  const time_point began = loop_->now();
  EXPECT_FAILS(run(client_.close()), errc::timed_out, "close_timeout");
  EXPECT_GE(loop_->now() - began, 100ms);
  EXPECT_FALSE(blocked.wait());
  EXPECT_FALSE(client_.is_open());
  EXPECT_FAILS(drain(server_), errc::peer_lost);
}

TEST_P(ending, abort_fails_everything_at_both_ends) {
  open(narrow());
  const auto start_waiting = [&](connection& end) {
    return std::vector{overfill(end), start(end.send(pattern(50'000))), start(end.flush()),
                       start(end.closed())};
  };
  auto own = start_waiting(client_);
  auto peers = start_waiting(server_);
  own.push_back(start(client_.writable()));
  peers.push_back(start(server_.shutdown()));
  idle();
  client_.abort();
  client_.abort();
  EXPECT_FALSE(client_.is_open());
  EXPECT_FALSE(own.front().done()) << "a callback ran inside abort()";
  for (auto& wait : own) EXPECT_FAILS(wait.wait(), errc::closed);
  for (auto& wait : peers) EXPECT_FAILS(wait.wait(), errc::peer_lost);
  EXPECT_FALSE(server_.is_open());
  EXPECT_EQ(client_.queued_bytes() + server_.queued_bytes(), 0U);
  EXPECT_FAILS(server_.try_send("late"), errc::peer_lost);
  EXPECT_FAILS(drain(server_), errc::peer_lost);
}

TEST_P(ending, abort_by_either_end_fails_pending_receives) {
  for (const bool by_client : {true, false}) {
    open();
    auto own = start((by_client ? client_ : server_).receive());
    auto peers = start((by_client ? server_ : client_).receive());
    (by_client ? client_ : server_).abort();
    EXPECT_FAILS(own.wait(), errc::closed);
    EXPECT_FAILS(peers.wait(), errc::peer_lost);
  }
}

TEST_P(ending, a_message_cut_short_by_abort_is_never_delivered) {
  open(narrow(64 * mib));
  auto bytes = std::make_unique<std::string>(pattern(bulk_size()));
  auto sending = start(client_.send(*bytes));
  ASSERT_TRUE(eventually([&] { return client_.queued_bytes() < bulk_size() / 8 * 7; }));
  client_.abort();
  EXPECT_FAILS(sending.wait(), errc::closed);
  bytes.reset();
  EXPECT_FAILS(run(server_.receive()), errc::peer_lost);
}

}  // namespace
}  // namespace rdmio::test
