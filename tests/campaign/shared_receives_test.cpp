// The shared receive queue: who uses it, and that it neither runs dry nor loses buffers.

#include "campaign/rig.hpp"
#include "memory/heap_pool.hpp"
#include "transport/rdma/receive_ledger.hpp"

namespace rdmio::campaign {
namespace {

using namespace detail;

/// The server shares its receives, on a loop of its own.
class sharing_rig : public rig {
 public:
  struct couple {
    connection client;
    connection server;
  };

  explicit sharing_rig(const sim::profile& card, std::uint64_t seed = 1) : rig(card, seed, 2) {
    door = listen(scene.loop_at(1), url + "?shared_receives=on").value();
  }
  ~sharing_rig() { EXPECT_EQ(fabric().work().rnr_events, 0U); }

  couple join() {
    auto dialled = finish(connect(scene.loop_at(0), url)).value();
    return {std::move(dialled), finish(door.accept()).value()};
  }

  result<> exchange(couple& ends, std::size_t count = 1) {
    const auto forth = transfer(ends.client, ends.server, 2000, count);
    return forth ? transfer(ends.server, ends.client, 100, count) : forth;
  }

  /// Lets `busy` use every receive that is posted, and then give back all that it can. Returns how
  /// many blocks of the server's pools are still out.
  std::size_t blocks_at_rest(couple& busy) {
    for (int round = 0; round < 2; ++round) {
      EXPECT_OK(exchange(busy, 400));
      scene.run_for(30s);
    }
    return scene.loop_at(1).stats().pool_blocks_in_use;
  }
};

TEST(shared_receives, one_queue_serves_the_connections_that_ask_and_goes_with_the_last) {
  sharing_rig server(sim::profile::connectx());
  std::vector<sharing_rig::couple> couples;
  while (couples.size() < 5) couples.push_back(server.join());
  EXPECT_EQ(server.fabric().live().shared_receive_queues, 1U);
  for (auto& each : couples) EXPECT_OK(server.transfer(each.client, each.server, 100 * kib, 3));
  for (auto& each : couples) EXPECT_OK(server.transfer(each.server, each.client, 100 * kib, 3));
  EXPECT_GT(server.fabric().calls("ibv_post_srq_recv"), 50U);
  couples.clear();
  server.scene.run_for(200ms);
  EXPECT_EQ(server.fabric().live().shared_receive_queues, 0U);
}

TEST(shared_receives, a_card_without_them_gives_each_connection_its_own_queue) {
  sharing_rig server(sim::profile::iwarp());
  auto ends = server.join();
  EXPECT_OK(server.exchange(ends));
  EXPECT_EQ(server.fabric().live().shared_receive_queues, 0U);
}

TEST(shared_receives, connections_past_a_full_queue_get_their_own) {
  sharing_rig server(sim::profile::minimal());
  std::vector<sharing_rig::couple> couples;
  // The card's deepest queue has room for 24.
  while (couples.size() < 30) couples.push_back(server.join());
  EXPECT_EQ(server.fabric().live().shared_receive_queues, 1U);
  for (auto& each : couples) {
    for (int i = 0; i < 20; ++i) each.client.send(std::string(2000, 'x')).then([](auto&&) {});
  }
  server.scene.run_for(100ms);
  for (auto& each : couples) EXPECT_EQ(each.server.stats().messages_received, 20U);
}

TEST(shared_receives, a_neighbour_that_does_not_read_holds_none_of_the_others_back) {
  sharing_rig server(sim::profile::connectx());
  auto stalled = server.join();
  auto busy = server.join();
  for (int i = 0; i < 100; ++i) stalled.client.send(std::string(64 * kib, 'x')).then([](auto&&) {});
  server.scene.run_for(1s);
  EXPECT_GT(stalled.client.queued_bytes(), 0U);
  EXPECT_OK(server.exchange(busy, 100));
}

TEST(shared_receives, connections_that_die_under_load_leak_no_buffer) {
  sim::profile soft_iwarp = sim::profile::iwarp();
  soft_iwarp.shared_receive_queues = true;
  const sim::profile soft_roce{.purges_on_destroy = false, .flushes_half_filled_receive = false};
  for (const sim::profile& card :
       {sim::profile::connectx(), sim::profile::minimal(), soft_iwarp, soft_roce}) {
    sharing_rig server(card);
    auto busy = server.join();
    auto quiet = server.join();
    const std::size_t before = server.blocks_at_rest(busy);
    for (int round = 0; round < 40; ++round) {
      auto doomed = server.join();
      doomed.client.send(std::string(mib, 'x')).then([](auto&&) {});
      server.scene.run_for(100us + round * 7us);
      // A server that aborts has its queue pair stopped while packets still come.
      (round % 4 == 0 ? doomed.client : doomed.server).abort();
      server.scene.run_for(200ms);
      ASSERT_OK(server.exchange(busy, 4));
    }
    EXPECT_EQ(server.fabric().work().lost_receives > 0, !card.flushes_half_filled_receive);
    EXPECT_EQ(server.blocks_at_rest(busy), before);
    EXPECT_OK(server.exchange(quiet));
  }
}

class ledger : public testing::Test {
 protected:
  ledger() {
    while (books_.next_serial() < 6) add();
  }
  void add() { books_.add(heap_pool::of(core_of(loop_)).take(64)); }

  loop loop_;
  receive_ledger books_{16};
};

TEST_F(ledger, a_doubt_backs_no_credit_until_all_its_buffers_have_completed) {
  books_.doubt(2);
  EXPECT_EQ(books_.assured(), 4U);
  for (int i = 0; i < 6; ++i) add();
  for (const std::uint64_t serial : {1, 0, 2, 3, 4}) EXPECT_TRUE(books_.complete(serial));
  EXPECT_EQ(books_.assured(), 5U);
  EXPECT_TRUE(books_.complete(5));
  EXPECT_EQ(books_.assured(), 6U);
  EXPECT_EQ(books_.slots_forfeit(), 0U);
}

TEST_F(ledger, frees_an_overtaken_buffer_only_once_nobody_can_be_filling_it) {
  books_.doubt(1);
  add();
  for (const std::uint64_t serial : {0, 2, 4, 5}) EXPECT_TRUE(books_.complete(serial));
  // Of 1 and 3, one is lost and one is being filled.
  EXPECT_EQ(books_.assured(), 2U);
  books_.reclaim_below(1);
  EXPECT_TRUE(books_.may_have_lost_some());
  EXPECT_TRUE(books_.complete(1));
  books_.reclaim_below(4);
  EXPECT_FALSE(books_.may_have_lost_some());
  EXPECT_FALSE(books_.complete(3));
  EXPECT_EQ(books_.assured(), 1U);
  EXPECT_EQ(books_.slots_forfeit(), 1U);
}

TEST_F(ledger, frees_nothing_if_the_card_takes_buffers_out_of_order) {
  books_.doubt(1);
  EXPECT_TRUE(books_.complete(5));
  books_.reclaim_below(6);
  for (std::uint64_t serial = 0; serial < 5; ++serial) EXPECT_TRUE(books_.complete(serial));
}

}  // namespace
}  // namespace rdmio::campaign
