// The ways in which other threads reach a loop.

#include <rdmio/rdmio.hpp>

#include <array>
#include <atomic>
#include <csignal>
#include <latch>
#include <thread>
#include <vector>

#include "loop/workers.hpp"
#include "support/checks.hpp"
#include "support/pending.hpp"

namespace rdmio::test {
namespace {

using namespace std::chrono_literals;

constexpr int rounds = 500;

class other_threads : public testing::TestWithParam<wait_mode> {
 protected:
  template <operation Operation>
  auto run(Operation work) {
    return loop_.run(std::move(work).timeout(patience));
  }

  loop loop_{{.wait = GetParam()}};
};

std::string name_of(const testing::TestParamInfo<wait_mode>& mode) {
  return std::array{"adaptive", "spin", "sleep"}[static_cast<int>(mode.param)];
}

INSTANTIATE_TEST_SUITE_P(, other_threads,
                         testing::Values(wait_mode::adaptive, wait_mode::spin, wait_mode::sleep),
                         name_of);

TEST_P(other_threads, posts_run_once_and_in_each_threads_order) {
  constexpr int posts = 5000;
  std::array<int, 4> next{};
  int in_order = 0;
  int left = posts * static_cast<int>(next.size());
  oneshot<> finished;
  std::vector<std::jthread> posters;
  posters.reserve(next.size());
  for (int& expected : next) {
    posters.emplace_back([&, handle = loop_.handle()] {
      for (int number = 0; number < posts; ++number) {
        handle.post([&, number] {
          in_order += number == expected++ ? 1 : 0;
          if (--left == 0) finished.sender().set();
        });
      }
    });
  }
  EXPECT_OK(run(finished.wait()));
  EXPECT_EQ(in_order, 4 * posts);
}

TEST_P(other_threads, a_oneshot_wakes_its_loop) {
  for (int round = 0; round < rounds / 5; ++round) {
    oneshot<std::string> answer;
    const std::jthread giver([round, done = answer.sender()]() mutable {
      std::this_thread::sleep_for(2us * round);
      done.set(std::to_string(round));
    });
    ASSERT_EQ(run(answer.wait()).value(), std::to_string(round));
  }
}

TEST_P(other_threads, a_stop_token_wakes_its_loop) {
  for (int round = 0; round < rounds / 5; ++round) {
    std::stop_source stop;
    const std::jthread stopper([&] {
      std::this_thread::sleep_for(2us * round);
      stop.request_stop();
    });
    ASSERT_EQ(run(loop_.sleep(1h).stop_on(stop.get_token())).error().kind(), errc::cancelled);
  }
}

TEST(races, a_value_that_meets_a_deadline_is_not_lost) {
  loop owner;
  for (int round = 0; round < rounds; ++round) {
    oneshot<int> answer;
    const std::jthread giver([round, done = answer.sender()]() mutable { done.set(round); });
    auto value = owner.run(answer.wait().timeout(200ns * round));
    if (!value) value = owner.run(answer.wait().timeout(patience));
    ASSERT_EQ(value.value(), round);
  }
}

TEST(races, a_stop_that_comes_as_an_operation_ends_touches_no_later_one) {
  loop owner;
  for (int round = 0; round < rounds; ++round) {
    std::stop_source stop;
    const std::jthread stopper([&] { stop.request_stop(); });
    const auto slept = owner.run(owner.sleep(200ns * round).stop_on(stop.get_token()));
    ASSERT_TRUE(slept || slept.error() == errc::cancelled);
    ASSERT_OK(owner.run(owner.sleep(1us)));
  }
}

TEST(races, posts_values_and_stops_may_meet_a_loop_that_is_being_destroyed) {
  const auto held = std::make_shared<int>(0);
  for (int round = 0; round < rounds; ++round) {
    auto doomed = std::make_unique<loop>();
    oneshot<> answer;
    std::stop_source stop;
    doomed->spawn(answer.wait());
    doomed->spawn(doomed->sleep(1h).stop_on(stop.get_token()));
    doomed->poll();
    std::latch ready(2);
    const std::jthread other([&, handle = doomed->handle(), done = answer.sender()]() mutable {
      ready.arrive_and_wait();
      handle.post([held] {});
      done.set();
      stop.request_stop();
      handle.post([held] {});
    });
    ready.arrive_and_wait();
    doomed.reset();
  }
  EXPECT_EQ(held.use_count(), 1);
}

TEST(workers, run_blocking_calls_off_the_loop_with_signals_blocked) {
  loop owner;
  const auto blocked = owner.run(detail::run_blocking(detail::core_of(owner), []() -> result<bool> {
    sigset_t mask;
    pthread_sigmask(SIG_SETMASK, nullptr, &mask);
    return sigismember(&mask, SIGINT) == 1;
  }));
  EXPECT_TRUE(blocked.value());
}

TEST(workers, keep_to_their_limit) {
  for (const unsigned limit : {0U, 2U}) {
    loop owner({.worker_threads = limit});
    std::atomic<unsigned> inside = 0;
    const auto call = [&, home = std::this_thread::get_id()]() -> result<> {
      EXPECT_LE(++inside, std::max(limit, 1U));
      EXPECT_EQ(std::this_thread::get_id() == home, limit == 0);
      std::this_thread::sleep_for(2ms);
      --inside;
      return {};
    };
    std::vector<task<result<>>> waits;
    while (waits.size() < 10) waits.push_back(detail::run_blocking(detail::core_of(owner), call));
    for (const auto& outcome : owner.run(when_all(std::move(waits)))) EXPECT_OK(outcome);
  }
}

TEST(workers, calls_that_were_given_up_hold_up_no_later_one) {
  loop owner({.worker_threads = 2});
  const auto released = std::make_shared<std::latch>(1);
  const auto started = std::make_shared<std::atomic<int>>(0);
  const auto hang = [&] {
    return detail::run_blocking(detail::core_of(owner), [released, started]() -> result<> {
      ++*started;
      released->wait();
      return {};
    });
  };
  for (int round = 1; round <= 5; ++round) {
    pending first(owner, hang());
    pending second(owner, hang());
    for (duration waited{}; *started < 2 * round && waited < patience; waited += 1ms)
      owner.run(owner.sleep(1ms)).value();
    EXPECT_FAILS(owner.run(hang().timeout(1ms)), errc::timed_out);
    first.cancel();
    second.cancel();
    EXPECT_FALSE(first.wait() || second.wait());
  }
  auto quick = detail::run_blocking(detail::core_of(owner), [] { return result<>(); });
  EXPECT_OK(owner.run(std::move(quick).timeout(patience)));
  EXPECT_EQ(*started, 10) << "a call that was given up in the queue must not start";
  released->count_down();
}

TEST(a_loop, that_another_thread_runs_says_so) {
  loop shared;
  std::string said;
  shared.run([&]() -> task<> {
    std::jthread([&] {
      try {
        shared.run(shared.yield()).value();
      } catch (const std::logic_error& thrown) {
        said = thrown.what();
      }
    }).join();
    (co_await shared.yield()).value();
  });
  EXPECT_TRUE(said.contains("another thread is running")) << said;
}

TEST(workers, a_call_that_hangs_holds_up_neither_cancelling_nor_the_loops_end) {
  // Static, because nothing joins the call's thread.
  static std::atomic<bool> released;
  static std::atomic<bool> begun;
  static std::atomic<bool> ended;
  released = begun = ended = false;
  {
    loop owner;
    auto wait = detail::run_blocking(detail::core_of(owner), []() -> result<> {
      begun = true;
      begun.notify_one();
      while (!released) std::this_thread::sleep_for(1ms);
      ended = true;
      return {};
    });
    pending waiting(owner, std::move(wait));
    // One that is given up before it begins is never made.
    begun.wait(false);
    waiting.cancel();
    EXPECT_FAILS(waiting.wait(), errc::cancelled);
  }
  released = true;
  for (duration waited{}; !ended && waited < patience; waited += 1ms)
    std::this_thread::sleep_for(1ms);
  EXPECT_TRUE(ended);
}

}  // namespace
}  // namespace rdmio::test
