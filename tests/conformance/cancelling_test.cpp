// Every operation completes once, and after that its buffer is the caller's alone.

#include <algorithm>
#include <random>

#include "conformance/fixture.hpp"

namespace rdmio::test {
namespace {

CONFORMANCE_SUITE(cancelling);

TEST_P(cancelling, an_operation_that_was_never_started_does_nothing) {
  open();
  std::stop_source stopped;
  stopped.request_stop();
  {
    [[maybe_unused]] const auto send = client_.send("dropped");
    [[maybe_unused]] const auto close = client_.close();
    [[maybe_unused]] const auto receive = server_.receive();
  }
  EXPECT_FAILS(run(client_.send("stopped").stop_on(stopped.get_token())), errc::cancelled);
  start(client_.send("kept"));
  ASSERT_OK(run(client_.flush()));
  EXPECT_FAILS(run(server_.receive().stop_on(stopped.get_token())), errc::cancelled);
  EXPECT_EQ(run(server_.receive().timeout(0s)).value().text(), "kept");
}

TEST_P(cancelling, a_queued_send_drops_it_alone) {
  open(narrow());
  start(client_.send(pattern(4 * kib)));
  auto first = start(client_.send("first in the queue"));
  start(client_.send("a"));
  auto middle = start(client_.send("in the middle").timeout(1ms));
  start(client_.send("b"));
  first.cancel();
  EXPECT_FAILS(first.wait(), errc::cancelled);
  EXPECT_FAILS(middle.wait(), errc::timed_out);
  auto closing = start(client_.close());
  EXPECT_TRUE(is_pattern(next_text(server_), 4 * kib));
  EXPECT_EQ(next_text(server_), "a");
  EXPECT_EQ(next_text(server_), "b");
  EXPECT_OK(closing.wait());
}

TEST_P(cancelling, an_announced_send_delivers_nothing) {
  open(narrow());
  for (const bool receive_meanwhile : {false, true}) {
    auto sending = start(client_.send(pattern(bulk_size())));
    start(client_.send("behind"));
    idle();
    sending.cancel();
    if (!receive_meanwhile) idle();
    EXPECT_TRUE(next_text(server_) == "behind");
    EXPECT_FAILS(sending.wait(), errc::cancelled);
  }
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(cancelling, a_half_sent_message_delivers_nothing) {
  const std::size_t size = bulk_size();
  std::string room(size, '.');
  // Inside the window, and announced.
  for (const std::size_t window : {size, 4 * kib}) {
    open(narrow(window));
    for (const bool into_a_span : {false, true}) {
      auto bytes = std::make_unique<std::string>(pattern(size));
      std::optional<pending<result<std::size_t>>> filling;
      std::optional<pending<result<message>>> receiving;
      if (into_a_span) {
        filling = start(server_.receive_into(room_in(room)));
      } else {
        receiving = start(server_.receive());
      }
      auto sending = start(client_.send(*bytes));
      ASSERT_TRUE(eventually([&] { return client_.queued_bytes() < size / 8 * 7; }));
      sending.cancel();
      ASSERT_FALSE(sending.wait());
      bytes.reset();

      EXPECT_OK(run(client_.send("next")));
      const std::string got = into_a_span ? room.substr(0, filling->wait().value())
                                          : std::string(receiving->wait().value().text());
      EXPECT_TRUE(got == "next") << got.size() << " bytes";
    }
    EXPECT_TRUE(works(client_, server_));
    EXPECT_OK(run(client_.close()));
  }
}

TEST_P(cancelling, half_sent_messages_gives_their_window_back) {
  open(narrow(bulk_size()));
  const std::string bytes = pattern(bulk_size());
  for (int round = 0; round < 3; ++round) {
    auto sending = start(client_.send(bytes));
    ASSERT_TRUE(eventually([&] { return client_.queued_bytes() < bytes.size() / 8 * 7; }));
    sending.cancel();
    EXPECT_FAILS(sending.wait(), errc::cancelled);
  }
  EXPECT_OK(run(client_.send("fits")));
  EXPECT_EQ(next_text(server_), "fits");
}

TEST_P(cancelling, a_waiting_receive_leaves_the_message_to_the_next) {
  open();
  auto first = start(server_.receive());
  auto second = start(server_.receive());
  first.cancel();
  EXPECT_FAILS(first.wait(), errc::cancelled);
  EXPECT_FAILS(run(server_.receive().timeout(1ms)), errc::timed_out);
  start(client_.send("hello"));
  EXPECT_EQ(second.wait().value().text(), "hello");
}

TEST_P(cancelling, a_half_filled_receive_loses_no_message_and_frees_its_span) {
  const std::size_t size = bulk_size();
  for (const std::size_t window : {size, 4 * kib}) {
    open(narrow(window));
    std::string room(size, '.');
    auto filling = start(server_.receive_into(room_in(room)));
    auto sending = start(client_.send(pattern(size)));
    ASSERT_TRUE(eventually([&] { return client_.queued_bytes() < size / 8 * 7; }));
    filling.cancel();
    EXPECT_FAILS(filling.wait(), errc::cancelled);
    room.assign(size, '#');

    EXPECT_FAILS(run(server_.receive().timeout(0s)), errc::timed_out);
    EXPECT_TRUE(is_pattern(run(server_.receive()).value().text(), size));
    EXPECT_OK(sending.wait());
    EXPECT_TRUE(room == std::string(size, '#'));
  }
}

TEST_P(cancelling, a_wait_for_flush_writable_or_closed_harms_nothing) {
  open(narrow());
  // Whether or not its answer comes in time, it must not be taken for the next one's.
  start(client_.flush().timeout(0s));
  overfill(client_);
  EXPECT_FAILS(run(client_.flush().timeout(30ms)), errc::timed_out);
  EXPECT_FAILS(run(client_.writable().timeout(1ms)), errc::timed_out);
  EXPECT_FAILS(run(client_.closed().timeout(1ms)), errc::timed_out);
  EXPECT_OK(run(receive_series(server_, overfill_sizes())));
  EXPECT_OK(run(client_.flush()));
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(cancelling, shutdown_only_stops_the_wait) {
  open(narrow());
  overfill(client_);
  EXPECT_FAILS(run(client_.shutdown().timeout(1ms)), errc::timed_out);
  EXPECT_OK(run(receive_series(server_, overfill_sizes())));
  EXPECT_FAILS(run(server_.receive()), errc::end_of_stream);
}

TEST_P(cancelling, close_aborts) {
  open(narrow());
  overfill(client_);
  auto closing = start(client_.close());
  closing.cancel();
  EXPECT_FAILS(closing.wait(), errc::cancelled);
  EXPECT_FALSE(client_.is_open());
  EXPECT_FAILS(drain(server_), errc::peer_lost);
}

/// Counts the operations that a stopped task gets through, though each could finish at once.
task<int> count_successes(connection& peer) {
  std::array<char, 8> room{};
  const auto sent = co_await peer.send("never");
  const auto copied = co_await peer.receive_into(room);
  const auto taken = co_await peer.receive();
  co_return int{sent.has_value()} + int{copied.has_value()} + int{taken.has_value()};
}

TEST_P(cancelling, a_task_fails_even_what_could_finish_at_once) {
  open();
  ASSERT_OK(run(server_.send("kept")));
  ASSERT_OK(run(server_.flush()));
  const auto stopped_while_waiting = [&]() -> task<int> {
    const auto late = co_await loop_->sleep(1h);
    EXPECT_OK(client_.try_send("only"));
    const auto sent = co_await client_.send("never");
    co_return int{late.has_value()} + int{sent.has_value()};
  };
  EXPECT_EQ(run(stopped_while_waiting().timeout(1ms)), 0);

  std::stop_source stop;
  stop.request_stop();
  EXPECT_EQ(run(count_successes(client_).stop_on(stop.get_token())), 0);

  task_group group(*loop_);
  int successes = -1;
  group.spawn([&]() -> task<> {
    (void)co_await loop_->yield();
    group.request_stop();
    const auto taken = co_await client_.receive();
    successes = int{taken.has_value()};
  });
  run(group.join());
  EXPECT_EQ(successes, 0);
  EXPECT_EQ(next_text(client_), "kept");
  EXPECT_EQ(next_text(server_), "only");
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(cancelling, by_destroying_a_task_withdraws_its_operations) {
  open(narrow());
  {
    task_group group(*loop_);
    group.spawn([&]() -> task<> {
      std::string bytes = pattern(bulk_size());
      std::string room(100, '.');
      (void)co_await when_all(client_.send(bytes), client_.receive_into(room_in(room)),
                              client_.flush());
    });
    group.spawn(server_.receive());
    ASSERT_TRUE(eventually(
        [&] { return client_.queued_bytes() > 0 && client_.queued_bytes() < bulk_size(); }));
  }
  EXPECT_TRUE(works(client_, server_));
}

// Deadlines that fall anywhere, at both ends at once.
TEST_P(cancelling, at_random_delivers_exactly_the_sends_that_succeeded) {
  open(narrow(16 * kib));
  const series sizes = mixed_sizes(scaled(3000, 300), 60 * kib);
  std::minstd_rand random;
  const auto a_moment = [&] {
    return duration(random() % 3 == 0 ? 0 : random() % scaled(200'000, 3'000'000));
  };
  std::vector<std::size_t> sent;
  std::vector<std::string> received;

  const auto sender = [&]() -> task<result<>> {
    for (std::size_t number = 0; number < sizes.size(); ++number) {
      const std::string bytes = pattern(sizes[number], number);
      const auto outcome = co_await client_.send(bytes).timeout(a_moment());
      if (outcome) sent.push_back(number);
      if (!outcome && outcome.error() != errc::timed_out) co_return outcome;
    }
    co_return co_await client_.shutdown();
  };
  const auto receiver = [&]() -> task<result<>> {
    const time_point deadline = loop_->now() + patience;
    for (;;) {
      std::string room(60 * kib, '.');
      const auto size = co_await server_.receive_into(room_in(room)).timeout(a_moment());
      if (size) {
        received.push_back(room.substr(0, *size));
      } else if (size.error() != errc::timed_out || loop_->now() >= deadline) {
        co_return std::unexpected(size.error());
      }
    }
  };
  const auto [sending, receiving] = run(when_all(sender(), receiver()));
  EXPECT_OK(sending);
  EXPECT_FAILS(receiving, errc::end_of_stream);
  EXPECT_LT(sent.size(), sizes.size()) << "no send was cancelled";
  ASSERT_EQ(received.size(), sent.size());
  for (std::size_t place = 0; place < sent.size(); ++place) {
    ASSERT_TRUE(is_pattern(received[place], sizes[sent[place]], sent[place])) << sent[place];
  }
}

TEST_P(cancelling, several_sends_at_once_lets_no_later_one_slip_past) {
  open(narrow());
  auto both = start(when_all(client_.send(pattern(8 * kib)), client_.send("behind it")));
  both.cancel();
  const auto [large, small] = both.wait();
  EXPECT_FAILS(large, errc::cancelled);
  EXPECT_FAILS(small, errc::cancelled);
  EXPECT_TRUE(works(client_, server_));
}

TEST_P(cancelling, close_before_its_start_aborts_too) {
  open();
  std::stop_source stop;
  stop.request_stop();
  EXPECT_FAILS(run(client_.close().stop_on(stop.get_token())), errc::cancelled);
  EXPECT_FALSE(client_.is_open());
}

}  // namespace
}  // namespace rdmio::test
