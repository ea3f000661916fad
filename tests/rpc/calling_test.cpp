#include <stdexcept>

#include "conformance/memory_fixture.hpp"
#include "rpc/rpc_case.hpp"
#include "support/usage.hpp"

namespace rdmio::test {
namespace {

RPC_SUITE(rpc_calls);

TEST_P(rpc_calls, carry_any_size_in_any_number_of_parts) {
  start_both({}, "?receive_window=64k");
  for (const std::size_t size : series{0, 1, 64, 4079, 4080, 4088, 5000, 200 * kib}) {
    const auto got = call("echo", pattern(size)).wait();
    ASSERT_OK(got);
    EXPECT_TRUE(is_pattern(got->text(), size)) << size;
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(got->bytes().data()) % 8, 0);
  }
  const std::string tail = pattern(3000);
  EXPECT_EQ(run(caller_->call("echo", "one, ", "two"s)).value().text(), "one, two");
  EXPECT_EQ(run(caller_->call("echo", "head", tail)).value().text(), "head" + tail);

  const std::string longest(rpc::max_method_size, 'm');
  service_->add(longest, [](rpc::request& asked) -> answer {
    co_return rpc::reply(std::string(asked.method), std::move(asked.body));
  });
  EXPECT_EQ(text_of(call(longest, "!", 1h)), longest + '!');
  EXPECT_EQ(text_of(call(longest, tail, 1h)), longest + tail);
}

TEST_P(rpc_calls, move_large_buffers_without_a_copy_both_ways) {
  constexpr std::size_t size = 200 * kib;
  start_both();
  service_->add("swap", [](rpc::request& asked) -> answer {
    EXPECT_TRUE(asked.body.text() == "key" + pattern(size, 1));
    co_return rpc::reply("status", holding(asked.peer.allocate(size), pattern(size, 2)));
  });
  service_->add("view", [](rpc::request& asked) -> answer { co_return asked.body.view(); });
  ASSERT_OK(run(caller_->connect()));
  connection& peer = caller_->underlying();
  const auto argument = [&] { return holding(peer.allocate(size), pattern(size, 1)); };
  const buffer borrowed = argument();
  const std::string expected = "status" + pattern(size, 2);

  EXPECT_TRUE(text_of(start(caller_->call("swap", "key", borrowed))) == expected);
  EXPECT_TRUE(text_of(start(caller_->call("swap", "key", argument()))) == expected);
  EXPECT_TRUE(text_of(start(caller_->call("swap", "key", shared_buffer(argument())))) == expected);
  const std::uint64_t fetched = fetches() ? 3 : 0;
  EXPECT_EQ(peer.stats().zero_copy_sends, fetched);
  EXPECT_EQ(peer.stats().zero_copy_receives, fetched);

  // A card can also fetch a request that is sent back, whether it is moved or borrowed.
  for (const char* method : {"echo", "view"})
    EXPECT_TRUE(is_pattern(text_of(start(caller_->call(method, borrowed))), size, 1));
  EXPECT_EQ(peer.stats().zero_copy_receives, uses_card() ? 5 : fetched);
  EXPECT_EQ(peer.stats().copy_fallbacks, 0);
}

TEST_P(rpc_calls, that_are_cancelled_while_being_fetched_leave_the_connection_usable) {
  start_both({}, "?grace_period=30s");
  ASSERT_OK(run(caller_->connect()));
  const buffer argument = holding(caller_->underlying().allocate(200 * kib), pattern(200 * kib));
  for (int turns = 0; turns < 6; ++turns) {
    auto called = start(caller_->call("hold", argument));
    for (int turn = 0; turn < turns; ++turn) loop_->poll();
    called.cancel();
    EXPECT_FAILS(called.wait(), errc::cancelled);
    EXPECT_EQ(text_of(call("echo", "next")), "next");
  }
  EXPECT_TRUE(holds(0));
  EXPECT_GE(caller_->underlying().stats().messages_sent, 13) << "it has connected again";
}

TEST_P(rpc_calls, may_be_answered_with_a_view_of_the_handlers_own_memory) {
  start_both();
  for (const std::size_t size : {100 * kib, 200 * kib}) {
    const std::string name = std::to_string(size);
    service_->add("buffer" + name, [&](rpc::request& asked) -> answer {
      const buffer local = holding(asked.peer.allocate(size), pattern(size, asked.body.size()));
      co_return local.view();
    });
    service_->add("string" + name, [&](rpc::request& asked) -> answer {
      std::string local = pattern(size, asked.body.size());
      rpc::reply made{memory_view(local)};
      std::ranges::fill(local, '!');
      co_return made;
    });
    // Together, so that each handler would be given the memory of the one before.
    std::vector<pending_call> calls;
    while (calls.size() < 8)
      calls.push_back(call((calls.size() < 6 ? "buffer" : "string") + name, pattern(calls.size())));
    for (std::size_t seed = 0; seed < calls.size(); ++seed)
      EXPECT_TRUE(is_pattern(text_of(calls[seed]), size, seed)) << seed;
  }
}

TEST_P(rpc_calls, copy_the_name_of_their_method) {
  start_both();
  std::string name = "echo";
  auto waiting_for_a_connection = start(caller_->call(name, "intact"));
  name = "hold";
  EXPECT_EQ(text_of(waiting_for_a_connection), "intact");
}

TEST_P(rpc_calls, are_served_on_a_listener_that_is_moved_until_it_is_destroyed) {
  start_both();
  serving_.reset();
  auto served = start(service_->serve(listener_));
  std::optional<listener> moved(std::move(listener_));
  EXPECT_EQ(text_of(call("echo", "moved")), "moved");
  moved.reset();
  caller_.reset();
  EXPECT_OK(served.wait());
}

TEST_P(rpc_calls, are_answered_in_any_order) {
  start_both();
  auto slow = call("hold", "slow");
  std::vector<pending_call> quick;
  const std::size_t count = scaled(600, 300);
  quick.reserve(count);
  for (std::size_t number = 0; number < count; ++number)
    quick.push_back(call("echo", pattern(number * 3, number)));
  for (std::size_t number = 0; number < count; ++number)
    ASSERT_EQ(text_of(quick[number]), pattern(number * 3, number));
  EXPECT_FALSE(slow.done());
  let_go_ = true;
  EXPECT_EQ(text_of(slow), "slow");
}

TEST_P(rpc_calls, get_their_handlers_errors) {
  start_both({}, "?max_message_size=2k");
  service_->add("fail", [](rpc::request& asked) -> answer {
    if (asked.body.text() == "throw") throw std::range_error("out of range");
    if (asked.body.text() == "value") result<>(std::unexpect, errc::no_device).value();
    co_return std::unexpected(error(errc::access_denied, "no\n" + std::string(3000, '.')));
  });
  service_->add("early", [](rpc::request& /*asked*/) -> answer { throw 7; });

  const auto denied = call("fail").wait();
  EXPECT_FAILS(denied, errc::access_denied, R"("fail" failed at the server: no\x0a..)");
  EXPECT_EQ(denied.error().reply(), "no\n" + std::string(2037, '.'));
  EXPECT_FAILS(call("fail", "throw").wait(), errc::io_error, "out of range");
  EXPECT_FAILS(call("fail", "value").wait(), errc::no_device);
  EXPECT_FAILS(call("early").wait(), errc::io_error, "the handler threw");
  EXPECT_FAILS(call("absent").wait(), errc::unsupported, "no such method");
  EXPECT_FAILS(call("").wait(), errc::invalid_argument, "1 to 255");
  EXPECT_FAILS(call("echo", pattern(2 * kib)).wait(), errc::too_large, "the call has");
  EXPECT_FAILS(call("big", "2041").wait(), errc::too_large, "the reply has");
  EXPECT_EQ(text_of(call("big", "2040")), pattern(2040));
}

TEST_P(rpc_calls, pass_on_cancellations_and_deadlines) {
  start_both();
  auto cancelled = call("hold");
  ASSERT_TRUE(holds(1));
  EXPECT_EQ(last_deadline_, time_point::max());
  cancelled.cancel();
  EXPECT_FAILS(cancelled.wait(), errc::cancelled);
  ASSERT_TRUE(holds(0));

  const time_point before = loop_->now();
  const duration limit = scaled(100ms, 500ms);
  EXPECT_FAILS(call("hold", {}, limit).wait(), errc::timed_out);
  ASSERT_TRUE(eventually([&] { return stopped_.size() == 2; }));
  EXPECT_GE(last_deadline_, before + limit);
  EXPECT_LE(last_deadline_, loop_->now() + limit);

  // The deadline of something around the call.
  EXPECT_FAILS(run(as_task(caller_->call("hold")).timeout(limit)), errc::timed_out);
  ASSERT_TRUE(eventually([&] { return stopped_.size() == 3; }));
  EXPECT_EQ(stopped_, (std::vector{errc::cancelled, errc::timed_out, errc::timed_out}));
}

TEST_P(rpc_calls, send_a_deadline_that_comes_behind_a_stop_token) {
  start_both();
  let_go_ = true;
  ASSERT_OK(loop_->run(caller_->call("hold").stop_on({}).timeout(patience)));
  EXPECT_LE(last_deadline_, loop_->now() + patience);
}

TEST_P(rpc_calls, that_are_given_up_at_any_stage_leak_no_id_and_get_no_other_reply) {
  start_both({.max_calls_per_client = 2}, "?receive_window=4k");
  ASSERT_OK(run(caller_->connect()));
  for (std::size_t round = 0; round < 48; ++round) {
    {
      task_group abandoned(*loop_);
      abandoned.spawn(caller_->call("echo", pattern(round % 2 == 0 ? 10 : 20 * kib)));
      if (round % 4 < 2) abandoned.spawn(caller_->call("hold"));
      for (std::size_t turn = 0; turn < round / 4; ++turn) loop_->poll();
      if (round % 3 == 0) abandoned.request_stop();
    }
    ASSERT_EQ(text_of(call("echo", std::to_string(round))), std::to_string(round));
  }
  ASSERT_TRUE(holds(0));
  call("hold");
  call("hold");
  EXPECT_TRUE(holds(2));
}

TEST_P(rpc_calls, end_with_their_client) {
  start_both();
  auto held = call("hold");
  ASSERT_TRUE(holds(1));
  EXPECT_OK(run(caller_->close()));
  EXPECT_FAILS(held.wait(), errc::closed);
  EXPECT_FAILS(call("echo").wait(), errc::closed);
  EXPECT_TRUE(eventually([&] { return service_->clients() == 0; }));
  EXPECT_EQ(stopped_, std::vector{errc::cancelled});

  caller_.emplace(*loop_, secured(listener_.address()));
  held = call("hold");
  caller_->call("echo").then([&](const result<rpc::payload>& /*reply*/) { caller_.reset(); });
  EXPECT_FAILS(held.wait(), errc::closed);
  EXPECT_TRUE(eventually([&] { return service_->clients() == 0; }));
}

TEST_P(rpc_calls, go_either_way_on_a_connection_that_is_given) {
  open();
  rpc::server at_dialler(*loop_);
  at_dialler.add("name", [](rpc::request& /*asked*/) -> answer { co_return "dialler"; });
  auto served = start(at_dialler.serve(std::move(client_)));
  caller_.emplace(*loop_, std::move(server_));
  EXPECT_EQ(text_of(call("name")), "dialler");
  served.cancel();
  EXPECT_FAILS(served.wait(), errc::cancelled);
  EXPECT_FAILS(call("name").wait(), errc::peer_lost);
  EXPECT_FAILS(call("name").wait(), errc::peer_lost);
}

TEST_P(rpc_calls, outlast_a_closed_listener_but_not_a_cancelled_server) {
  start_both();
  serving_.reset();
  auto served = start(service_->serve(listener_));
  auto held = call("hold");
  ASSERT_TRUE(holds(1));
  listener_.close();
  service_.reset();
  EXPECT_EQ(text_of(call("echo", "still")), "still");
  served.cancel();
  EXPECT_FAILS(served.wait(), errc::cancelled);
  EXPECT_EQ(holding_, 0);
  EXPECT_FAILS(held.wait(), errc::peer_lost);
}

task<std::uint64_t> allocations_of_calls(rpc::client& from, std::string body) {
  const std::uint64_t before = allocation_count();
  for (int round = 0; round < 100; ++round) (co_await from.call("echo", body)).value();
  co_return allocation_count() - before;
}

TEST_P(rpc_calls, allocate_nothing) {
  // The simulator allocates for itself.
  const bool simulated = environment_->device().starts_with("sim");
  start_both();
  run(allocations_of_calls(*caller_, pattern(64)));
  const std::uint64_t packets = caller_->underlying().stats().messages_sent;
  const std::uint64_t allocations = run(allocations_of_calls(*caller_, pattern(64)));
  EXPECT_EQ(caller_->underlying().stats().messages_sent - packets, 100);
  EXPECT_TRUE(simulated || !pools_keep_memory() || allocations < 10) << allocations;
}

TEST_P(rpc_calls, leave_a_payload_that_was_moved_from_empty) {
  start_both();
  auto first = call("echo", "first").wait().value();
  auto second = call("echo", "second").wait().value();
  first = std::move(second);
  EXPECT_EQ(first.text(), "second");
  EXPECT_EQ(second.size(), 0);  // NOLINT(bugprone-use-after-move)
}

TEST_P(rpc_calls, fail_once_the_loop_of_their_client_is_gone) {
  auto brief = std::make_unique<loop>();
  rpc::client survivor(*brief, "shm://rdmio-rpc-absent", {.wait_for_server = true});
  EXPECT_FAILS(brief->run(survivor.call("echo").timeout(1ms)), errc::timed_out);
  brief.reset();
  EXPECT_FAILS(run(survivor.call("echo")), errc::closed);
  EXPECT_FAILS(run(survivor.connect()), errc::closed);
  EXPECT_OK(run(survivor.close()));
}

TEST_P(rpc_calls, connect_and_close_may_start_after_their_client_is_gone) {
  start_both();
  auto connecting = caller_->connect();
  auto closing = caller_->close();
  caller_.reset();
  EXPECT_FAILS(run(std::move(connecting)), errc::closed);
  EXPECT_FAILS(run(std::move(closing)), errc::closed);
}

TEST_P(rpc_calls, tell_a_handlers_refusal_from_one_of_the_connection) {
  rpc::client lonely(*loop_, vacant_address());
  const error unsent = call(lonely, "echo", {}).wait().error();
  EXPECT_FALSE(rpc::may_have_run(unsent));
  rpc::client patient(*loop_, vacant_address(), {.wait_for_server = true});
  EXPECT_FALSE(rpc::may_have_run(run(patient.call("echo").timeout(5ms)).error()));
  EXPECT_FAILS(run(lonely.call("echo").timeout(0s)), errc::timed_out, "the last attempt: ");
  EXPECT_FALSE(rpc::may_have_run(run(patient.call("")).error()));
  auto waiting = call(patient, "echo", {});
  ASSERT_OK(run(patient.close()));
  EXPECT_FALSE(rpc::may_have_run(waiting.wait().error()));

  start_both();
  service_->add("relay",
                [&](rpc::request& /*asked*/) -> answer { co_return std::unexpected(unsent); });
  const error relayed = call("relay").wait().error();
  EXPECT_EQ(relayed.kind(), unsent.kind());
  EXPECT_TRUE(rpc::may_have_run(relayed));
}

}  // namespace
}  // namespace rdmio::test
