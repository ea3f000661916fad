#include <rdmio/task.hpp>
#include <rdmio/task_group.hpp>
#include <rdmio/when_all.hpp>

#include <memory>
#include <vector>

#include "loop/fixture.hpp"
#include "support/usage.hpp"

namespace rdmio::test {
namespace {

using tasks = manual_loop;
using waiting_for_all = manual_loop;
using groups = manual_loop;

task<int> at_once(int value) { co_return value; }

task<> note(std::string& trace, char letter) {
  trace += letter;
  co_return;
}

task<> hold(loop& owner, std::shared_ptr<int> held) {
  (void)co_await owner.sleep(1h);
  ++*held;
}

TEST_F(tasks, start_only_when_awaited) {
  {
    const auto dropped = note(trace_, 'x');
  }
  auto kept = note(trace_, 'a');
  EXPECT_EQ(trace_, "");
  loop_.run(std::move(kept));
  EXPECT_EQ(trace_, "a");
}

TEST_F(tasks, hand_over_values_that_only_move) {
  const auto make = [&]() -> task<std::unique_ptr<int>> {
    co_return std::make_unique<int>(co_await value_after(1s, 40) + co_await at_once(2));
  };
  EXPECT_EQ(*loop_.run(make), 42);
}

TEST_F(tasks, pass_exceptions_to_whoever_awaits) {
  loop_.run([&]() -> task<> {
    try {
      co_await throw_after(1s, "inner");
    } catch (const std::runtime_error& thrown) {
      trace_ = thrown.what();
    }
  });
  EXPECT_EQ(trace_, "inner");
  EXPECT_EQ(thrown_by([&] { loop_.run(throw_after(1s, "outer")); }), "outer");
}

TEST_F(tasks, spawned_ones_start_on_the_next_turn_in_order) {
  for (const char letter : {'a', 'b', 'c'}) loop_.spawn(note(trace_, letter));
  EXPECT_EQ(trace_, "");
  loop_.run();
  EXPECT_EQ(trace_, "abc");
}

TEST_F(tasks, a_spawned_callable_lives_as_long_as_its_task) {
  const auto held = std::make_shared<int>(0);
  loop_.spawn([this, held]() -> task<> {
    (void)co_await loop_.sleep(1s);
    *held = static_cast<int>(held.use_count());
  });
  loop_.run();
  EXPECT_EQ(*held, 2);
  EXPECT_EQ(held.use_count(), 1);
}

TEST_F(tasks, spawned_ones_carry_on_in_the_next_run) {
  loop_.spawn(note_after(2s, 'a'));
  EXPECT_EQ(loop_.run(value_after(1s, 7)), 7);
  EXPECT_EQ(trace_, "");
  loop_.run();
  EXPECT_EQ(trace_, "a");
}

TEST_F(tasks, run_rethrows_for_a_spawned_one_and_withdraws_its_own_work) {
  loop_.spawn(throw_after(1s, "spawned"));
  EXPECT_EQ(thrown_by([&] { loop_.run(note_after(2s, 'x')); }), "spawned");
  loop_.run(note_after(5s, 'a'));
  EXPECT_EQ(trace_, "a");
}

TEST_F(tasks, no_exception_is_lost_when_several_come_in_one_turn) {
  loop_.spawn(throw_after(1s, "first"));
  loop_.spawn(throw_after(1s, "second"));
  loop_.spawn(note_after(1s, 'a'));
  EXPECT_EQ(thrown_by([&] { loop_.run(); }), "first");
  EXPECT_EQ(thrown_by([&] { loop_.poll(); }), "second");
  EXPECT_EQ(thrown_by([&] { loop_.run(); }), "");
  EXPECT_EQ(trace_, "a");
}

TEST_F(tasks, one_whose_awaits_complete_at_once_lets_others_run) {
  int awaits = 0;
  loop_.spawn([&]() -> task<> {
    for (; trace_.empty() && awaits < 100'000; ++awaits) (void)co_await at_once(0);
  });
  loop_.spawn(note(trace_, 'a'));
  loop_.run();
  EXPECT_LT(awaits, 100'000);
}

TEST_F(tasks, yielding_ones_take_turns) {
  for (const char letter : {'a', 'b'}) {
    loop_.spawn([this, letter]() -> task<> {
      for (int round = 0; round < 3; ++round) co_await note_after(0s, letter);
    });
  }
  loop_.run();
  EXPECT_EQ(trace_, "ababab");
}

TEST_F(tasks, steady_work_allocates_nothing) {
  const auto allocated = loop_.run([&]() -> task<std::uint64_t> {
    std::uint64_t before = 0;
    for (int round = 0; round < 1000; ++round) {
      if (round == 10) before = allocation_count();
      loop_.spawn(at_once(0));
      loop_.yield().then([](const result<>&) {});
      (void)co_await when_all(value_after(1s, 1).timeout(2s), at_once(2));
    }
    co_return allocation_count() - before;
  });
  EXPECT_EQ(allocated == 0, pools_keep_memory()) << allocated;
}

TEST_F(waiting_for_all, starts_from_the_left_and_runs_side_by_side) {
  const auto [slow, nothing, quick, also_nothing, slept] = loop_.run(when_all(
      value_after(3s, 1), note(trace_, 'a'), at_once(2), note(trace_, 'b'), loop_.sleep(2s)));
  EXPECT_EQ(trace_, "ab");
  EXPECT_EQ(slow, 1);
  EXPECT_EQ(quick, 2);
  EXPECT_OK(slept);
  EXPECT_EQ(elapsed(), 3s);
}

TEST_F(waiting_for_all, waits_for_the_rest_and_rethrows_the_leftmost) {
  const auto work = [&] {
    (void)loop_.run(
        when_all(throw_after(2s, "left"), throw_after(1s, "right"), note_after(3s, 'a')));
  };
  EXPECT_EQ(thrown_by(work), "left");
  EXPECT_EQ(trace_, "a");
}

TEST_F(waiting_for_all, keeps_the_order_of_a_vector) {
  std::vector<task<int>> parts;
  for (const int value : {3, 1, 2}) parts.push_back(value_after(value * 1s, value));
  parts.push_back(at_once(0));
  EXPECT_EQ(loop_.run(when_all(std::move(parts))), (std::vector{3, 1, 2, 0}));
  EXPECT_TRUE(loop_.run(when_all(std::vector<task<int>>())).empty());
}

TEST_F(waiting_for_all, passes_a_deadline_to_the_unfinished_parts) {
  std::vector<task<>> parts;
  parts.push_back(note_after(1s, 'a'));
  parts.push_back(note_after(1h, 'x'));
  parts.push_back(note_after(1h, 'x'));
  loop_.run(when_all(std::move(parts)).timeout(2s));
  EXPECT_EQ(trace_, "a!!");
  EXPECT_EQ(elapsed(), 2s);
}

TEST_F(groups, join_waits_for_every_task_even_late_ones) {
  task_group group(loop_);
  loop_.run(group.join());
  group.spawn(note_after(2s, 'b'));
  group.spawn([&]() -> task<> {
    co_await note_after(1s, 'a');
    group.spawn(note_after(2s, 'c'));
  });
  EXPECT_EQ(group.size(), 2U);
  (void)loop_.run(when_all(group.join(), group.join()));
  EXPECT_EQ(trace_, "abc");
  EXPECT_EQ(group.size(), 0U);
  EXPECT_FALSE(group.stop_requested());
}

TEST_F(groups, a_stop_reaches_waiting_unstarted_and_later_tasks) {
  task_group group(loop_);
  group.spawn(note_after(1h, 'x'));
  loop_.poll();
  group.spawn(note_after(1h, 'x'));
  group.request_stop();
  group.spawn(note_after(1h, 'x'));
  loop_.run(group.join());
  EXPECT_EQ(trace_, "!!!");
  EXPECT_EQ(elapsed(), 0s);
  EXPECT_TRUE(group.stop_requested());
}

TEST_F(groups, a_nested_task_may_stop_its_own_group) {
  task_group group(loop_);
  const auto inner = [&]() -> task<> {
    group.request_stop();
    co_await note_after(1h, 'x');
  };
  group.spawn([&]() -> task<> { co_await inner(); });
  loop_.run(group.join());
  EXPECT_EQ(trace_, "!");
}

TEST_F(groups, the_first_exception_stops_the_rest_and_comes_from_join) {
  task_group group(loop_);
  group.spawn(throw_after(1h, "second"));
  group.spawn(throw_after(1s, "first"));
  group.spawn(note_after(1h, 'x'));
  EXPECT_EQ(thrown_by([&] { loop_.run(group.join()); }), "first");
  EXPECT_EQ(trace_, "!");
  EXPECT_EQ(elapsed(), 1s);
}

TEST_F(groups, an_exception_that_nobody_joined_comes_from_run) {
  {
    task_group group(loop_);
    group.spawn(throw_after(1s, "unseen"));
    EXPECT_OK(loop_.run(loop_.sleep(2s)));
  }
  EXPECT_EQ(thrown_by([&] { loop_.run(); }), "unseen");
}

TEST_F(groups, cancelling_join_stops_the_tasks_and_waits_for_them) {
  task_group group(loop_);
  group.spawn(note_after(1h, 'x'));
  loop_.run(group.join().timeout(1s));
  EXPECT_EQ(trace_, "!");
  EXPECT_EQ(elapsed(), 1s);
}

TEST_F(groups, destruction_destroys_tasks_where_they_stand) {
  const auto held = std::make_shared<int>(0);
  auto group = std::make_unique<task_group>(loop_);
  group->spawn(hold(loop_, held));
  group->join().then([&] { trace_ += 'j'; });
  loop_.poll();
  group->spawn(hold(loop_, held));
  group.reset();
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_OK(loop_.run(loop_.sleep(2h)));
  EXPECT_EQ(*held, 0);
  EXPECT_EQ(trace_, "j");
}

TEST_F(groups, a_task_may_destroy_its_own_group) {
  auto group = std::make_unique<task_group>(loop_);
  group->spawn([&]() -> task<> {
    co_await note_after(1s, 'a');
    group.reset();
    co_await note_after(1h, 'x');
  });
  // This one is due in the same turn.
  group->spawn(note_after(1s, 'x'));
  EXPECT_OK(loop_.run(loop_.sleep(2h)));
  EXPECT_EQ(trace_, "a!");
}

TEST_F(groups, run_without_arguments_waits_for_them_only_when_joined) {
  task_group group(loop_);
  group.spawn(note_after(1s, 'a'));
  loop_.run();
  EXPECT_EQ(trace_, "");
  loop_.spawn(group.join());
  loop_.run();
  EXPECT_EQ(trace_, "a");
}

}  // namespace
}  // namespace rdmio::test
