#include <rdmio/oneshot.hpp>
#include <rdmio/operation.hpp>
#include <rdmio/when_all.hpp>

#include <memory>
#include <stop_token>

#include "loop/fixture.hpp"

namespace rdmio::test {
namespace {

using deadlines = manual_loop;
using stop_tokens = manual_loop;
using callbacks = manual_loop;
using oneshots = manual_loop;

TEST_F(deadlines, end_only_an_operation_that_is_late) {
  EXPECT_OK(loop_.run(loop_.sleep(1s).timeout(1h)));
  EXPECT_FAILS(loop_.run(loop_.sleep(1h).timeout(2s)), errc::timed_out);
  EXPECT_EQ(elapsed(), 3s);
  EXPECT_OK(loop_.run(loop_.sleep(1s).timeout(duration::max())));
  EXPECT_FAILS(loop_.run(loop_.sleep(1s).timeout(duration::min())), errc::timed_out);
  EXPECT_EQ(elapsed(), 4s);
}

TEST_F(deadlines, count_from_the_start_and_not_from_the_making) {
  auto later = loop_.sleep(1s).timeout(2s);
  clock_.advance(1h);
  EXPECT_OK(loop_.run(std::move(later)));
}

TEST_F(deadlines, of_zero_let_through_what_is_ready) {
  oneshot<int> answer;
  auto sender = answer.sender();
  EXPECT_FAILS(loop_.run(answer.wait().timeout(0s)), errc::timed_out);
  sender.set(7);
  EXPECT_EQ(loop_.run(answer.wait().timeout(0s)).value(), 7);
}

TEST_F(deadlines, the_earliest_of_several_wins) {
  EXPECT_FAILS(loop_.run(loop_.sleep(1h).timeout(1s).timeout(5s)), errc::timed_out);
  EXPECT_FAILS(loop_.run(loop_.sleep(1h).timeout(5s).timeout(1s)), errc::timed_out);
  EXPECT_EQ(elapsed(), 2s);
}

TEST_F(deadlines, in_any_unit_neither_overflow_nor_come_early) {
  EXPECT_OK(loop_.run(loop_.sleep(1.5s).timeout(std::chrono::seconds::max())));
  EXPECT_FAILS(loop_.run(loop_.sleep(std::chrono::hours::max()).timeout(0.5s)), errc::timed_out);
  EXPECT_FAILS(loop_.run(loop_.sleep(1s).timeout(std::chrono::hours::min())), errc::timed_out);
  EXPECT_EQ(elapsed(), 2s);
}

TEST_F(deadlines, on_a_task_fail_its_present_and_later_operations_but_not_its_callers) {
  const auto inner = [&]() -> task<result<>> {
    co_await note_after(1h, 'x');
    co_await note_after(0s, 'x');
    co_return co_await loop_.sleep(1h);
  };
  loop_.run([&]() -> task<> {
    const auto outcome = co_await inner().timeout(1s);
    EXPECT_FAILS(outcome, errc::timed_out);
    co_await note_after(1s, 'a');
  });
  EXPECT_EQ(trace_, "!!a");
  EXPECT_EQ(elapsed(), 2s);
}

TEST_F(stop_tokens, cancel_before_and_during_the_wait) {
  std::stop_source stop;
  loop_.sleep(1s).then([&](const result<>&) { stop.request_stop(); });
  EXPECT_FAILS(loop_.run(loop_.sleep(1h).stop_on(stop.get_token())), errc::cancelled);
  EXPECT_FAILS(loop_.run(loop_.yield().stop_on(stop.get_token())), errc::cancelled);
  EXPECT_EQ(loop_.run(value_after(1h, 7).stop_on(stop.get_token())), -1);
  EXPECT_EQ(elapsed(), 1s);
}

TEST_F(stop_tokens, do_nothing_when_empty_or_late) {
  EXPECT_OK(loop_.run(loop_.sleep(1s).stop_on({})));
  std::stop_source stop;
  loop_.run([&]() -> task<> {
    co_await note_after(1s, 'a').stop_on(stop.get_token());
    stop.request_stop();
    co_await note_after(1s, 'b');
  });
  EXPECT_EQ(trace_, "ab");
}

TEST_F(stop_tokens, combine_with_deadlines) {
  std::stop_source stop;
  pending early(loop_, loop_.sleep(1h).stop_on(stop.get_token()).timeout(1s));
  pending late(loop_, loop_.sleep(1h).stop_on(stop.get_token()).timeout(9s));
  EXPECT_FAILS(early.wait(), errc::timed_out);
  stop.request_stop();
  EXPECT_FAILS(late.wait(), errc::cancelled);
}

TEST_F(callbacks, never_run_inside_the_call_that_set_them) {
  oneshot<> ready;
  ready.sender().set();
  loop_.run([&]() -> task<> {
    ready.wait().then([&](const result<>&) { trace_ += 'b'; });
    trace_ += 'a';
    (void)co_await loop_.yield();
  });
  EXPECT_EQ(trace_, "ab");
}

TEST_F(callbacks, get_the_result_and_are_then_destroyed) {
  const auto held = std::make_shared<int>(0);
  loop_.handle().post([&] {
    value_after(1s, 7).then(
        [held, only_moves = std::make_unique<int>(1)](int value) { *held = value + *only_moves; });
    note_after(2s, 'a').then([&] { trace_ += 'b'; });
  });
  loop_.run();
  EXPECT_EQ(*held, 8);
  EXPECT_EQ(held.use_count(), 1);
  EXPECT_EQ(trace_, "ab");
}

TEST_F(callbacks, their_exceptions_and_their_tasks_come_from_run) {
  loop_.sleep(1s).then([&](const result<>&) {
    throw_after(1s, "task").then([&] { trace_ += 'x'; });
    throw std::runtime_error("callback");
  });
  EXPECT_EQ(thrown_by([&] { loop_.run(); }), "callback");
  EXPECT_EQ(thrown_by([&] { loop_.run(); }), "task");
  EXPECT_EQ(trace_, "");
}

TEST_F(callbacks, need_a_loop) {
  EXPECT_THROW(note_after(1s, 'x').then([] {}), std::logic_error);
  when_all(note_after(1s, 'a'), loop_.sleep(2s)).then([&](const auto&) { trace_ += 'b'; });
  loop_.run();
  EXPECT_EQ(trace_, "ab");
}

TEST_F(oneshots, carry_a_value_set_before_or_during_the_wait) {
  oneshot<std::unique_ptr<int>> early;
  early.sender().set(std::make_unique<int>(1));
  EXPECT_EQ(*loop_.run(early.wait()).value(), 1);

  oneshot<int> late;
  loop_.sleep(1s).then([done = late.sender()](const result<>&) mutable {
    done.set(2);
    done.set(3);
  });
  EXPECT_EQ(loop_.run(late.wait()).value(), 2);
}

TEST_F(oneshots, carry_an_error) {
  oneshot<int> answer;
  answer.sender().set(std::unexpected(error(errc::io_error, "disk on fire")));
  EXPECT_FAILS(loop_.run(answer.wait()), errc::io_error, "disk on fire");
}

TEST_F(oneshots, a_dropped_sender_cancels_the_wait) {
  oneshot<> answer;
  loop_.sleep(1s).then([dropped = answer.sender()](const result<>&) {});
  EXPECT_FAILS(loop_.run(answer.wait()), errc::cancelled);
  EXPECT_EQ(elapsed(), 1s);
}

TEST_F(oneshots, refuse_a_second_waiter) {
  oneshot<int> answer;
  loop_.sleep(1s).then([done = answer.sender()](const result<>&) mutable { done.set(7); });
  const auto [first, second] = loop_.run(when_all(answer.wait(), answer.wait()));
  EXPECT_EQ(first.value(), 7);
  EXPECT_FAILS(second, errc::invalid_argument);
  EXPECT_FAILS(loop_.run(answer.wait()), errc::invalid_argument);
}

TEST_F(oneshots, give_a_value_that_is_there_already_only_once) {
  oneshot<std::string> answer;
  answer.sender().set("only one");
  const auto [first, second] = loop_.run(when_all(answer.wait(), answer.wait()));
  EXPECT_EQ(first.value(), "only one");
  EXPECT_FAILS(second, errc::invalid_argument);
}

}  // namespace
}  // namespace rdmio::test
