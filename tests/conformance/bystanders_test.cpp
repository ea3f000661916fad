// What a cancelled operation takes along, and what it spares.

#include <random>

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

/// `server_` is the end that cancels, and `client_` its peer, which has exposed `target_`.
class bystanders : public two_loops_case {
 protected:
  void SetUp() override {
    serve({.connection = narrow(mib)});
    ends made = dial_from_other_loop();
    client_ = std::move(made.client);
    server_ = std::move(made.server);
    offered_ =
        finish(*other_, client_.expose(target_, rights::read_write | rights::atomic)).value();
    finish(*other_, client_.send(offered_.remote().encode())).value();
    there_ = remote_window::decode(finish(*loop_, server_.receive()).value().bytes()).value();
  }

  /// Runs both loops until `work` has completed.
  template <operation Operation>
  typename Operation::result_type finish(loop& home, Operation work) {
    pending started(home, std::move(work));
    if (!with_other_loop([&] { return started.done(); })) throw std::runtime_error("it hangs");
    return started.wait();
  }

  /// A write that cannot leave at once on any transport.
  auto long_write(const std::stop_source& stop) {
    return server_.write(source_, there_, ranges_).stop_on(stop.get_token());
  }

  /// All that the peer gets before a last message.
  std::vector<std::string> arrivals() {
    start(server_.send("last"));
    std::vector<std::string> all;
    while (all.emplace_back(finish(*other_, client_.receive()).value().text()) != "last") continue;
    all.pop_back();
    return all;
  }

  std::string target_ = std::string(scaled(8 * mib, 512 * kib), '\0');
  buffer source_ = filled(pattern(target_.size()));
  std::vector<transfer> ranges_ = reversing(target_.size() / 256, 256);
  window offered_;
  remote_window there_;
};

INSTANTIATE_TEST_SUITE_P(, bystanders, testing::ValuesIn(subjects_but({"verbs_", "shared_"})),
                         subject_name);

task<> announce(connection& to, std::string text) { (void)co_await to.send(text); }

TEST_P(bystanders, a_write_stops_half_way_without_the_peers_help) {
  const std::stop_source stop;
  auto writing = start(long_write(stop));
  stop.request_stop();
  EXPECT_FAILS(writing.wait(), errc::cancelled);
  std::ranges::fill(source_.bytes(), std::byte{0xff});

  const std::string later(kib, 'x');
  EXPECT_OK(finish(*loop_, server_.write(later, there_, target_.size() - kib)));
  EXPECT_TRUE(arrivals().empty());
  EXPECT_TRUE(target_.ends_with(later));
  EXPECT_FALSE(target_.contains("\xff\xff\xff\xff"));
  EXPECT_EQ(target_.substr(0, kib), std::string(kib, '\0')) << "all of it has been written";
}

TEST_P(bystanders, a_write_takes_along_all_that_its_request_has_started_behind_it) {
  const std::stop_source stop;
  const std::string flag(8, 'x');
  int dropped = 0;
  const auto count = [&](const auto& outcome) {
    dropped += is_failure(failure_of(outcome), errc::cancelled, "cancelled write") ? 1 : 0;
  };
  task_group children(*loop_);
  const auto request = [&]() -> task<> {
    (void)co_await server_.send("before");
    children.spawn(long_write(stop));
    server_.send("by callback").then(count);
    server_.write(flag, there_).then(count);
    server_.fetch_add(there_, 8, 1).then(count);
    loop_->yield().then([&](const result<>& /*turn*/) { server_.send("from one").then(count); });
    children.spawn(server_.send("spawned"));
    children.spawn(announce(server_, "by a child"));
    std::vector<task<>> joined;
    joined.push_back(announce(server_, "joined"));
    const auto stop_soon = [&]() -> task<> {
      for (int turn = 0; turn < 3; ++turn) (void)co_await loop_->yield();
      stop.request_stop();
    };
    joined.push_back(stop_soon());
    co_await when_all(std::move(joined));
    co_await children.join();
    (void)co_await server_.send("after");
  };
  task_group requests(*loop_);
  requests.spawn(request);
  finish(*loop_, when_all(requests.join()));
  EXPECT_EQ(dropped, 4);
  EXPECT_EQ(arrivals(), (std::vector<std::string>{"before", "after"}));
  EXPECT_EQ(target_.substr(0, 16), std::string(16, '\0'));
}

TEST_P(bystanders, a_request_sends_nothing_until_it_can_know_of_its_cancelled_write) {
  const std::stop_source stop;
  const auto stop_and_announce = [&]() -> task<> {
    stop.request_stop();
    for (int turn = 0; turn < 3; ++turn) (void)co_await loop_->yield();
    EXPECT_FAILS(server_.try_send("tried"), errc::cancelled, "cancelled write");
    const auto added = co_await server_.fetch_add(there_, 0, 1);
    EXPECT_FAILS(added, errc::cancelled, "cancelled write");
    co_await announce(server_, "too early");
  };
  finish(*loop_, when_all(as_task(long_write(stop)), stop_and_announce(), loop_->yield()));
  EXPECT_TRUE(arrivals().empty());
}

TEST_P(bystanders, what_is_joined_or_spawned_with_a_write_is_its_request_whatever_the_form) {
  std::stop_source stop;
  const auto write = [&]() -> task<> { (void)co_await long_write(stop); };
  auto joined = start(when_all(write(), announce(server_, "a joined task"), loop_->yield()));
  stop.request_stop();
  ASSERT_TRUE(with_other_loop([&] { return joined.done(); }));

  stop = {};
  task_group spawned(*loop_);
  spawned.spawn([&] { return long_write(stop); });
  spawned.spawn([&] { return server_.send("from a callable"); });
  loop_->poll();
  spawned.spawn(as_task(server_.send("wrapped")));
  spawned.spawn(announce(server_, "a task that has not had its turn"));
  stop.request_stop();
  ASSERT_TRUE(with_other_loop([&] { return spawned.size() == 0; }));
  EXPECT_TRUE(arrivals().empty());
}

TEST_P(bystanders, other_requests_are_spared) {
  const std::stop_source stop;
  task_group requests(*loop_);
  requests.spawn([&]() -> task<> {
    const auto [written, sent] = co_await when_all(long_write(stop), server_.send("doomed"));
    EXPECT_FAILS(sent, errc::cancelled);
  });
  requests.spawn([&]() -> task<> {
    const std::string flag(8, 'x');
    const auto sent = co_await server_.write_then_send(flag, there_, 0, "written");
    EXPECT_OK(sent);
  });
  requests.spawn(announce(server_, "spawned"));
  loop_->poll();
  start(server_.send("from outside"));
  stop.request_stop();
  EXPECT_EQ(arrivals(), (std::vector<std::string>{"written", "spawned", "from outside"}));
  EXPECT_TRUE(with_other_loop([&] { return requests.size() == 0; }));
  EXPECT_TRUE(target_.starts_with("xxxxxxxx"));
}

TEST_P(bystanders, a_hundred_requests_go_on_while_a_third_are_cancelled) {
  constexpr std::size_t count = 100;
  const std::size_t slot = target_.size() / count / 8 * 8;
  // A card that may be fetching a message cannot be stopped, short of its connection.
  const bool lends = !has_keys();
  for (const bool peer_runs : {true, false}) {
    std::minstd_rand random(peer_runs ? 1 : 2);
    std::array<std::stop_source, count> stops;
    std::array<std::optional<result<>>, count> outcomes;
    std::vector<buffer> poisoned;
    std::vector<std::string> sent;
    const auto request = [&](std::size_t number) -> task<> {
      const std::size_t kind = random() % 4;
      const std::size_t size = 8 + random() % (kind == 0 ? scaled(300 * kib, 140 * kib) : slot - 8);
      const std::string content = pattern(size, number);
      buffer own = holding(server_.allocate(size), content);
      const std::stop_token token = stops[number].get_token();
      result<> outcome;
      if (kind == 0) {
        const memory_view part = lends ? memory_view(own) : memory_view(own.bytes());
        outcome = co_await server_.send(part).stop_on(token);
        if (outcome) sent.push_back(content);
      } else if (kind == 1) {
        outcome = co_await server_.write(own, there_, number * slot).stop_on(token);
        if (outcome && target_.substr(number * slot, size) != content) ADD_FAILURE() << number;
      } else if (kind == 2) {
        outcome = co_await server_.read(own, there_, number * slot).stop_on(token);
        if (outcome && target_.substr(number * slot, size) != text_of(own)) ADD_FAILURE() << number;
      } else {
        const auto found = co_await server_.fetch_add(there_, number * slot, 1).stop_on(token);
        if (!found) outcome = std::unexpected(found.error());
      }
      std::ranges::fill(own.bytes(), std::byte{0xff});
      poisoned.push_back(std::move(own));
      outcomes[number] = outcome;
    };
    task_group requests(*loop_);
    for (std::size_t number = 0; number < count; ++number) requests.spawn(request(number));
    for (std::size_t cancelled = 0; cancelled < count / 3; ++cancelled) {
      loop_->poll();
      if (peer_runs) other_->poll();
      const std::size_t number = random() % count;
      stops[number].request_stop();
      ASSERT_TRUE(eventually([&] { return outcomes[number].has_value(); })) << number;
    }

    std::vector<std::string> got;
    const auto collect = [&]() -> task<result<>> {
      while (got.emplace_back((co_await client_.receive()).value().text()) != "last") continue;
      got.pop_back();
      co_return {};
    };
    pending collecting(*other_, collect());
    ASSERT_TRUE(with_other_loop([&] { return requests.size() == 0; }));
    start(server_.send("last"));
    ASSERT_TRUE(with_other_loop([&] { return collecting.done(); }));
    for (std::size_t number = 0; number < count; ++number) {
      if (stops[number].stop_requested() && !*outcomes[number]) {
        EXPECT_FAILS(*outcomes[number], errc::cancelled);
      } else {
        EXPECT_OK(*outcomes[number]) << number;
      }
    }
    EXPECT_TRUE(std::ranges::is_permutation(got, sent));
    EXPECT_FALSE(target_.contains("\xff\xff\xff\xff"));
    for (const buffer& each : poisoned)
      EXPECT_EQ(text_of(each).find_first_not_of('\xff'), std::string_view::npos);
  }
}

}  // namespace
}  // namespace rdmio::test
