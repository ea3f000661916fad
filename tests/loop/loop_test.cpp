#include <rdmio/loop.hpp>
#include <rdmio/oneshot.hpp>
#include <rdmio/task_group.hpp>

#include <algorithm>
#include <functional>
#include <memory>
#include <random>
#include <vector>

#include "loop/fixture.hpp"
#include "support/usage.hpp"

namespace rdmio::test {
namespace {

using running = manual_loop;
using timers = manual_loop;
using handles = manual_loop;

TEST_F(running, returns_at_once_with_nothing_to_do) {
  loop_.run();
  EXPECT_FALSE(loop_.poll());
  EXPECT_EQ(elapsed(), 0s);
}

TEST_F(running, stop_ends_the_current_or_the_next_run_and_no_other) {
  loop_.spawn(note_after(5s, 'a'));
  loop_.stop();
  loop_.run();
  EXPECT_EQ(elapsed(), 0s);

  loop_.sleep(1s).then([&](const result<>&) { loop_.stop(); });
  loop_.run();
  EXPECT_EQ(elapsed(), 1s);

  loop_.run();
  EXPECT_EQ(trace_, "a");
}

TEST_F(running, stop_does_not_cut_short_a_run_that_has_work) {
  loop_.stop();
  EXPECT_EQ(loop_.run(value_after(1s, 7)), 7);
}

TEST_F(running, from_inside_itself_is_refused) {
  loop_.run([&]() -> task<> {
    EXPECT_THROW(loop_.run(), std::logic_error);
    EXPECT_THROW(loop_.poll(), std::logic_error);
    EXPECT_THROW(loop_.run(note_after(1s, 'x')), std::logic_error);
    co_await note_after(2s, 'a');
  });
  EXPECT_EQ(trace_, "a");
}

TEST_F(running, another_loop_inside_a_task_leaves_this_one_current) {
  loop_.spawn([&]() -> task<> {
    loop inner;
    EXPECT_OK(inner.run(inner.yield()));
    note_after(1s, 'a').then([&] { trace_ += 'b'; });
    co_return;
  });
  loop_.run();
  EXPECT_EQ(trace_, "ab");
}

TEST_F(timers, fire_by_deadline_and_then_by_start_order_whatever_is_cancelled) {
  using firing = std::pair<duration, int>;
  std::mt19937 random(1);
  std::vector<firing> expected;
  std::vector<firing> fired;
  std::stop_source stop;
  for (int number = 0; number < 2000; ++number) {
    const duration delay = 1s * (1 + random() % 100);
    const bool doomed = random() % 3 == 0;
    if (!doomed || delay <= 30s) expected.emplace_back(delay, number);
    loop_.sleep(delay)
        .stop_on(doomed ? stop.get_token() : std::stop_token())
        .then([&, number](const result<>& slept) {
          if (slept) fired.emplace_back(elapsed(), number);
        });
  }
  loop_.sleep(30'500ms).then([&](const result<>&) { stop.request_stop(); });
  loop_.run();
  std::ranges::sort(expected);
  EXPECT_TRUE(fired == expected);
}

TEST_F(timers, follow_a_clock_that_is_advanced_by_hand) {
  pending nap(loop_, loop_.sleep(10s));
  clock_.advance(10s - 1ns);
  loop_.poll();
  EXPECT_FALSE(nap.done());
  clock_.advance(1ns);
  loop_.poll();
  EXPECT_TRUE(nap.done());
}

TEST_F(timers, a_manual_clock_stands_still_while_there_is_work) {
  loop_.spawn(note_after(1ns, 'b'));
  loop_.spawn([&]() -> task<> {
    for (int turn = 0; turn < 1000; ++turn) (void)co_await loop_.yield();
    trace_ += 'a';
  });
  loop_.run();
  EXPECT_EQ(trace_, "ab");
}

TEST_F(timers, the_longest_sleep_does_not_wrap_around) {
  clock_.advance(1h);
  EXPECT_FAILS(loop_.run(loop_.sleep(duration::max()).timeout(24h)), errc::timed_out);
  EXPECT_OK(loop_.run(loop_.sleep(-1s)));
  EXPECT_EQ(elapsed(), 25h);
}

TEST_F(handles, run_work_in_the_order_of_posting) {
  const loop_handle handle = loop_.handle();
  EXPECT_TRUE(handle.post([&] {
    trace_ += 'a';
    handle.post([&] { trace_ += 'c'; });
  }));
  handle.post([&] { trace_ += 'b'; });
  EXPECT_EQ(trace_, "");
  EXPECT_OK(loop_.run(loop_.sleep(1s)));
  EXPECT_EQ(trace_, "abc");
}

TEST_F(handles, an_exception_comes_from_run_and_loses_no_work) {
  loop_.handle().post([] { throw std::runtime_error("posted"); });
  loop_.handle().post([&] { trace_ += 'a'; });
  EXPECT_EQ(thrown_by([&] { loop_.run(); }), "posted");
  loop_.run();
  EXPECT_EQ(trace_, "a");
}

TEST_F(handles, work_that_posts_itself_lets_tasks_run) {
  int posts = 0;
  std::function<void()> again = [&] {
    if (trace_.empty() && ++posts < 1000) loop_.handle().post(again);
  };
  again();
  loop_.run(note_after(0s, 'a'));
  EXPECT_LT(posts, 1000);
}

TEST(destruction, drops_tasks_callbacks_and_posted_work_uncalled) {
  const auto held = std::make_shared<int>(0);
  const auto descriptors = open_descriptors();
  loop_handle handle;
  EXPECT_FALSE(handle.post([] {}));
  oneshot<> answer;
  auto sender = answer.sender();
  std::stop_source stop;
  {
    loop doomed;
    handle = doomed.handle();
    const auto waiter = [&, held]() -> task<> {
      (void)co_await answer.wait().stop_on(stop.get_token()).timeout(1h);
      ++*held;
    };
    doomed.spawn(waiter);
    doomed.sleep(1h).then([held](const result<>&) { ++*held; });
    doomed.poll();
    doomed.spawn(waiter);
    doomed.yield().then([held](const result<>&) { ++*held; });
    handle.post([held] { ++*held; });
  }
  EXPECT_FALSE(handle.post([held] { ++*held; }));
  sender.set();
  stop.request_stop();
  EXPECT_EQ(*held, 0);
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_EQ(open_descriptors(), descriptors);
}

TEST(destruction, lets_destructors_use_the_loop) {
  const auto held = std::make_shared<int>(0);
  {
    loop doomed;
    const auto farewell = [&](int*) {
      doomed.spawn([held]() -> task<> { co_return; });
      doomed.sleep(1s).then([held](const result<>&) {});
      *held = doomed.handle().post([held] {}) ? -1 : 1;
    };
    doomed.spawn([&, farewell]() -> task<> {
      const std::shared_ptr<int> guard(nullptr, farewell);
      task_group children(doomed);
      children.spawn(doomed.sleep(1h));
      co_await children.join();
    });
    while (doomed.poll()) {
    }
  }
  EXPECT_EQ(*held, 1);
  EXPECT_EQ(held.use_count(), 1);
}

}  // namespace
}  // namespace rdmio::test
