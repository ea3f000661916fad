#include <rdmio/rdmio.hpp>

#include <unistd.h>

#include <csignal>
#include <latch>
#include <thread>

#include "loop/fixture.hpp"

namespace rdmio::test {
namespace {

bool is_blocked(int number) {
  sigset_t now;
  pthread_sigmask(SIG_BLOCK, nullptr, &now);
  return sigismember(&now, number) == 1;
}

TEST(signals, are_kept_for_a_wait_and_need_no_handler) {
  loop home;
  {
    signal_set wanted(home, {SIGUSR1, SIGUSR2});
    ::kill(::getpid(), SIGUSR1);
    EXPECT_EQ(home.run(wanted.wait()), SIGUSR1);
    EXPECT_FAILS(home.run(wanted.wait().timeout(1ms)), errc::timed_out);
    const std::jthread later([] { ::kill(::getpid(), SIGUSR2); });
    EXPECT_EQ(home.run(wanted.wait().timeout(patience)), SIGUSR2);
    struct sigaction action{};
    ::sigaction(SIGUSR1, nullptr, &action);
    EXPECT_EQ(action.sa_handler, SIG_DFL);
    // This one would end the test if it were still there when it is unblocked.
    ::kill(::getpid(), SIGUSR1);
  }
  EXPECT_FALSE(is_blocked(SIGUSR1));
}

TEST(signals, stay_blocked_for_as_long_as_any_set_has_them) {
  loop home;
  std::optional<signal_set> first(std::in_place, home, std::initializer_list<int>{SIGUSR1});
  {
    const signal_set second(home, {SIGUSR1});
    first.reset();
    EXPECT_TRUE(is_blocked(SIGUSR1));
  }
  EXPECT_FALSE(is_blocked(SIGUSR1));
}

TEST(signals, that_cannot_be_waited_for_are_refused) {
  loop home;
  for (const int number : {SIGKILL, 0, 1000})
    EXPECT_THROW(signal_set(home, {number}), std::invalid_argument);
  std::latch started(1);
  std::latch over(1);
  const std::jthread earlier([&] {
    started.count_down();
    over.wait();
  });
  started.wait();
  EXPECT_THROW(signal_set(home, {SIGUSR1}), std::logic_error);
  over.count_down();
  EXPECT_FALSE(is_blocked(SIGUSR1));
}

}  // namespace
}  // namespace rdmio::test
