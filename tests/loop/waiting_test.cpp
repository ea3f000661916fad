#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include <rdmio/loop.hpp>
#include <rdmio/task_group.hpp>

#include <array>
#include <vector>

#include "base/descriptor.hpp"
#include "loop/fixture.hpp"
#include "loop/loop_core.hpp"
#include "support/usage.hpp"

namespace rdmio::test {
namespace {

using detail::descriptor;

struct socket_pair {
  socket_pair() {
    int ends[2] = {-1, -1};
    EXPECT_EQ(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    near = descriptor(ends[0]);
    far = descriptor(ends[1]);
  }

  void make_readable() const { EXPECT_EQ(::write(far.get(), "x", 1), 1); }

  descriptor near;
  descriptor far;
};

/// A descriptor that becomes readable by itself.
descriptor alarm_after(std::chrono::milliseconds delay) {
  descriptor alarm(::timerfd_create(CLOCK_MONOTONIC, 0));
  const itimerspec setting{.it_interval = {},
                           .it_value = {.tv_sec = 0, .tv_nsec = duration(delay).count()}};
  EXPECT_EQ(::timerfd_settime(alarm.get(), 0, &setting, nullptr), 0);
  return alarm;
}

bool readable_within(int fd, std::chrono::milliseconds limit) {
  pollfd wanted{.fd = fd, .events = POLLIN, .revents = 0};
  return ::poll(&wanted, 1, static_cast<int>(limit.count())) == 1;
}

class wait_modes : public testing::TestWithParam<wait_mode> {
 protected:
  loop loop_{{.wait = GetParam()}};
};

std::string name_of(const testing::TestParamInfo<wait_mode>& mode) {
  return std::array{"adaptive", "spin", "sleep"}[static_cast<int>(mode.param)];
}

INSTANTIATE_TEST_SUITE_P(, wait_modes,
                         testing::Values(wait_mode::adaptive, wait_mode::spin, wait_mode::sleep),
                         name_of);

TEST_P(wait_modes, a_timer_never_fires_early) {
  for (const duration delay : {1us, 30us, 100us, 1500us, 20'000us}) {
    const time_point start = std::chrono::steady_clock::now();
    EXPECT_OK(loop_.run(loop_.sleep(delay).timeout(patience)));
    EXPECT_GE(std::chrono::steady_clock::now() - start, delay);
    EXPECT_LT(std::chrono::steady_clock::now() - start, patience / 2);
  }
}

TEST_P(wait_modes, a_descriptor_ends_the_wait) {
  const descriptor alarm = alarm_after(10ms);
  const time_point start = loop_.now();
  EXPECT_OK(loop_.run(loop_.readable(alarm.get()).timeout(patience)));
  EXPECT_TRUE(readable_within(alarm.get(), 0ms));
  EXPECT_LT(loop_.now() - start, patience / 2);
}

TEST_P(wait_modes, a_busy_task_starves_neither_timers_nor_descriptors) {
  const descriptor alarm = alarm_after(5ms);
  pending input(loop_, loop_.readable(alarm.get()));
  pending nap(loop_, loop_.sleep(5ms));
  loop_.run([&]() -> task<> {
    const time_point deadline = loop_.now() + patience;
    while (!(input.done() && nap.done()) && loop_.now() < deadline) (void)co_await loop_.yield();
  });
  EXPECT_TRUE(input.done());
  EXPECT_TRUE(nap.done());
}

TEST_P(wait_modes, only_spin_keeps_the_processor) {
  const auto idle = [&](duration span) { EXPECT_OK(loop_.run(loop_.sleep(span))); };
  // Page faults can sleep too.
  idle(1ms);
  const long sleeps = sleep_count();
  const duration used = processor_time();
  for (int nap = 0; nap < 10; ++nap) idle(20ms);
  if (GetParam() == wait_mode::spin) {
    EXPECT_LT(sleep_count() - sleeps, 5);
  } else {
    EXPECT_GT(sleep_count() - sleeps, 0);
    EXPECT_LT(processor_time() - used, 50ms);
  }
}

class descriptors : public manual_loop {
 protected:
  void idle() { EXPECT_OK(loop_.run(loop_.sleep(1s))); }

  socket_pair sockets_;
  int fd_ = sockets_.near.get();
};

TEST_F(descriptors, readers_and_writers_of_one_wait_apart) {
  std::array<char, 65536> bytes{};
  while (::write(fd_, bytes.data(), bytes.size()) > 0) {
  }
  pending reader(loop_, loop_.readable(fd_));
  pending other_reader(loop_, loop_.readable(fd_));
  pending writer(loop_, loop_.writable(fd_));
  idle();
  EXPECT_FALSE(reader.done() || other_reader.done() || writer.done());

  sockets_.make_readable();
  EXPECT_OK(reader.wait());
  EXPECT_OK(other_reader.wait());
  idle();
  EXPECT_FALSE(writer.done());

  while (::read(sockets_.far.get(), bytes.data(), bytes.size()) > 0) {
  }
  EXPECT_OK(writer.wait());
}

TEST_F(descriptors, cancelling_one_wait_leaves_the_other) {
  pending kept(loop_, loop_.readable(fd_));
  EXPECT_FAILS(loop_.run(loop_.readable(fd_).timeout(1s)), errc::timed_out);
  sockets_.make_readable();
  EXPECT_OK(kept.wait());
}

TEST_F(descriptors, a_withdrawn_wait_frees_its_number_for_reuse) {
  {
    task_group group(loop_);
    group.spawn(loop_.readable(fd_));
    idle();
  }
  const socket_pair fresh;
  ASSERT_EQ(::dup2(fresh.near.get(), fd_), fd_);
  fresh.make_readable();
  EXPECT_OK(loop_.run(loop_.readable(fd_).timeout(1s)));
}

TEST_F(descriptors, a_hang_up_counts_as_ready) {
  pending reader(loop_, loop_.readable(fd_));
  sockets_.far.reset();
  EXPECT_OK(reader.wait());
}

TEST_F(descriptors, input_that_has_arrived_beats_its_deadline) {
  pending reader(loop_, loop_.readable(fd_).timeout(1s));
  sockets_.make_readable();
  clock_.advance(1h);
  EXPECT_OK(reader.wait());
}

TEST_F(descriptors, a_regular_file_is_always_ready_and_a_bad_number_is_an_error) {
  const descriptor file(::memfd_create("regular", 0));
  EXPECT_OK(loop_.run(loop_.readable(file.get())));
  EXPECT_OK(loop_.run(loop_.writable(file.get())));
  EXPECT_FAILS(loop_.run(loop_.readable(-1)), errc::invalid_argument);
}

TEST_F(descriptors, many_may_be_ready_at_once) {
  const std::vector<socket_pair> many(200);
  std::size_t ready = 0;
  for (const auto& sockets : many) {
    loop_.readable(sockets.near.get()).then([&](const result<>& input) { ready += input ? 1 : 0; });
    sockets.make_readable();
  }
  loop_.run();
  EXPECT_EQ(ready, many.size());
}

TEST(making_a_loop, throws_when_descriptors_have_run_out) {
  const auto attempt = [] {
    try {
      const loop made;
    } catch (const std::system_error& thrown) {
      return thrown.code().value();
    }
    return 0;
  };
  // UndefinedBehaviorSanitizer needs a descriptor to check a type that it has not met yet.
  EXPECT_EQ(std::system_error(EMFILE, std::generic_category(), "").code().value(), EMFILE);
  rlimit usual{};
  ASSERT_EQ(::getrlimit(RLIMIT_NOFILE, &usual), 0);
  const rlimit none{.rlim_cur = 0, .rlim_max = usual.rlim_max};
  ASSERT_EQ(::setrlimit(RLIMIT_NOFILE, &none), 0);
  const int number = attempt();
  ::setrlimit(RLIMIT_NOFILE, &usual);
  EXPECT_EQ(number, EMFILE);
}

class embedding : public testing::Test {
 protected:
  /// Drives the loop as another event loop would. Returns how many turns that took.
  int host_until_done(const pending<result<>>& work) {
    for (int turns = 1;; ++turns) {
      loop_.poll();
      if (work.done()) return turns;
      if (loop_.arm() && !readable_within(loop_.fd(), 20s)) throw std::runtime_error("no wake-up");
    }
  }

  loop loop_;
};

TEST_F(embedding, timers_and_descriptors_wake_the_host_without_spinning) {
  const descriptor alarm = alarm_after(60ms);
  const pending input(loop_, loop_.readable(alarm.get()));
  const pending late(loop_, loop_.sleep(40ms));
  const pending early(loop_, loop_.sleep(20ms));
  EXPECT_LT(host_until_done(early) + host_until_done(late) + host_until_done(input), 20);
}

TEST_F(embedding, a_timer_started_after_arming_needs_only_another_arm) {
  const pending distant(loop_, loop_.sleep(1h));
  EXPECT_TRUE(loop_.arm());
  const pending near(loop_, loop_.sleep(10ms));
  EXPECT_TRUE(!loop_.arm() || readable_within(loop_.fd(), 20s));
  host_until_done(near);
  EXPECT_FALSE(distant.done());
}

TEST_F(embedding, the_first_poll_after_arming_counts_as_a_wake_up) {
  loop_.poll();
  ASSERT_TRUE(loop_.arm());
  EXPECT_EQ(loop_.stats().wake_ups, 0);
  loop_.poll();
  loop_.poll();
  EXPECT_EQ(loop_.stats().wake_ups, 1);
}

TEST_F(embedding, arm_refuses_while_there_is_work) {
  loop_.spawn(as_task(loop_.yield()));
  EXPECT_FALSE(loop_.arm());
  EXPECT_TRUE(loop_.poll());
  EXPECT_FALSE(loop_.arm());
  EXPECT_TRUE(loop_.poll());
  EXPECT_TRUE(loop_.arm());
  EXPECT_FALSE(loop_.poll());
}

TEST_F(embedding, the_descriptor_is_readable_only_while_there_is_work) {
  EXPECT_TRUE(loop_.arm());
  EXPECT_FALSE(readable_within(loop_.fd(), 0ms));
  bool called = false;
  loop_.handle().post([&] { called = true; });
  EXPECT_TRUE(readable_within(loop_.fd(), 0ms));
  EXPECT_TRUE(loop_.poll());
  EXPECT_TRUE(called);
  EXPECT_TRUE(loop_.arm());
  EXPECT_FALSE(readable_within(loop_.fd(), 0ms));
}

TEST(spinning_loop, looks_at_its_timers_whenever_a_slow_task_yields) {
  loop owner({.wait = wait_mode::spin});
  const int chunks = owner.run([&]() -> task<int> {
    // Idle turns teach the loop to look at the clock rarely.
    (void)co_await owner.sleep(5ms);
    int count = 0;
    for (; count < 5; ++count) {
      bool fired = false;
      owner.sleep(1ns).then([&](const result<>& /*slept*/) { fired = true; });
      (void)co_await owner.yield();
      (void)co_await owner.yield();
      if (!fired) break;
    }
    co_return count;
  });
  EXPECT_EQ(chunks, 5);
}

TEST(spinning_loop, stops_polling_an_idle_source_only_beside_a_busy_one) {
  struct source final : detail::poller {
    virtual ~source() = default;
    bool poll() noexcept override { return busy; }
    void arm() noexcept override {}

    bool busy = false;
  };
  loop owner({.wait = wait_mode::spin});
  source idle;
  source other;
  detail::core_of(owner).heat(idle);
  detail::core_of(owner).heat(other);
  const auto spin = [&] {
    for (int round = 0; round < 20; ++round) owner.run(owner.sleep(2ms)).value();
  };
  spin();
  EXPECT_TRUE(idle.linked());
  other.busy = true;
  spin();
  EXPECT_FALSE(idle.linked());
  EXPECT_TRUE(other.linked());
}

}  // namespace
}  // namespace rdmio::test
