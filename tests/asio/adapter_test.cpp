// The adapter's own rules, on standalone Asio.

#include <asio/bind_cancellation_slot.hpp>
#include <asio/bind_executor.hpp>
#include <asio/read.hpp>
#include <asio/write.hpp>

#include <thread>

#include "asio/asio_case.hpp"
#include "support/certificates.hpp"

namespace rdmio::test {
namespace {

static_assert(std::same_as<net::io_context, ::asio::io_context>);
const error_code aborted = net::error::operation_aborted;

using adapter = asio_case;
INSTANTIATE_ON_ASIO_ENDPOINTS(adapter);

TEST_P(adapter, carries_bytes_then_the_end_of_the_stream) {
  open("?max_message_size=50000");
  const std::string head = pattern(10), body = pattern(300'000, 1);
  std::string got(400'000, 0);
  completion written, shut, read;
  written.then = [&] { client_.async_shutdown(shut.take()); };
  const std::array parts{net::buffer(head), net::buffer(head, 0), net::buffer(body)};
  net::async_write(client_, parts, written.take());
  net::async_read(server_, net::buffer(got), read.take());
  run();
  EXPECT_TRUE(written.succeeded() && shut.succeeded());
  EXPECT_EQ(read.code, error_code(net::error::eof));
  EXPECT_TRUE(got.substr(0, read.size) == head + body);
}

TEST_P(adapter, keeps_a_copy_of_the_credentials_to_connect_with) {
  std::string key = random_key();
  listener_ = listen(*loop_, GetParam().url, {.connection = {.psk = key}}).value();
  completion connected;
  client_.async_connect(listener_->address(), {.connection = {.psk = key}}, connected.take());
  std::ranges::fill(key, '?');
  run_until(connected);
  EXPECT_TRUE(connected.succeeded() && client_.underlying().transport().encrypted);
}

TEST_P(adapter, never_completes_inside_the_call_and_empty_reads_do_not_queue) {
  open();
  char byte = 0;
  completion written, read, empty;
  client_.async_write_some(net::buffer("x", 1), written.take());
  client_.async_read_some(net::buffer(&byte, 1), read.take());
  client_.async_read_some(net::buffer(&byte, 0), empty.take());
  EXPECT_FALSE(written.code || empty.code);
  run_until(empty);
  EXPECT_TRUE(empty.succeeded() && !read.code);
  client_.cancel();
  run();
  EXPECT_EQ(read.code, aborted);
}

TEST_P(adapter, an_idle_loop_sleeps_and_a_pending_read_is_work) {
  open();
  char byte = 0;
  completion read;
  server_.async_read_some(net::buffer(&byte, 1), read.take());
  context_.restart();
  EXPECT_LT(context_.run_for(200ms), 50);
  EXPECT_FALSE(context_.stopped());
  server_.close();
  run();
  EXPECT_EQ(read.code, aborted);
}

TEST_P(adapter, cancelled_reads_and_writes_lose_and_send_nothing) {
  open("?receive_window=1k");
  const std::string large = pattern(60'000);
  std::string got(100, 0);
  net::cancellation_signal stop_read, stop_write;
  completion read, written;
  client_.async_read_some(net::buffer(got), bind_cancellation_slot(stop_read.slot(), read.take()));
  client_.async_write_some(net::buffer(large),
                           bind_cancellation_slot(stop_write.slot(), written.take()));
  context_.restart();
  context_.run_for(20ms);
  stop_read.emit(net::cancellation_type::terminal);
  stop_write.emit(net::cancellation_type::total);
  run();
  EXPECT_EQ(read.code, aborted);
  EXPECT_EQ(written.code, aborted);
  EXPECT_EQ(written.size, 0);

  client_.async_write_some(net::buffer("next", 4), written.take());
  server_.async_read_some(net::buffer(got), read.take());
  stop_read.emit(net::cancellation_type::terminal);  // Its operation is long gone.
  run();
  EXPECT_EQ(got.substr(0, read.size), "next");
}

TEST_P(adapter, a_handler_runs_on_its_own_executor_which_has_work_until_then) {
  open();
  net::io_context other;
  char byte = 0;
  completion read, written;
  server_.async_read_some(net::buffer(&byte, 1), bind_executor(other, read.take()));
  other.poll();
  EXPECT_FALSE(other.stopped());
  client_.async_write_some(net::buffer("x", 1), written.take());
  run();
  EXPECT_FALSE(read.code);
  other.run();
  EXPECT_TRUE(read.succeeded());
}

TEST_P(adapter, a_destroyed_stream_still_delivers_what_was_written) {
  open();
  const std::string sent = pattern(1'000'000);
  std::string got(sent.size() + 1, 0);
  completion written, read;
  written.then = [&] { const asio_stream dropped(std::move(client_)); };
  net::async_write(client_,
                   std::array{net::buffer(sent), net::buffer(sent, 0), net::buffer(sent, 0)},
                   written.take());
  // The server has nothing pending, and its side must still take the bytes and confirm them.
  run();
  net::async_read(server_, net::buffer(got), read.take());
  run();
  EXPECT_EQ(read.code, error_code(net::error::eof));
  EXPECT_TRUE(got.substr(0, read.size) == sent);

  server_.async_write_some(net::buffer("x", 1), written.take());
  written.then = {};
  run();
  EXPECT_EQ(written.code, error_code(net::error::broken_pipe));
}

TEST_P(adapter, a_lost_peer_is_a_reset_and_not_an_end) {
  listener_ = listen(*loop_, GetParam().url).value();
  completion read;
  char byte = 0;
  listener_->async_accept([&](error_code /*failure*/, asio_stream accepted) {
    server_ = std::move(accepted);
    server_.async_read_some(net::buffer(&byte, 1), read.take());
  });
  connection plain;
  loop_->async_run(connect(loop_->underlying(), listener_->address()),
                   [&](result<connection> made) { plain = std::move(made).value(); });
  context_.restart();
  while (!plain.is_open() || !server_.is_open()) ASSERT_EQ(context_.run_one_for(60s), 1);
  plain.abort();
  run();
  EXPECT_EQ(read.code, error_code(net::error::connection_reset));
}

TEST_P(adapter, failed_connects_keep_their_reason) {
  listener_ = listen(*loop_, GetParam().url, {.filter = [](const connect_request& asking) {
                return verdict::reject("not " + std::string(asking.greeting));
              }}).value();
  const std::string address = listener_->address();
  completion connected;
  client_.async_connect(address, {.greeting = "you"s}, connected.take());
  run();
  EXPECT_EQ(connected.code, make_error_code(errc::rejected));
  EXPECT_EQ(client_.last_error().value().reply(), "not you");

  listener_.reset();
  client_.async_connect(address, connected.take());
  run();
  EXPECT_EQ(connected.code, error_code(net::error::connection_refused));

  client_.async_connect(address, {.retry = true}, connected.take());
  client_.close();
  run();
  EXPECT_EQ(connected.code, aborted);
}

TEST_P(adapter, destroying_the_loop_aborts_what_is_pending_and_what_follows) {
  open();
  char byte = 0;
  completion read, accepted, late;
  {
    net::cancellation_signal gone_first;
    client_.async_read_some(net::buffer(&byte, 1),
                            bind_cancellation_slot(gone_first.slot(), read.take()));
  }
  listener_->async_accept(
      [&](error_code failure, asio_stream /*none*/) { accepted.code = failure; });
  loop_.reset();
  client_.async_connect(GetParam().url, late.take());
  run();
  EXPECT_EQ(read.code, aborted);
  EXPECT_EQ(accepted.code, aborted);
  EXPECT_EQ(late.code, aborted);
}

task<result<int>> throw_later(loop& owner) {
  const auto slept = co_await owner.sleep(1ms);
  if (slept) throw std::range_error("thrown");
  co_return 0;
}

TEST_P(adapter, what_a_task_throws_leaves_run_and_the_loop_goes_on) {
  result<int> outcome = 1;
  loop_->async_run(throw_later(loop_->underlying()),
                   [&](result<int> got) { outcome = std::move(got); });
  EXPECT_THROW(context_.run(), std::range_error);
  open();
  EXPECT_FAILS(outcome, errc::cancelled);
}

TEST_P(adapter, runs_on_a_strand_of_several_threads) {
  const auto strand = net::make_strand(context_);
  asio_loop shared(strand);
  auto listener = listen(shared, GetParam().url).value();
  asio_stream client(shared), server(shared);
  int rounds = 0;
  char byte = 0;
  completion connected, written, read;
  connected.then = [&] { client.async_write_some(net::buffer("x", 1), written.take()); };
  written.then = [&] {
    if (rounds++ < 200) connected.then();
  };
  std::string got(201, 0);
  listener.async_accept([&](error_code /*failure*/, asio_stream accepted) {
    server = std::move(accepted);
    net::async_read(server, net::buffer(got), read.take());
  });
  read.then = [&] { byte = strand.running_in_this_thread() ? got.back() : '?'; };
  client.async_connect(listener.address(), connected.take());
  {
    const std::jthread second([&] { context_.run_for(60s); });
    context_.run_for(60s);
  }
  EXPECT_TRUE(read.succeeded());
  EXPECT_EQ(byte, 'x');
}

TEST_P(adapter, is_open_until_this_end_closes) {
  EXPECT_FALSE(client_.is_open());
  open();
  char byte = 0;
  completion written, closed, read;
  client_.async_write_some(net::buffer("x", 1), written.take());
  client_.async_close(closed.take());
  run();
  while (server_.underlying().is_open()) {
    loop_->async_run(loop_->underlying().sleep(1ms), [](const result<>& /*slept*/) {});
    run();
  }
  EXPECT_FALSE(client_.is_open());
  EXPECT_TRUE(server_.is_open());
  server_.async_read_some(net::buffer(&byte, 1), read.take());
  run();
  EXPECT_EQ(byte, 'x');
  server_.close();
  EXPECT_FALSE(server_.is_open());
}

TEST_P(adapter, a_close_outlasts_its_stream_and_all_but_terminal_cancellation) {
  open();
  net::cancellation_signal stop;
  completion closed, read;
  client_.async_close(bind_cancellation_slot(stop.slot(), closed.take()));
  stop.emit(net::cancellation_type::total | net::cancellation_type::partial);
  client_ = asio_stream(*loop_);
  char byte = 0;
  server_.async_read_some(net::buffer(&byte, 1), read.take());
  run();
  EXPECT_TRUE(closed.succeeded());
  EXPECT_EQ(read.code, error_code(net::error::eof));
}

TEST_P(adapter, what_starts_on_a_closed_stream_fails_as_on_a_socket) {
  char byte = 0;
  completion shut, written, read;
  client_.async_read_some(net::buffer(&byte, 1), read.take());
  client_.async_write_some(net::buffer("x", 1), written.take());
  run();
  EXPECT_EQ(read.code, error_code(net::error::bad_descriptor));
  EXPECT_EQ(written.code, error_code(net::error::bad_descriptor));

  open();
  client_.async_shutdown(shut.take());
  client_.async_write_some(net::buffer("x", 1), written.take());
  run();
  EXPECT_EQ(written.code, error_code(net::error::broken_pipe));
}

}  // namespace
}  // namespace rdmio::test
