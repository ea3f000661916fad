// Work and values that cross threads: offload, loop_handle::run, channels and semaphores.

#include <rdmio/rdmio.hpp>

#include <poll.h>

#include <atomic>
#include <latch>
#include <thread>

#include "loop/workers.hpp"
#include "support/checks.hpp"
#include "support/pending.hpp"

namespace rdmio::test {
namespace {

using namespace std::chrono_literals;

/// A loop that runs on a thread of its own.
class running_loop {
 public:
  ~running_loop() { stopping_.set(); }

  loop& owner() { return loop_; }

 private:
  loop loop_;
  event stopping_;
  std::jthread thread_{[this] { EXPECT_OK(loop_.run(stopping_.wait())); }};
};

TEST(offloading, yields_values_errors_and_exceptions_from_another_thread) {
  loop home;
  EXPECT_NE(home.run(home.offload(std::this_thread::get_id)), std::this_thread::get_id());
  EXPECT_OK(home.run(home.offload([] {})));
  EXPECT_FAILS(
      home.run(home.offload([]() -> result<int> { return std::unexpected(errc::io_error); })),
      errc::io_error);
  EXPECT_THROW((void)home.run(home.offload([] { throw std::range_error("far"); })),
               std::range_error);
}

TEST(offloading, cancels_only_a_function_that_has_not_started) {
  loop home({.worker_threads = 1});
  std::latch started(1);
  std::latch go(1);
  pending first(home, home.offload([&] {
    started.count_down();
    go.wait();
    return 7;
  }));
  started.wait();
  first.cancel();
  bool ran = false;
  EXPECT_FAILS(home.run(home.offload([&] { ran = true; }).timeout(5ms)), errc::timed_out);
  // The library has threads of its own.
  EXPECT_OK(home.run(detail::run_blocking(detail::core_of(home), [] { return result<>(); })));
  EXPECT_FALSE(first.done());
  go.count_down();
  EXPECT_EQ(first.wait(), 7);
  EXPECT_OK(home.run(home.offload([] {})));
  EXPECT_FALSE(ran);
}

TEST(offloading, keeps_the_frame_of_a_task_that_is_destroyed) {
  for (const bool whole_loop : {false, true}) {
    std::optional<loop> home(std::in_place);
    std::optional<task_group> group(std::in_place, *home);
    std::atomic<bool> started = false;
    bool intact = false;
    const auto borrow = [&]() -> task<> {
      const std::string local(100, 'x');
      (void)co_await home->offload([&] {
        started = true;
        std::this_thread::sleep_for(20ms);
        intact = local == std::string(100, 'x');
      });
    };
    whole_loop ? home->spawn(borrow) : group->spawn(borrow);
    home->poll();
    while (!started) std::this_thread::yield();
    group.reset();
    if (whole_loop) home.reset();
    EXPECT_TRUE(intact);
  }
}

TEST(offloading, a_function_that_waits_for_its_loop_is_let_go_when_that_ends) {
  std::optional<loop> home(std::in_place);
  const event begun;
  home->spawn(home->offload([&, handle = home->handle()] {
    const auto for_ever = [&] {
      begun.set();
      return event().wait();
    };
    EXPECT_FAILS(handle.run(for_ever), errc::closed);
  }));
  EXPECT_OK(home->run(begun.wait().timeout(patience)));
  home.reset();
}

TEST(a_plain_thread, runs_work_on_a_loop_and_gets_its_outcome) {
  running_loop other;
  loop& home = other.owner();
  const loop_handle handle = home.handle();
  const auto where = []() -> task<std::thread::id> { co_return std::this_thread::get_id(); };
  EXPECT_NE(handle.run(where()).value(), std::this_thread::get_id());
  EXPECT_FAILS(handle.run([&] { return home.sleep(1h).timeout(1ms); }), errc::timed_out);
  EXPECT_OK(handle.run(channel<int>(1).send(1)));
  const auto nested = [&]() -> task<> { co_return (void) handle.run(where); };
  EXPECT_THROW((void)handle.run(nested), std::logic_error);
}

TEST(a_plain_thread, is_let_go_when_the_loop_is_destroyed) {
  std::optional<loop> home(std::in_place);
  const loop_handle handle = home->handle();
  const event begun;
  const auto for_ever = [&] {
    begun.set();
    return event().wait();
  };
  std::jthread waiting([&] { EXPECT_FAILS(handle.run(for_ever), errc::closed); });
  EXPECT_OK(home->run(begun.wait().timeout(patience)));
  home.reset();
  waiting.join();
  EXPECT_FAILS(handle.run(for_ever), errc::closed);
  EXPECT_FAILS(loop_handle().run(for_ever), errc::closed);
}

TEST(posting, wakes_only_a_loop_that_has_gone_to_sleep) {
  loop home;
  const auto post_raises_an_event = [&] {
    bool ran = false;
    home.handle().post([&] { ran = true; });
    pollfd watched{.fd = home.fd(), .events = POLLIN, .revents = 0};
    const bool raised = ::poll(&watched, 1, 0) == 1;
    home.poll();
    EXPECT_TRUE(ran);
    return raised;
  };
  ASSERT_TRUE(home.arm());
  EXPECT_TRUE(post_raises_an_event());
  EXPECT_FALSE(post_raises_an_event());
  ASSERT_TRUE(home.arm());
  EXPECT_TRUE(post_raises_an_event());
}

TEST(across_loops, no_value_or_permit_is_lost_to_a_deadline) {
  constexpr int count = 4000;
  const channel<int> values(3);
  const semaphore lock(1);
  std::vector<int> seen(count);
  int guarded = 0;
  const auto take = [&](loop& home) -> task<> {
    for (;;) {
      const auto [first, value, slept] = co_await when_any(values.receive(), home.sleep(5us));
      if (!value) continue;
      if (!*value) co_return;
      result<permit> held = std::unexpected(errc::timed_out);
      while (!held) held = co_await lock.acquire().timeout(5us);
      ++seen.at(**value);
      ++guarded;
    }
  };
  {
    std::vector<std::jthread> takers(3);
    for (std::jthread& each : takers) {
      each = std::jthread([&] {
        loop home({.wait = wait_mode::sleep});
        home.run(take(home));
      });
    }
    loop home;
    for (int value = 0; value < count; ++value) {
      while (!home.run(values.send(value).timeout(20us))) continue;
    }
    values.close();
  }
  EXPECT_EQ(guarded, count);
  EXPECT_EQ(std::ranges::count(seen, 1), count);
}

}  // namespace
}  // namespace rdmio::test
