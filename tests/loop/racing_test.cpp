// when_any, when_quorum and shield.

#include <rdmio/rdmio.hpp>

#include <list>
#include <ranges>

#include "loop/fixture.hpp"

namespace rdmio::test {
namespace {

class racing : public manual_loop {
 protected:
  /// Fails if `value` is negative.
  task<result<int>> vote(duration delay, int value) {
    const auto slept = co_await loop_.sleep(delay);
    trace_ += slept ? '.' : '!';
    if (!slept) co_return std::unexpected(slept.error());
    if (value < 0) co_return std::unexpected(errc::refused);
    co_return value;
  }

  /// One a second.
  auto votes(const std::vector<int>& values) {
    std::vector<task<result<int>>> all;
    all.reserve(values.size());
    for (const int value : values) all.push_back(vote(1s * (all.size() + 1), value));
    return all;
  }

  task<> clean_up_slowly() {
    (void)co_await loop_.sleep(1h);
    trace_ += (co_await shield(loop_.sleep(2s))) ? "clean" : "dirty";
  }
};

TEST_F(racing, any_cancels_the_losers_and_waits_for_them) {
  const auto [winner, cleaning, slow, quick] =
      loop_.run(when_any(clean_up_slowly(), vote(9s, 1), vote(1s, 2)));
  EXPECT_EQ(winner, 2U);
  EXPECT_FALSE(cleaning || slow);
  EXPECT_EQ(quick, 2);
  EXPECT_EQ(trace_, ".!clean");
  EXPECT_EQ(elapsed(), 3s);
}

TEST_F(racing, any_starts_nothing_behind_one_that_finishes_at_once) {
  const event ready;
  ready.set();
  const auto [winner, before, waited, behind] =
      loop_.run(when_any(vote(1s, 1), ready.wait(), vote(0s, 2)));
  EXPECT_EQ(winner, 1U);
  EXPECT_TRUE(waited && !before && !behind);
  EXPECT_EQ(trace_, "!");
}

TEST_F(racing, any_may_be_won_by_a_failure_or_a_deadline) {
  EXPECT_FAILS(std::get<1>(loop_.run(when_any(vote(1s, -1), vote(2s, 1)))).value(), errc::refused);
  EXPECT_FAILS(std::get<1>(loop_.run(when_any(vote(5s, 1), vote(6s, 1)).timeout(1s))).value(),
               errc::timed_out);
}

TEST_F(racing, any_loses_nothing_that_a_loser_has_got) {
  const channel<int> values(4);
  const semaphore lock(1);
  const event go;
  std::optional<permit> held(lock.try_acquire().value());
  const auto in_a_task = [&]() -> task<result<int>> { co_return co_await values.receive(); };
  loop_.spawn([&]() -> task<> {
    (void)co_await loop_.sleep(1s);
    go.set();
    held.reset();
    for (const int value : {1, 2, 3}) EXPECT_OK(values.try_send(value));
  });
  const auto [winner, gone, kept, plain, wrapped, locked] =
      loop_.run(when_any(go.wait(), in_a_task(), values.receive().timeout(1h),
                         as_task(values.receive()), lock.acquire()));
  EXPECT_EQ(winner, 0U);
  EXPECT_EQ(kept, 1);
  EXPECT_FALSE(plain || wrapped || locked);
  EXPECT_EQ(values.try_receive(), 2);
  EXPECT_EQ(values.try_receive(), 3);
  EXPECT_EQ(lock.available(), 1U);
}

TEST_F(racing, any_rethrows_all_but_a_losers_failed_value) {
  const auto strict = [&]() -> task<> { (co_await loop_.sleep(1h)).value(); };
  EXPECT_EQ(std::get<2>(loop_.run(when_any(strict(), vote(1s, 7)))), 7);
  EXPECT_EQ(thrown_by([&] { (void)loop_.run(when_any(throw_after(1h, "loser"), vote(1s, 7))); }),
            "loser");
  EXPECT_EQ(thrown_by([&] { (void)loop_.run(when_any(throw_after(1s, "winner"), vote(1h, 7))); }),
            "winner");
}

TEST_F(racing, any_and_all_take_ranges) {
  const auto late_first = std::views::iota(0, 3) | std::views::transform([&](int number) {
                            return vote(3s - 1s * number, number);
                          });
  const auto won = loop_.run(when_any(late_first));
  ASSERT_EQ(won.size(), 1U);
  EXPECT_TRUE(won.front().index == 2 && won.front().result == 2);
  const auto all = loop_.run(when_all(late_first));
  EXPECT_TRUE(all.size() == 3 && all.front() == 0 && all.back() == 2);
  std::list<task<int>> listed;
  listed.push_back(value_after(1s, 4));
  EXPECT_EQ(loop_.run(when_all(std::move(listed))), std::vector{4});
  EXPECT_TRUE(loop_.run(when_any(votes({}))).empty());
}

TEST_F(racing, a_quorum_ends_with_enough_successes) {
  const auto outcome = loop_.run(when_quorum(2, votes({5, -1, 6, 7})));
  ASSERT_TRUE(outcome);
  ASSERT_EQ(outcome.succeeded.size(), 2U);
  EXPECT_TRUE(outcome.succeeded.back().index == 2 && outcome.succeeded.back().result == 6);
  ASSERT_EQ(outcome.failed.size(), 1U);
  EXPECT_TRUE(outcome.failed.front().index == 1 && outcome.failed.front().result == errc::refused);
  EXPECT_EQ(trace_, "...!");
  EXPECT_EQ(elapsed(), 3s);
}

TEST_F(racing, a_quorum_ends_as_soon_as_it_is_out_of_reach) {
  EXPECT_FALSE(loop_.run(when_quorum(3, votes({-1, -1, 1, 1}))));
  EXPECT_EQ(elapsed(), 2s);
  EXPECT_FALSE(loop_.run(when_quorum(2, votes({1}))));
  EXPECT_TRUE(loop_.run(when_quorum(0, votes({1}))));
  EXPECT_EQ(elapsed(), 2s);
  const auto late = loop_.run(when_quorum(2, votes({1, 1, 1})).timeout(1500ms));
  EXPECT_FALSE(late);
  EXPECT_EQ(late.failed.at(0).result, errc::timed_out);
}

TEST_F(racing, a_quorum_keeps_a_success_that_it_did_not_need) {
  const channel<int> values(2);
  std::vector<decltype(values.receive())> receives;
  for (const int value : {1, 2}) {
    EXPECT_OK(values.try_send(value));
    receives.push_back(values.receive());
  }
  EXPECT_EQ(loop_.run(when_quorum(1, std::move(receives))).succeeded.size(), 2U);
}

TEST_F(racing, a_shield_outlasts_its_tasks_deadline_but_not_its_own) {
  const auto work = [&]() -> task<> {
    EXPECT_EQ(co_await shield([&] { return value_after(3s, 1); }), 1);
    EXPECT_FAILS(co_await loop_.sleep(1s), errc::timed_out);
    EXPECT_EQ(co_await shield(value_after(1s, 2)), 2);
    EXPECT_FAILS(co_await shield(loop_.sleep(1h).timeout(1s)), errc::timed_out);
  };
  loop_.run(work().timeout(1s));
  EXPECT_EQ(elapsed(), 5s);
}

}  // namespace
}  // namespace rdmio::test
