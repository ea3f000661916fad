// Coroutines in the shapes that g++ 12 is known to get wrong. This file is built without
// optimisation, where a transfer between coroutines is never a tail call.

#include <rdmio/options.hpp>
#include <rdmio/task_group.hpp>
#include <rdmio/when_all.hpp>

#include <memory>
#include <type_traits>

#include "loop/fixture.hpp"

namespace rdmio::test {
namespace {

using compilers = manual_loop;

// g++ 12 destroys the members of an aggregate temporary twice inside a co_await expression.
static_assert(std::is_trivially_copyable_v<connect_options>);

task<int> one() { co_return 1; }

task<int> nested(loop& owner, int depth) {
  if (depth > 0) co_return 1 + co_await nested(owner, depth - 1);
  (void)co_await owner.sleep(1s);
  co_return 0;
}

TEST_F(compilers, a_million_awaits_that_finish_at_once_do_not_grow_the_stack) {
  const int total = loop_.run([]() -> task<int> {
    int sum = 0;
    for (int round = 0; round < 1'000'000; ++round) sum += co_await one();
    co_return sum;
  });
  EXPECT_EQ(total, 1'000'000);
}

TEST_F(compilers, a_deep_chain_of_tasks_finishes_is_cancelled_and_is_destroyed) {
  constexpr int depth = 2000;
  EXPECT_EQ(loop_.run(nested(loop_, depth)), depth);
  EXPECT_EQ(loop_.run(nested(loop_, depth).timeout(1ms)), depth);
  EXPECT_EQ(elapsed(), 1001ms);
  task_group group(loop_);
  group.spawn(nested(loop_, depth));
  loop_.poll();
  EXPECT_EQ(group.size(), 1U);
}

TEST_F(compilers, chained_modifiers_await_the_operation_and_not_a_copy) {
  const std::stop_source stop;
  loop_.run([&]() -> task<> {
    const auto late = co_await loop_.sleep(1h).stop_on(stop.get_token()).timeout(1s);
    EXPECT_FAILS(late, errc::timed_out);
    auto named = value_after(1s, 7).timeout(1h);
    const int value = co_await named;
    EXPECT_EQ(value, 7);
    auto moved = when_all(one(), value_after(1s, 2));
    const auto [first, second] = co_await std::move(moved);
    EXPECT_EQ(first + second, 3);
  });
  EXPECT_EQ(elapsed(), 3s);
}

// These have no local variable, which makes g++ 12.2 put the condition first in the frame.
task<int> only_an_if(loop& owner, std::shared_ptr<int> value) {
  if (!co_await owner.sleep(1s)) co_return -1;
  co_return *value;
}

task<> only_a_while(loop& owner, std::string& trace) {
  while (co_await owner.sleep(1s)) trace += 'a';
}

task<long double> with_a_wider_promise(loop& owner) {
  if (!co_await owner.sleep(1s)) co_return -1;
  co_return 0.5;
}

task<char> only_a_switch() {
  switch (co_await one()) {
    case 1: co_return 'a';
    default: co_return 'x';
  }
}

TEST_F(compilers, a_condition_may_await_in_a_task_without_locals) {
  const auto value = std::make_shared<int>(7);
  EXPECT_EQ(loop_.run(only_an_if(loop_, value)), 7);
  EXPECT_EQ(loop_.run(only_an_if(loop_, value).timeout(1ms)), -1);
  loop_.run(only_a_while(loop_, trace_).timeout(3500ms));
  EXPECT_EQ(trace_, "aaa");
  EXPECT_EQ(loop_.run(with_a_wider_promise(loop_)), 0.5);
  EXPECT_EQ(loop_.run(only_a_switch()), 'a');
  {
    const auto never_started = only_an_if(loop_, value);
    task_group group(loop_);
    group.spawn(only_an_if(loop_, value));
    loop_.poll();
  }
  EXPECT_EQ(value.use_count(), 1);
}

}  // namespace
}  // namespace rdmio::test
