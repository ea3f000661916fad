// Peers that speak the wire of docs/rpc.md by hand, rightly and wrongly.

#include <stdexcept>

#include "rpc/rpc_case.hpp"

namespace rdmio::test {
namespace {

const std::string rpc_hello = "rdmioRPC\2\0\0\0"s;

std::string welcome(char version, char calls) {
  return "rdmioSRV"s + version + "\0\0\0"s + calls + "\0\0\0"s + "\0\0\0\1\0\0\0\0"s;
}

std::string header(char id, char type, char code = 0) { return {id, 0, 0, 0, type, code, 0, 0}; }
std::string hold_call(char id) { return header(id, 1, 4) + "hold\0\0\0\0"s; }

RPC_SUITE(rpc_peers);

TEST_P(rpc_peers, are_answered_byte_for_byte) {
  start_server({.max_calls_per_client = 9});
  client_ = dial().value();
  const auto ask = [&](const std::string& frame) {
    run(client_.send(frame)).value();
    return next_text(client_);
  };
  EXPECT_EQ(ask("rdmioRPC\3\0\0\0 of a later version"s), welcome(2, 9));
  EXPECT_EQ(ask(header(8, 1, 4) + "echo\0\0\0\0body"s), header(8, 4) + "body");
  EXPECT_EQ(ask(header(8, 3, 3)), header(8, 6));
  EXPECT_EQ(ask(header(0, 2, 4) + std::string(8, '\xff') + "echo\0\0\0\0"s), header(0, 4));
  // The server keeps a deadline by itself: here 1 ns.
  EXPECT_TRUE(ask(header(1, 2, 4) + "\1\0\0\0\0\0\0\0hold\0\0\0\0"s).starts_with(header(1, 5, 2)));
}

TEST_P(rpc_peers, that_break_the_rules_are_dropped_by_the_server) {
  start_server({.max_calls_per_client = 4, .max_bytes_per_client = 100});
  serving_.reset();
  const std::vector<std::pair<std::string, std::vector<std::string>>> cases{
      {"not an RPC client", {"GET / HTTP/1.1"}},
      {"not an RPC client", {"rdmioRPC\0\0\0\0"s}},
      {"malformed message", {rpc_hello, ""}},
      {"malformed message", {rpc_hello, header(0, 4)}},
      {"malformed message", {rpc_hello, "\0\0\0\0\3\0\0\1"s}},
      {"malformed call", {rpc_hello, header(0, 1, 0)}},
      {"malformed call", {rpc_hello, header(0, 1, 4) + "echo"}},
      {"malformed call", {rpc_hello, header(0, 2, 4) + "echo\0\0\0\0"s}},
      {"id past its limit", {rpc_hello, hold_call(4)}},
      {"no answer yet", {rpc_hello, hold_call(1), hold_call(1)}},
      {"more bytes", {rpc_hello, hold_call(1), hold_call(2) + pattern(69)}}};
  for (const auto& [words, frames] : cases) {
    auto [hostile, accepted] = dial_and_accept();
    for (const std::string& frame : frames) start(hostile.send(frame));
    EXPECT_FAILS(run(service_->serve(std::move(accepted))), errc::protocol, words);
    EXPECT_FAILS(drain(hostile), errc::peer_lost);
    EXPECT_EQ(holding_, 0);
  }
}

TEST_P(rpc_peers, that_are_dropped_leave_the_reason_in_the_log) {
  const auto logged = std::make_shared<std::string>();
  loop_ =
      environment_->make_loop({.log = [logged](const log_record& line) { *logged += line.text; }});
  start_server();
  connection hostile = dial().value();
  start(hostile.send("GET /"));
  EXPECT_FAILS(drain(hostile), errc::peer_lost);
  EXPECT_TRUE(logged->contains("not an RPC client")) << *logged;
}

TEST_P(rpc_peers, that_make_a_handler_throw_leave_that_in_the_log) {
  const auto warnings = std::make_shared<std::vector<std::string>>();
  loop_ = environment_->make_loop({.log = [warnings](const log_record& line) {
    if (line.level == log_level::warning) warnings->emplace_back(line.text);
  }});
  start_both();
  service_->add("fail", [](rpc::request& asked) -> answer {
    if (asked.body.text() == "throw") throw std::range_error("out of range");
    result<>(std::unexpect, errc::no_device).value();
    co_return "";
  });
  EXPECT_FAILS(call("fail", "value").wait(), errc::no_device);
  EXPECT_FAILS(call("fail", "throw").wait(), errc::io_error);
  ASSERT_EQ(warnings->size(), 1);
  EXPECT_TRUE(warnings->front().ends_with(R"("fail": the handler threw: out of range)"))
      << warnings->front();
}

TEST_P(rpc_peers, that_break_the_rules_are_dropped_by_the_client) {
  serve();
  const std::vector<std::tuple<errc, std::string, std::vector<std::string>>> cases{
      {errc::protocol, "not an RPC server", {rpc_hello}},
      {errc::unsupported,
       "version 1 of the RPC protocol, and this client only version 2",
       {welcome(1, 1)}},
      {errc::protocol, "impossible limits", {welcome(2, 0)}},
      {errc::protocol, "impossible limits", {welcome(2, 1).substr(0, 20)}},
      {errc::protocol, "answers no call", {welcome(2, 2), header(1, 4)}},
      {errc::protocol, "answers no call", {welcome(2, 2), header(0, 6)}},
      {errc::protocol, "answers no call", {welcome(2, 2), "short"}},
      {errc::io_error, "a later kind", {welcome(2, 2), header(0, 5, 99) + "a later kind"}}};
  for (const auto& [kind, words, frames] : cases) {
    caller_.emplace(*loop_, secured(listener_.address()));
    auto called = call("echo");
    server_ = run(listener_.accept()).value();
    EXPECT_EQ(next_text(server_), rpc_hello);
    for (const std::string& frame : frames) start(server_.send(frame));
    EXPECT_FAILS(called.wait(), kind, words);
  }
}

TEST_P(rpc_peers, that_take_no_replies_hold_up_nobody_and_pile_up_little) {
  start_both({.max_handlers = 1, .max_calls_per_client = 100, .max_bytes_per_client = 32 * kib});
  client_ = dial({.connection = narrow()}).value();
  start(client_.send(rpc_hello));
  for (char id = 0; id < 100; ++id)
    start(client_.send(header(id, 1, 3) + "big\0\0\0\0\0"s + "10000"));
  ASSERT_TRUE(eventually([&] { return started_.size() >= 4; }));
  EXPECT_EQ(text_of(call("echo", "served")), "served");
  idle();
  EXPECT_EQ(started_.size(), 4);

  next_text(client_);
  for (char id = 0; id < 100; ++id) ASSERT_EQ(next_text(client_), header(id, 4) + pattern(10000));
}

TEST_P(rpc_peers, that_take_no_replies_share_one_budget) {
  start_both({.max_bytes = 64 * kib});
  std::array<connection, 4> deaf;
  for (connection& each : deaf) {
    each = dial({.connection = narrow()}).value();
    start(each.send(rpc_hello));
    for (char id = 0; id < 20; ++id)
      start(each.send(header(id, 1, 3) + "big\0\0\0\0\0"s + "10000"));
  }
  ASSERT_TRUE(eventually([&] { return started_.size() >= 7; }));
  EXPECT_EQ(text_of(call("echo", "served")), "served");
  idle();
  EXPECT_LE(started_.size(), 7 + deaf.size());

  for (connection& each : deaf) {
    next_text(each);
    for (char id = 0; id < 20; ++id) ASSERT_EQ(next_text(each), header(id, 4) + pattern(10000));
  }
}

TEST_P(rpc_peers, that_flood_without_reading_are_not_read) {
  start_server({.max_calls_per_client = 4}, environment_->listen_url() + "?receive_window=1k");
  client_ = dial({.connection = narrow(kib)}).value();
  start(client_.send(rpc_hello));
  for (int count = 0; count < 200; ++count) start(client_.send(header(0, 3)));
  idle();
  idle();
  EXPECT_LT(client_.stats().messages_sent, 60);
  client_.abort();
  EXPECT_TRUE(eventually([&] { return service_->clients() == 0; }));
}

TEST_P(rpc_peers, that_take_no_failures_pin_none_of_their_calls) {
  // Receives are pooled blocks too.
  start_server({}, environment_->listen_url() + "?queue_depth=4");
  client_ = dial({.connection = narrow(kib)}).value();
  run(client_.send(rpc_hello)).value();
  idle();
  const std::uint64_t before = loop_->stats().pool_blocks_in_use;
  for (char id = 0; id < 100; ++id) {
    const bool cancelled = id % 2 == 0;
    const std::string call = cancelled ? hold_call(id) : header(id, 1, 4) + "none\0\0\0\0"s;
    run(client_.send(call + pattern(20 * kib))).value();
    if (cancelled) run(client_.send(header(id, 3, 3))).value();
  }
  run(client_.flush()).value();
  idle();
  EXPECT_LT(loop_->stats().pool_blocks_in_use, before + 30);
}

}  // namespace
}  // namespace rdmio::test
