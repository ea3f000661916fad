// Calls and replies behind large replies, and behind one-sided writes that may be cancelled.

#include "conformance/memory_fixture.hpp"
#include "rpc/rpc_case.hpp"

namespace rdmio::test {
namespace {

class rpc_writes : public rpc_case {
 protected:
  /// Connects, and has the client expose `bytes_`.
  std::string offer_to_server(const rpc::server_options& options = {}) {
    start_both(options, "?queue_depth=4&packet_size=4k&ring_size=16k");
    run(caller_->connect()).value();
    offered_ = run(caller_->underlying().expose(bytes_, rights::write)).value();
    const auto name = offered_.remote().encode();
    return {reinterpret_cast<const char*>(name.data()), name.size()};
  }

  /// It cannot leave at once on any transport.
  auto long_write(connection& to, std::span<const std::byte> name) {
    return to.write(source_, remote_window::decode(name).value(), ranges_);
  }

  std::string bytes_ = std::string(scaled(32 * mib, 512 * kib), '.');
  std::string source_ = pattern(bytes_.size());
  std::vector<transfer> ranges_ = reversing(bytes_.size() / 512, 512);
  window offered_;
};

INSTANTIATE_TEST_SUITE_P(, rpc_writes, testing::ValuesIn(subjects_but({"verbs_", "shared_"})),
                         subject_name);

TEST_P(rpc_writes, of_one_handler_take_only_its_own_reply_along) {
  const std::string name = offer_to_server();
  const std::stop_source stop;
  service_->add("hasty", [&](rpc::request& asked) -> answer {
    loop_->spawn(long_write(asked.peer, asked.body.bytes()).stop_on(stop.get_token()));
    co_return "it is written";
  });
  service_->add("stop", [&](rpc::request& /*asked*/) -> answer {
    stop.request_stop();
    co_return "stopped";
  });
  auto [hasty, beside, stopping] = run(when_all(
      caller_->call("hasty", name), caller_->call("echo", "beside"), caller_->call("stop")));
  EXPECT_FAILS(hasty, errc::cancelled, "cancelled write");
  EXPECT_EQ(beside.value().text(), "beside");
  EXPECT_OK(stopping);
  EXPECT_TRUE(offered_.is_open());
}

TEST_P(rpc_writes, of_one_handler_hold_back_only_its_own_reply) {
  const std::string name = offer_to_server();
  service_->add("write", [&](rpc::request& asked) -> answer {
    loop_->spawn(long_write(asked.peer, asked.body.bytes()));
    co_return "it is written";
  });
  auto writing = call("write", name);
  EXPECT_EQ(text_of(call("echo", "beside")), "beside");
  EXPECT_TRUE(bytes_.starts_with("........"));
  EXPECT_EQ(text_of(std::move(writing)), "it is written");
  EXPECT_FALSE(bytes_.starts_with("........"));
}

TEST_P(rpc_writes, of_a_caller_are_passed_only_by_an_independent_call) {
  start_both({}, "?queue_depth=4&packet_size=4k&ring_size=16k");
  service_->add("expose", [&](rpc::request& asked) -> answer {
    offered_ = (co_await asked.peer.expose(bytes_, rights::write)).value();
    const auto name = offered_.remote().encode();
    co_return std::string(reinterpret_cast<const char*>(name.data()), name.size());
  });
  const rpc::payload name = call("expose").wait().value();
  auto writing = start(long_write(caller_->underlying(), name.bytes()));
  auto ordered = call("echo", "in order");
  EXPECT_OK(run(caller_->call("echo", "ping").independent()));
  EXPECT_FALSE(writing.done() || ordered.done());
  EXPECT_EQ(text_of(std::move(ordered)), "in order");
  EXPECT_FALSE(bytes_.starts_with("........"));
}

TEST_P(rpc_writes, a_small_reply_passes_a_large_one_whose_id_stays_its_own) {
  start_both({.max_calls_per_client = 2, .max_bytes_per_client = kib},
             "?queue_depth=4&packet_size=4k&ring_size=16k");
  service_->add("lent", [&](rpc::request& asked) -> answer {
    co_return asked.peer.allocate(8 * mib).value();
  });
  for (const char* const method : {"big", "lent"}) {
    auto large = call(method, std::to_string(8 * mib));
    EXPECT_EQ(text_of(call("echo", "beside")), "beside");
    EXPECT_FALSE(large.done());
    large.cancel();
    auto first = call("echo", "first");
    EXPECT_EQ(text_of(call("echo", "second")), "second");
    EXPECT_EQ(text_of(std::move(first)), "first");
    idle();
  }
}

TEST_P(rpc_writes, that_are_cancelled_with_their_call_leave_its_id_usable) {
  const std::string name = offer_to_server({.max_calls_per_client = 1});
  std::stop_source stop;
  bool writing = false;
  for (const std::string method : {"answers", "waits"}) {
    service_->add(method, [&](rpc::request& asked) -> answer {
      loop_->spawn(long_write(asked.peer, asked.body.bytes()).stop_on(stop.get_token()));
      writing = true;
      if (asked.method == "waits") (void)co_await loop_->sleep(patience);
      co_return "it is written";
    });
    stop = {};
    writing = false;
    const std::uint64_t before = loop_->stats().traffic.messages_received;
    auto called = call(method, name);
    ASSERT_TRUE(eventually([&] { return writing; }));
    called.cancel();
    // The call and its cancellation.
    ASSERT_TRUE(eventually([&] { return loop_->stats().traffic.messages_received >= before + 2; }));
    loop_->poll();
    stop.request_stop();
    EXPECT_EQ(text_of(call("echo", "next")), "next");
    EXPECT_TRUE(offered_.is_open());
  }
}

TEST_P(rpc_writes, of_a_caller_take_along_its_calls_even_if_those_wait_their_turn) {
  start_both({.max_calls_per_client = 2});
  service_->add("expose", [&](rpc::request& asked) -> answer {
    offered_ = (co_await asked.peer.expose(bytes_, rights::write)).value();
    const auto name = offered_.remote().encode();
    co_return std::string(reinterpret_cast<const char*>(name.data()), name.size());
  });
  const rpc::payload name = call("expose").wait().value();
  auto holding = call("hold", "before");
  auto writing = start(long_write(caller_->underlying(), name.bytes()));
  auto queued = call("hold", "queued");
  auto waiting = call("hold", "waiting");
  rpc::client other(*loop_, secured(listener_.address()));
  auto elsewhere = call(other, "echo", "on another connection");
  writing.cancel();
  EXPECT_EQ(text_of(std::move(elsewhere)), "on another connection");
  EXPECT_FAILS(queued.wait(), errc::cancelled, "cancelled write");
  EXPECT_FAILS(waiting.wait(), errc::cancelled, "cancelled write");
  EXPECT_FAILS(writing.wait(), errc::cancelled);
  EXPECT_EQ(text_of(call("echo", "after")), "after");
  EXPECT_EQ(started_, std::vector<std::string>{"before"});
}

}  // namespace
}  // namespace rdmio::test
