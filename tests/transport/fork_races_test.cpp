// A fork races with the parent, and with its other threads.

#include <sys/wait.h>

#include <thread>

#include "base/fork.hpp"
#include "transport/fixture.hpp"

namespace rdmio::test {
namespace {

/// Whether `work` returns in a child.
bool ends_in_child(const std::function<void()>& work) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(std::chrono::duration_cast<std::chrono::seconds>(patience).count());
    work();
    ::_exit(0);
  }
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

TEST(a_child, has_let_go_of_its_parents_address_when_fork_returns) {
  loop home;
  const std::string url = unique_shm_url();
  listener door = listen(home, url).value();
  for (int round = 0; round < 100; ++round) {
    const pid_t child = ::fork();
    if (child == 0) ::_exit(0);
    door = {};
    auto again = listen(home, url);
    ::waitpid(child, nullptr, 0);
    ASSERT_OK(again);
    door = std::move(*again);
  }
}

TEST(a_child, can_drop_a_loop_and_its_buffers_that_another_thread_was_busy_with) {
  for (int round = 0; round < 200; ++round) {
    auto home = std::make_unique<loop>();
    std::vector<buffer> theirs(5000);
    for (buffer& each : theirs) each = home->allocate_for_overwrite(1).value();
    buffer ours = home->allocate(1).value();
    std::atomic<bool> begun = false;
    const std::jthread other([&, handle = home->handle()] {
      begun = true;
      for (buffer& each : theirs) {
        each = {};
        handle.post([] {});
      }
    });
    while (!begun) std::this_thread::yield();
    ASSERT_TRUE(ends_in_child([&] {
      ours = {};
      home.reset();
    }));
  }
}

TEST(a_child, can_use_process_wide_state_that_another_thread_was_making) {
  static std::atomic<bool> begun;
  struct slow_to_make {
    slow_to_make() noexcept {
      begun = true;
      std::this_thread::sleep_for(50ms);
    }
  };
  const std::jthread other([] { detail::process_wide<slow_to_make>(); });
  while (!begun) std::this_thread::yield();
  EXPECT_TRUE(ends_in_child([] { detail::process_wide<slow_to_make>(); }));
}

}  // namespace
}  // namespace rdmio::test
