// Sessions, replies in parts, errors and counters.

#include "conformance/memory_fixture.hpp"
#include "rpc/rpc_case.hpp"

namespace rdmio::test {
namespace {

using rpc_services = rpc_case;
INSTANTIATE_TEST_SUITE_P(, rpc_services, testing::ValuesIn(subjects_but({"verbs_", "shared_"})),
                         subject_name);

/// Runs `action` when it is destroyed.
std::shared_ptr<void> guard_that(std::function<void()> action) {
  return {nullptr, [action = std::move(action)](void* /*nothing*/) { action(); }};
}

TEST_P(rpc_services, keep_each_clients_state_until_it_has_gone_and_its_handlers_have_ended) {
  struct account {
    int number = 0;
    std::shared_ptr<void> lock;
  };
  start_both();
  std::string trace;
  int clients = 0;
  service_->on_connect([&](rpc::session& client) -> task<> {
    (void)co_await loop_->sleep(1ms);
    client.state<account>(++clients, guard_that([&] { trace += "freed "; }));
  });
  service_->on_disconnect([&](rpc::session& client) -> task<> {
    EXPECT_OK(co_await loop_->sleep(1ms));
    EXPECT_FALSE(client.peer().is_open() || client.find<int>());
    trace +=
        std::to_string(client.state<account>().number) + " with " + std::to_string(holding_) + ' ';
  });
  service_->add("who", [](rpc::request& asked) -> answer {
    co_return std::to_string(asked.session.state<account>().number);
  });
  EXPECT_EQ(text_of(call("who")), "1");
  rpc::client second(*loop_, secured(listener_.address()));
  EXPECT_EQ(text_of(call(second, "who", "")), "2");
  call("hold");
  ASSERT_TRUE(holds(1));
  caller_.reset();
  ASSERT_TRUE(eventually([&] { return service_->clients() == 1 && trace.ends_with("freed "); }));
  serving_->request_stop();
  ASSERT_TRUE(eventually([&] { return serving_->size() == 0; }));
  EXPECT_EQ(trace, "1 with 0 freed 2 with 0 freed ");
  EXPECT_THROW(service_->on_connect([](rpc::session& /*client*/) {}), std::logic_error);
}

TEST_P(rpc_services, tell_a_client_why_their_hook_has_turned_it_down) {
  start_both();
  int attempts = 0;
  service_->on_connect([&](rpc::session& /*client*/) -> result<> {
    if (++attempts == 1) return std::unexpected(error::application(401, "who are you?"));
    throw std::runtime_error("a slip");
  });
  service_->on_disconnect([](rpc::session& /*client*/) { ADD_FAILURE(); });
  const error refusal = call("echo").wait().error();
  EXPECT_TRUE(refusal.application_code() == 401 && refusal.reply() == "who are you?");
  EXPECT_FALSE(rpc::may_have_run(refusal));
  EXPECT_FAILS(call("echo").wait(), errc::io_error, "a slip");
  EXPECT_OK(run(service_->drain()));
}

TEST_P(rpc_services, cancel_on_connect_when_the_client_goes) {
  start_both();
  service_->on_connect([&](rpc::session& /*client*/) {
    ++holding_;
    return loop_->sleep(1h);
  });
  call("echo");
  ASSERT_TRUE(holds(1));
  caller_.reset();
  EXPECT_TRUE(eventually([&] { return service_->clients() == 0; }));
}

TEST_P(rpc_services, send_borrowed_parts_before_their_guard_goes) {
  start_both();
  int guards = 0;
  service_->add("blocks", [&](rpc::request& asked) -> answer {
    const std::size_t size = std::stoul(std::string(asked.body.text()));
    const auto blocks = std::make_shared<std::vector<buffer>>();
    for (const char each : {'a', 'b', 'c'})
      blocks->push_back(holding(asked.peer.allocate(size), std::string(size, each)));
    const auto plain = std::make_shared<std::string>("plain");
    rpc::reply parts("head");
    ++guards;
    parts.append(*blocks, guard_that([&, blocks] {
      for (buffer& each : *blocks) std::ranges::fill(each.bytes(), std::byte{'!'});
      --guards;
    }));
    parts.append(*plain, guard_that([plain] { plain->assign("spoilt"); }));
    auto last = std::make_unique<std::string>("ta");
    parts.append(*last, std::move(last));
    parts.append(std::string("il"));
    co_return parts;
  });
  for (const std::size_t size : {std::size_t{10}, 5 * kib, 200 * kib}) {
    EXPECT_TRUE(text_of(call("blocks", std::to_string(size))) ==
                "head" + std::string(size, 'a') + std::string(size, 'b') + std::string(size, 'c') +
                    "plaintail");
  }
  EXPECT_EQ(caller_->underlying().stats().zero_copy_receives, fetches() ? 1U : 0U);
  auto given_up = call("blocks", "200000");
  ASSERT_TRUE(eventually([&] { return guards > 0 || given_up.done(); }));
  given_up.cancel();
  EXPECT_TRUE(eventually([&] { return guards == 0; }));
}

TEST_P(rpc_services, take_calls_from_lists) {
  start_both();
  ASSERT_OK(run(caller_->connect()));
  const std::string large = pattern(200 * kib);
  std::optional<buffer> lent = holding(caller_->underlying().allocate(large.size()), large);
  const std::vector<std::string> words{"one ", "", "two"};
  EXPECT_EQ(run(caller_->call("echo", words)).value().text(), "one two");
  EXPECT_EQ(run(caller_->call("echo", std::vector<std::string_view>{})).value().text(), "");
  auto called =
      start(caller_->call("echo", std::vector<memory_view>{words[0], *lent}).timeout(patience));
  lent.reset();
  EXPECT_TRUE(text_of(called) == "one " + large);
  EXPECT_EQ(caller_->underlying().stats().zero_copy_sends, fetches() ? 1U : 0U);
}

TEST_P(rpc_services, pass_on_their_own_codes_but_never_that_a_call_has_not_run) {
  enum class code : std::int8_t { conflict = -7 };
  start_both();
  rpc::client onward(*loop_, vacant_address());
  service_->add("fail", [](rpc::request& /*asked*/) -> answer {
    co_return std::unexpected(error::application(code::conflict, "too old").with_context("put"));
  });
  service_->add("forward", [&](rpc::request& /*asked*/) -> answer {
    const auto outcome = co_await onward.call("echo");
    EXPECT_FALSE(rpc::may_have_run(outcome.error()));
    co_return std::unexpected(outcome.error());
  });
  const error own = call("fail").wait().error();
  EXPECT_TRUE(own == errc::application && own.application_code() == -7 && own.system_errno() == 0);
  EXPECT_EQ(own.reply(), "put: too old");
  EXPECT_TRUE(rpc::may_have_run(own));
  const error passed = call("forward").wait().error();
  EXPECT_TRUE(passed == errc::refused && rpc::may_have_run(passed));
  EXPECT_TRUE(rpc::may_have_run(error(passed.kind(), passed.reply())));
  EXPECT_FALSE(rpc::may_have_run(call("unknown").wait().error()));
}

TEST_P(rpc_services, know_that_a_call_which_waited_on_its_connection_has_not_run) {
  serve({.connection = narrow()});
  caller_.emplace(*loop_, secured(listener_.address()));
  auto connected = start(caller_->connect());
  server_ = run(listener_.accept()).value();
  next_text(server_);
  start(server_.send("rdmioSRV\2\0\0\0\x40\0\0\0\0\0\0\1\0\0\0\0"sv));
  ASSERT_OK(connected.wait());
  auto sent = call("echo", pattern(4 * kib - 100));
  auto filling = call("echo", pattern(kib));
  auto timed = call("echo", "stuck", 5ms);
  auto stuck = call("echo", "stuck");
  EXPECT_FALSE(rpc::may_have_run(timed.wait().error()));
  listener_.close();
  server_.abort();
  EXPECT_TRUE(rpc::may_have_run(sent.wait().error()));
  EXPECT_FALSE(rpc::may_have_run(stuck.wait().error()));
}

TEST_P(rpc_services, count_calls_errors_and_latencies_for_each_method) {
  start_both();
  for (int count = 0; count < 3; ++count) EXPECT_OK(call("echo").wait());
  EXPECT_FAILS(call("big", "no number").wait(), errc::io_error);
  EXPECT_FAILS(call("unknown").wait(), errc::unsupported);
  auto slow = call("hold");
  ASSERT_TRUE(holds(1));
  idle(30ms);
  slow.cancel();
  ASSERT_TRUE(eventually([&] { return service_->stats().back().calls == 1; }));

  const std::vector<method_stats> counted = service_->stats();
  ASSERT_EQ(counted.size(), 3U);
  EXPECT_GE(counted.back().total_latency, 30ms);
  const std::string text = prometheus_text().add(counted, {{"host", "a"}}).str();
  for (const char* const line :
       {"# TYPE rdmio_rpc_latency_seconds histogram\n",
        "rdmio_rpc_calls_total{host=\"a\",method=\"echo\"} 3\n",
        "rdmio_rpc_errors_total{host=\"a\",method=\"echo\"} 0\n",
        "rdmio_rpc_errors_total{host=\"a\",method=\"big\"} 1\n",
        "rdmio_rpc_errors_total{host=\"a\",method=\"hold\"} 1\n",
        "rdmio_rpc_latency_seconds_bucket{host=\"a\",method=\"hold\",le=\"0.025\"} 0\n",
        "rdmio_rpc_latency_seconds_bucket{host=\"a\",method=\"hold\",le=\"+Inf\"} 1\n",
        "rdmio_rpc_latency_seconds_count{host=\"a\",method=\"echo\"} 3\n"})
    EXPECT_TRUE(text.contains(line)) << line << text;
}

}  // namespace
}  // namespace rdmio::test
