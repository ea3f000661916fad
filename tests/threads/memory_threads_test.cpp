// Buffers and pins may end on any thread, even after their loop.

#include <latch>
#include <thread>

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

TEST(buffers, that_another_thread_frees_wake_the_waiters_in_order) {
  loop home({.wait = wait_mode::sleep, .buffer_limit = 64 * kib});
  buffer only = home.allocate(64 * kib).value();
  std::vector<pending<result<buffer>>> waiting;
  while (waiting.size() < 50) waiting.emplace_back(home, home.acquire(64 * kib));
  for (std::size_t turn = 0; turn < waiting.size(); ++turn) {
    const std::jthread other([given = std::move(only)]() mutable { given = buffer(); });
    only = waiting[turn].wait().value();
    if (turn + 1 < waiting.size()) {
      ASSERT_FALSE(waiting[turn + 1].done());
    }
  }
}

TEST(buffers, may_be_shared_and_dropped_by_many_threads_while_their_loop_ends) {
  for (int round = 0; round < 50; ++round) {
    auto home = std::make_unique<loop>(loop_options{.registration_cache = mib});
    std::string own(4096, 'o');
    std::latch ready(4);
    std::vector<std::jthread> threads;
    const shared_buffer shared(holding(home->allocate(5000), pattern(5000)));
    while (threads.size() < 3) {
      threads.emplace_back([&, copy = shared, pooled = home->allocate(5000).value(),
                            pinned = home->pin(own).value()]() mutable {
        ready.arrive_and_wait();
        const shared_buffer again = std::exchange(copy, {});
        EXPECT_TRUE(is_pattern(text_of(again), 5000));
        std::ranges::fill(pooled.bytes(), std::byte{1});
        pooled = buffer();
        invalidate_pins(own);
        pinned = memory();
      });
    }
    ready.arrive_and_wait();
    home.reset();
    EXPECT_TRUE(is_pattern(text_of(shared), 5000));
  }
}

}  // namespace
}  // namespace rdmio::test
