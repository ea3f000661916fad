// Peers that stop, and what they may cost a loop's other connections.

#include "conformance/memory_fixture.hpp"

namespace rdmio::test {
namespace {

class budgets : public two_loops_case {
 protected:
  /// Sends until the peer's window stays full. Returns the count of messages.
  std::size_t flood(connection& to) {
    std::size_t count = 0;
    for (std::size_t before = SIZE_MAX; std::exchange(before, count) != count;) {
      while (to.try_send(pattern(4 * kib, count))) ++count;
      run(to.flush()).value();
      idle();
    }
    return count;
  }
};

INSTANTIATE_TEST_SUITE_P(, budgets, testing::ValuesIn(subjects_but({"verbs_", "shared_"})),
                         subject_name);

TEST_P(budgets, senders_that_stop_half_way_hold_up_nobody_and_lose_nothing) {
  const std::size_t size = bulk_size();
  loop_ = environment_->make_loop({.reassembly_budget = 2 * size});
  open(narrow());
  const std::string content = pattern(size);
  std::vector<ends> paused;
  while (paused.size() < 2) paused.push_back(dial_from_other_loop());
  std::vector<pending<result<message>>> receives;
  std::vector<pending<result<>>> sends;
  for (ends& each : paused) {
    receives.push_back(start(each.server.receive()));
    sends.emplace_back(*other_, each.client.send(content));
  }
  ASSERT_TRUE(with_other_loop([&] {
    return std::ranges::all_of(paused,
                               [&](ends& each) { return each.client.queued_bytes() < size; });
  }));

  EXPECT_TRUE(transfers(client_, server_, {size, size / 2}));
  for (auto& each : receives) ASSERT_FALSE(each.done()) << "its sender was not stopped in time";

  ASSERT_TRUE(with_other_loop([&] { return sends[0].done() && sends[1].done(); }));
  for (auto& each : sends) EXPECT_OK(each.wait());
  for (auto& each : receives) EXPECT_TRUE(each.wait().value().text() == content);
  for (ends& each : paused) EXPECT_EQ(each.server.stats().messages_received, 1U);
}

TEST_P(budgets, receives_that_give_up_on_stopped_senders_keep_to_the_budget) {
  const std::size_t size = bulk_size();
  loop_ = environment_->make_loop({.reassembly_budget = 2 * size});
  open(narrow());
  const std::string content = pattern(size);
  buffer room = blank(size);
  std::vector<ends> paused;
  while (paused.size() < 4) paused.push_back(dial_from_other_loop());
  const std::size_t before = loop_->stats().pool_bytes;
  std::vector<pending<result<>>> sends;
  for (ends& each : paused) {
    std::stop_source impatience;
    auto receiving = start(each.server.receive_into(room).stop_on(impatience.get_token()));
    sends.emplace_back(*other_, each.client.send(content));
    ASSERT_TRUE(with_other_loop([&] { return each.client.queued_bytes() < size; }));
    idle();
    impatience.request_stop();
    EXPECT_FAILS(receiving.wait(), errc::cancelled);
  }
  EXPECT_LT(loop_->stats().pool_bytes, before + 3 * size);

  for (ends& each : paused) {
    auto receiving = start(each.server.receive_into(room));
    ASSERT_TRUE(with_other_loop([&] { return receiving.done(); }));
    EXPECT_TRUE(receiving.wait() == size && text_of(room) == content);
    std::ranges::fill(room.bytes(), std::byte{});
  }
  ASSERT_TRUE(with_other_loop([&] { return sends.back().done(); }));
  for (auto& each : sends) EXPECT_OK(each.wait());
}

TEST_P(budgets, unread_messages_keep_to_the_receive_budget_while_others_move) {
  constexpr std::size_t budget = 512 * kib;
  constexpr std::size_t assured = 64 * kib;
  loop_ = environment_->make_loop({.receive_budget = budget});
  serve({.connection = {.receive_window = 256 * kib}});
  const connect_options small_window{.connection = {.receive_window = 4 * kib}};
  std::vector<std::pair<ends, std::size_t>> unread;
  std::size_t held = 0;
  while (unread.size() < 4) {
    ends added = dial_and_accept(small_window);
    const std::size_t count = flood(added.client);
    held += count * 4 * kib;
    unread.emplace_back(std::move(added), count);
  }
  EXPECT_LE(held, budget / 2 + (unread.size() - 1) * assured);

  ends healthy = dial_and_accept(small_window);
  EXPECT_TRUE(transfers(healthy.client, healthy.server, {10, 100 * kib, 300 * kib, 60 * kib, 10}));

  // What one gives up goes to another that has asked for more.
  unread.erase(unread.begin(), unread.end() - 1);
  healthy = {};
  auto& [last, count] = unread.front();
  EXPECT_OK(run(last.client.writable()));
  EXPECT_OK(run(receive_series(last.server, series(count, 4 * kib))));
}

}  // namespace
}  // namespace rdmio::test
