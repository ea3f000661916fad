// Events, semaphores and channels on one loop. tests/threads has them on several.

#include <rdmio/rdmio.hpp>

#include "loop/fixture.hpp"

namespace rdmio::test {
namespace {

class sharing : public manual_loop {
 protected:
  template <operation Operation>
  pending<typename Operation::result_type> start(Operation work) {
    return {loop_, as_task(std::move(work))};
  }
  void settle() { loop_.run(loop_.sleep(1ms)).value(); }
};

TEST_F(sharing, an_event_ends_all_waits_even_if_it_is_reset_at_once) {
  const event flag;
  auto first = start(flag.wait());
  auto second = start(event(flag).wait());
  EXPECT_FAILS(loop_.run(flag.wait().timeout(1s)), errc::timed_out);
  flag.set();
  EXPECT_TRUE(flag.is_set());
  flag.reset();
  EXPECT_OK(first.wait());
  EXPECT_OK(second.wait());
  EXPECT_FAILS(loop_.run(flag.wait().timeout(1s)), errc::timed_out);
}

TEST_F(sharing, a_semaphore_serves_in_turn_and_a_cancelled_wait_frees_those_behind_it) {
  const semaphore units(3);
  permit held = units.try_acquire(2).value();
  auto large = start(units.acquire(3));
  auto small = start(units.acquire());
  settle();
  EXPECT_FALSE(small.done());
  EXPECT_FAILS(units.try_acquire(), errc::would_block);
  large.cancel();
  EXPECT_FAILS(large.wait(), errc::cancelled);
  EXPECT_OK(small.wait());
  held.release();
  held.release();
  EXPECT_EQ(units.available(), 3U);
  EXPECT_FAILS(loop_.run(units.acquire(4)), errc::too_large);
  EXPECT_FAILS(units.try_acquire(4), errc::too_large);
}

TEST_F(sharing, a_wait_that_is_destroyed_passes_on_what_it_was_given) {
  const semaphore lock(1);
  const channel<int> values(2);
  permit held = lock.try_acquire().value();
  std::optional<task_group> doomed(std::in_place, loop_);
  doomed->spawn(lock.acquire());
  doomed->spawn(values.receive());
  doomed->spawn(values.receive());
  auto next = start(lock.acquire());
  held = {};
  for (const int value : {1, 2, 3}) EXPECT_OK(values.try_send(value));
  doomed.reset();
  EXPECT_OK(next.wait());
  for (const int value : {1, 2, 3}) EXPECT_EQ(values.try_receive(), value);
}

TEST_F(sharing, a_channel_is_bounded_and_keeps_its_order) {
  const channel<std::unique_ptr<int>> values(1);
  auto refused = std::make_unique<int>(9);
  auto sending =
      start(when_all(values.send(std::make_unique<int>(1)), values.send(std::make_unique<int>(2))));
  settle();
  EXPECT_EQ(values.size(), 1U);
  EXPECT_FAILS(values.try_send(std::move(refused)), errc::would_block);
  EXPECT_NE(refused, nullptr);  // NOLINT(bugprone-use-after-move): it was refused
  EXPECT_FAILS(loop_.run(values.send(std::make_unique<int>(3)).timeout(1s)), errc::timed_out);
  EXPECT_EQ(*loop_.run(values.receive()).value(), 1);
  EXPECT_EQ(*values.try_receive().value(), 2);
  EXPECT_OK(std::get<1>(sending.wait()));
  EXPECT_FAILS(values.try_receive(), errc::would_block);
  EXPECT_THROW(channel<int>(0), std::invalid_argument);
}

TEST_F(sharing, a_closed_channel_gives_what_it_holds_and_then_its_end) {
  const channel<int> values(1);
  EXPECT_OK(values.try_send(1));
  auto waiting = start(values.send(2));
  values.close();
  EXPECT_FAILS(waiting.wait(), errc::closed);
  EXPECT_FAILS(values.try_send(3), errc::closed);
  EXPECT_EQ(loop_.run(values.receive()), 1);
  EXPECT_FAILS(loop_.run(values.receive()), errc::end_of_stream);
}

}  // namespace
}  // namespace rdmio::test
