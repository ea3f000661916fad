// Anything may be moved or destroyed with work pending, also from a callback.

#include "conformance/fixture.hpp"

namespace rdmio::test {
namespace {

CONFORMANCE_SUITE(lifetimes);

TEST_P(lifetimes, empty_handles_fail_with_closed) {
  std::string room(1, '.');
  EXPECT_FALSE(client_.is_open());
  EXPECT_FAILS(run(client_.send("x")), errc::closed);
  EXPECT_FAILS(client_.try_send("x"), errc::closed);
  EXPECT_FAILS(run(client_.receive()), errc::closed);
  EXPECT_FAILS(run(stream().read_some(room_in(room))), errc::closed);
  for (const auto control : {&connection::writable, &connection::flush, &connection::shutdown,
                             &connection::close, &connection::closed}) {
    EXPECT_FAILS(run((client_.*control)()), errc::closed);
  }
  client_.abort();
  EXPECT_EQ(client_.queued_bytes() + client_.stats().messages_sent + client_.greeting().size(), 0U);
  EXPECT_EQ(client_.local_address() + client_.peer_address() + client_.transport().device, "");
  listener_.close();
  EXPECT_FAILS(run(listener_.accept()), errc::closed);
  EXPECT_EQ(listener_.address(), "");
  EXPECT_FAILS(listen(*loop_, listener_.share()), errc::closed);
}

TEST_P(lifetimes, pending_operations_follow_a_moved_handle) {
  open(narrow());
  auto blocked = overfill(client_);
  auto receiving = start(client_.receive());
  auto accepting = start(listener_.accept());
  const connection moved = std::move(client_);
  const listener moved_listener = std::move(listener_);
  start(server_.send("hello"));
  EXPECT_EQ(receiving.wait().value().text(), "hello");
  EXPECT_OK(run(receive_series(server_, overfill_sizes())));
  EXPECT_OK(blocked.wait());
  client_ = run(connect(*loop_, moved_listener.address())).value();
  EXPECT_OK(accepting.wait());
}

TEST_P(lifetimes, assigning_over_a_connection_aborts_it_at_once) {
  open(narrow());
  auto blocked = overfill(client_);
  auto receiving = start(client_.receive());
  auto other = dial_and_accept();
  client_ = std::move(other.client);
  EXPECT_FAILS(blocked.wait(), errc::closed);
  EXPECT_FAILS(receiving.wait(), errc::closed);
  EXPECT_FAILS(drain(server_), errc::peer_lost);
  EXPECT_TRUE(works(client_, other.server));
}

TEST_P(lifetimes, a_callback_may_destroy_its_connection_with_more_completions_due) {
  open(narrow());
  int completions = 0;
  auto blocked = overfill(server_);
  for (int count = 0; count < 10; ++count) {
    server_.receive().then([&](const result<message>& got) {
      ++completions;
      server_ = connection();
      EXPECT_TRUE(got ? got->text() == "hello" : got.error() == errc::closed);
    });
  }
  for (int count = 0; count < 5; ++count) start(client_.send("hello"));
  EXPECT_FAILS(blocked.wait(), errc::closed);
  EXPECT_FAILS(run(client_.closed()), errc::peer_lost);
  EXPECT_EQ(completions, 10);
}

TEST_P(lifetimes, callbacks_of_every_operation_may_destroy_everything) {
  const auto destroy = [&](const auto&) {
    client_ = connection();
    server_ = connection();
    listener_ = listener();
  };
  const std::function<void()> triggers[] = {[&] { client_.send("small").then(destroy); },
                                            [&] { client_.flush().then(destroy); },
                                            [&] { client_.close().then(destroy); },
                                            [&] {
                                              start(server_.receive());
                                              client_.send(pattern(50'000)).then(destroy);
                                            },
                                            [&] {
                                              client_.closed().then(destroy);
                                              server_.abort();
                                            },
                                            [&] {
                                              listener_.accept().then(destroy);
                                              start(connect(*loop_, listener_.address()));
                                            }};
  for (const auto& trigger : triggers) {
    open(narrow());
    overfill(server_);
    trigger();
    EXPECT_FAILS(start(listener_.accept()).wait(), errc::closed);
    // Returns only once every callback has been called.
    loop_->run();
  }
}

TEST_P(lifetimes, a_callback_never_runs_inside_a_call) {
  open();
  start(client_.send("waiting"));
  ASSERT_OK(run(client_.flush()));
  int calls = 0;
  const auto count = [&](const auto&) { ++calls; };
  loop_->handle().post([&] {
    server_.receive().then(count);
    server_.send("at once").then(count);
    server_.writable().then(count);
    server_.receive().then(count);
    server_ = connection();
    EXPECT_EQ(calls, 0);
  });
  loop_->run();
  EXPECT_EQ(calls, 4);
}

TEST_P(lifetimes, messages_and_handles_outlive_their_loop) {
  open({.receive_window = 64 * kib});
  const series sizes{0, 10, 3000, 60 * kib, 300 * kib};
  std::vector<message> held;
  start(send_series(client_, sizes));
  while (held.size() < sizes.size()) held.push_back(run(server_.receive()).value());
  start(client_.send("unread"));
  ASSERT_OK(run(client_.flush()));
  const std::string peer = client_.peer_address();
  const listener_share share = listener_.share();

  loop_ = environment_->make_loop({});
  EXPECT_FALSE(client_.is_open() || server_.is_open());
  EXPECT_FAILS(client_.try_send("late"), errc::closed);
  EXPECT_FAILS(run(client_.send("late")), errc::closed);
  EXPECT_FAILS(drain(server_), errc::closed);
  EXPECT_FAILS(run(listener_.accept()), errc::closed);
  EXPECT_FAILS(listen(*loop_, share), errc::closed);
  EXPECT_EQ(client_.peer_address(), peer);

  // New traffic would overwrite buffers that had been given back too soon.
  open();
  EXPECT_TRUE(transfers(client_, server_, mixed_sizes(50, 60 * kib)));
  loop_.reset();
  for (std::size_t number = 0; number < sizes.size(); ++number) {
    EXPECT_TRUE(is_pattern(held[number].text(), sizes[number], number)) << number;
  }
}

TEST_P(lifetimes, a_loop_may_be_destroyed_in_the_middle_of_everything) {
  open(narrow());
  const auto held = std::make_shared<int>(0);
  const auto exchange = [held](connection& end, std::size_t size) -> task<> {
    std::string bytes = pattern(size);
    std::string room(size, '.');
    (void)co_await when_all(end.send(bytes), end.receive_into(room_in(room)), end.flush());
    ++*held;
  };
  loop_->spawn([owned = dial().value(), held]() mutable { return owned.receive(); });
  loop_->spawn(exchange(client_, bulk_size()));
  loop_->spawn(exchange(server_, bulk_size()));
  client_.closed().then([held](const result<>&) { ++*held; });
  ASSERT_TRUE(eventually(
      [&] { return client_.queued_bytes() > 0 && client_.queued_bytes() < bulk_size(); }));
  connect(*loop_, listener_.address()).then([held](const result<connection>&) { ++*held; });
  loop_->poll();
  loop_.reset();
  EXPECT_EQ(*held, 0);
  EXPECT_EQ(held.use_count(), 2);
}

TEST_P(lifetimes, a_spawned_send_starts_at_once_and_so_may_outlive_its_connection) {
  open();
  loop_->spawn(client_.send("last words"));
  EXPECT_EQ(client_.stats().messages_sent, 1U);
  loop_->spawn(client_.receive());
  client_ = {};
  EXPECT_FAILS(drain(server_), errc::peer_lost);
}

}  // namespace
}  // namespace rdmio::test
