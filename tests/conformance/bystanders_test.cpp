// What a cancelled operation takes along, and what it spares.

#include <random>

#include "conformance/window_fixture.hpp"

namespace rdmio::test {
namespace {

using bystanders = window_case;
INSTANTIATE_TEST_SUITE_P(
    , bystanders, testing::ValuesIn(subjects_but({"verbs_", "shared_connectx", "shared_rxe"})),
    subject_name);

task<> announce(connection& to, std::string text) { (void)co_await to.send(text); }

TEST_P(bystanders, a_write_stops_half_way_without_the_peers_help) {
  const std::stop_source stop;
  auto writing = start(long_write(stop));
  stop.request_stop();
  EXPECT_FAILS(writing.wait(), errc::cancelled);
  spoil(source_, '\xff');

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

TEST_P(bystanders, tasks_that_are_destroyed_let_go_of_their_memory_at_once) {
  const std::string content = pattern(200 * kib);
  buffer sent = holding(server_.allocate(content.size()), content);
  buffer read = blank(target_.size());
  {
    task_group doomed(*loop_);
    doomed.spawn(server_.send(sent));
    doomed.spawn(server_.read(read, there_));
    doomed.spawn(server_.write(source_, there_));
    loop_->poll();
  }
  for (buffer* each : {&sent, &read, &source_}) spoil(*each, '\xff');
  for (const std::string& each : arrivals()) EXPECT_TRUE(each == content);
  EXPECT_FALSE(target_.contains("\xff\xff\xff\xff"));
  EXPECT_EQ(text_of(read).find_first_not_of('\xff'), std::string_view::npos);
}

TEST_P(bystanders, a_window_that_is_cut_fails_only_its_own_transfers_and_their_notices) {
  for (const bool destroyed : {true, false}) {
    std::string bytes(target_.size(), '.');
    window doomed = finish(*other_, client_.expose(bytes, rights::read_write)).value();
    const remote_window named = doomed.remote();
    finish(*other_, client_.send("exposed")).value();
    finish(*loop_, server_.receive()).value();

    const std::string small(8, 'x');
    std::string copy(8, ' ');
    std::vector<result<>> cut;
    std::vector<result<>> spared;
    task_group requests(*loop_);
    if (destroyed) {
      doomed = {};
    } else {
      EXPECT_OK(other_->run(doomed.revoke().timeout(0s)));
    }
    requests.spawn([&]() -> task<> {
      EXPECT_OK(co_await loop_->yield());
      spared.push_back(co_await server_.write_then_send(small, there_, 8, "spared"));
    });
    // They start before the server has heard of that.
    const auto note = [&cut](const result<>& outcome) { cut.push_back(outcome); };
    server_.write_then_send(small, named, 0, "doomed").then(note);
    server_.write(small, there_).then(note);
    server_.send("doomed too").then(note);
    server_.read(copy, named).then(note);
    server_.write(source_, named).then(note);
    ASSERT_TRUE(with_other_loop([&] { return requests.size() == 0 && cut.size() == 5; }));
    EXPECT_FAILS(cut.front(), errc::access_denied, "cut off");
    for (const result<>& each : cut) EXPECT_FALSE(each.has_value());
    EXPECT_OK(spared.at(0));
    EXPECT_EQ(arrivals(), std::vector<std::string>{"spared"});
    EXPECT_EQ(bytes.find_first_not_of('.'), std::string::npos);
    EXPECT_EQ(target_.substr(0, 16), std::string(8, '\0') + small);
  }
}

TEST_P(bystanders, a_hundred_requests_go_on_while_a_third_are_cancelled) {
  constexpr std::size_t count = 100;
  const std::size_t slot = target_.size() / count / 8 * 8;
  // The peer runs, is busy, or is stopped.
  for (const std::size_t peers_turn : {std::size_t{1}, std::size_t{10}, count}) {
    std::minstd_rand random(peers_turn);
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
        outcome = co_await server_.send(own).stop_on(token);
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
      spoil(own, '\xff');
      poisoned.push_back(std::move(own));
      outcomes[number] = outcome;
    };
    task_group requests(*loop_);
    for (std::size_t number = 0; number < count; ++number) requests.spawn(request(number));
    for (std::size_t cancelled = 0; cancelled < count / 3; ++cancelled) {
      loop_->poll();
      if ((cancelled + 1) % peers_turn == 0) other_->poll();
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
