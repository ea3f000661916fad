#include <set>

#include "base/back_off.hpp"
#include "rpc/rpc_case.hpp"

namespace rdmio::test {
namespace {

using texts = std::vector<std::string>;

RPC_SUITE(rpc_limits);

TEST_P(rpc_limits, that_make_no_sense_are_refused) {
  EXPECT_THROW(rpc::server(*loop_, {.max_handlers = 0}), std::invalid_argument);
  EXPECT_THROW(rpc::server(*loop_, {.max_calls_per_client = 65537}), std::invalid_argument);
  EXPECT_THROW(rpc::client(*loop_, "shm://x", {.first_pause = 1h}), std::invalid_argument);
  start_server();
  const auto none = [](rpc::request& /*asked*/) -> answer { co_return rpc::reply(); };
  for (const std::string& name : {""s, "echo"s, std::string(256, 'm')})
    EXPECT_THROW(service_->add(name, none), std::invalid_argument);
}

TEST_P(rpc_limits, on_handlers_do_not_hold_up_cancellations) {
  start_both({.max_handlers = 2, .max_calls_per_client = 4});
  std::vector<pending_call> calls;
  for (const char* name : {"a", "b", "c", "d", "e", "f"}) calls.push_back(call("hold", name));
  ASSERT_TRUE(holds(2));
  idle();
  EXPECT_EQ(started_, (texts{"a", "b"}));

  // One waits at the server, one at the client, and one runs.
  for (const int number : {2, 4, 0}) {
    calls[number].cancel();
    EXPECT_FAILS(calls[number].wait(), errc::cancelled);
  }
  ASSERT_TRUE(eventually([&] { return started_.size() == 3; }));
  EXPECT_FAILS(call("hold", "late", 10ms).wait(), errc::timed_out);
  idle();
  let_go_ = true;
  EXPECT_EQ(text_of(calls[5]), "f");
  EXPECT_EQ(started_, (texts{"a", "b", "d", "f"}));
}

TEST_P(rpc_limits, on_handlers_let_clients_take_turns) {
  start_both({.max_handlers = 1});
  rpc::client other(*loop_, secured(listener_.address()));
  call("hold", "1");
  call("hold", "2");
  call("hold", "3");
  auto last = call("hold", "4");
  // An unknown method needs no place, so its answer shows that the calls before it have arrived.
  EXPECT_FAILS(call("absent").wait(), errc::unsupported);
  call(other, "hold", "other");
  EXPECT_FAILS(call(other, "absent", {}).wait(), errc::unsupported);
  let_go_ = true;
  EXPECT_EQ(text_of(last), "4");
  EXPECT_EQ(started_, (texts{"1", "2", "other", "3", "4"}));
}

TEST_P(rpc_limits, on_bytes_hold_calls_back_at_the_client) {
  start_both({.max_bytes_per_client = 10 * kib});
  call("hold", pattern(4 * kib));
  call("hold", pattern(4 * kib));
  auto huge = call("hold", pattern(50 * kib));
  auto small = call("echo", "behind it");
  ASSERT_TRUE(holds(2));
  idle();
  EXPECT_LT(caller_->underlying().stats().bytes_sent, 10 * kib);
  EXPECT_FALSE(small.done());
  huge.cancel();
  EXPECT_EQ(text_of(small), "behind it");
  let_go_ = true;
  EXPECT_EQ(text_of(call("hold", pattern(50 * kib))), pattern(50 * kib));
}

RPC_SUITE(rpc_reconnecting);

TEST_P(rpc_reconnecting, repeats_no_call_and_keeps_those_that_never_left) {
  start_server({.max_calls_per_client = 1});
  const std::string address = listener_.address();
  caller_.emplace(*loop_, secured(address), rpc::client_options{.wait_for_server = true});
  auto sent = call("hold", "sent");
  auto unsent = call("hold", "unsent");
  ASSERT_TRUE(holds(1));
  kill_server();
  EXPECT_FAILS(sent.wait(), errc::peer_lost, "may or may not have run");
  idle(60ms);
  EXPECT_FALSE(unsent.done());

  let_go_ = true;
  // A driver may keep the port for a moment.
  ASSERT_TRUE(eventually([&] { return listen(*loop_, address).has_value(); }));
  start_server({}, address);
  EXPECT_EQ(text_of(unsent), "unsent");
  EXPECT_EQ(started_, (texts{"sent", "unsent"}));
}

TEST_P(rpc_reconnecting, fails_calls_at_once_and_none_after_the_server_is_back) {
  const std::string address = vacant_address();
  caller_.emplace(*loop_, secured(address),
                  rpc::client_options{.first_pause = 1h, .longest_pause = 1h});
  for (int attempt = 0; attempt < 4; ++attempt)
    EXPECT_FAILS(call("echo", "", patience).wait(), errc::refused);
  start_server({}, address);
  EXPECT_OK(call("echo", "", patience).wait());

  caller_.emplace(*loop_, "nonsense://", rpc::client_options{.wait_for_server = true});
  EXPECT_FAILS(call("echo").wait(), errc::invalid_argument);
}

TEST_P(rpc_reconnecting, keeps_no_call_waiting_for_a_server_that_was_slow_to_fail) {
  serve();
  caller_.emplace(*loop_, secured(listener_.address()),
                  rpc::client_options{.connect = {.timeout = scaled(1s, 3s)}, .longest_pause = 1h});
  EXPECT_FAILS(call("echo").wait(), errc::timed_out, "handshake");
  EXPECT_FAILS(call("echo").wait(), errc::timed_out, "handshake");
  for (int count = 0; count < 3; ++count) {
    auto refused = call("echo");
    loop_->poll();
    ASSERT_TRUE(refused.done());
    EXPECT_FAILS(refused.wait(), errc::timed_out, "handshake");
  }
  // The attempt goes on meanwhile.
  serving_.emplace(*loop_).spawn(service_.emplace(*loop_).serve(listener_));
  EXPECT_OK(run(caller_->connect()));
}

TEST_P(rpc_reconnecting, pauses_between_attempts_while_calls_wait) {
  caller_.emplace(*loop_, vacant_address(),
                  rpc::client_options{.wait_for_server = true, .first_pause = 40ms});
  EXPECT_FAILS(call("echo", "", 100ms).wait(), errc::timed_out);
  EXPECT_LE(loop_->stats().connects_failed, 3U);
}

TEST_P(rpc_reconnecting, has_pauses_that_double_to_a_limit_and_differ_between_clients) {
  std::set<duration> last_pauses;
  for (std::uint32_t seed = 1; seed <= 20; ++seed) {
    detail::back_off pauses(10ms, 50ms, seed);
    for (const duration full : {10ms, 20ms, 40ms, 50ms, 50ms}) {
      const duration pause = pauses.next();
      EXPECT_TRUE(pause >= full / 2 && pause <= full);
    }
    pauses.reset();
    last_pauses.insert(pauses.next());
  }
  EXPECT_GT(last_pauses.size(), 15);
  EXPECT_LE(*last_pauses.rbegin(), 10ms);
}

}  // namespace
}  // namespace rdmio::test
