#include <algorithm>
#include <random>

#include "engine/engine_case.hpp"

namespace rdmio::test {
namespace {

TEST_P(engines, reads_and_writes_move_the_listed_blocks_of_every_region_and_no_others) {
  for (const std::size_t block_bytes : {1, 1000, 16 << 10, 160 << 10}) {
    for (const rights what : {rights::read, rights::write}) {
      test_pool lent(owner_, 2, 10, block_bytes, 1);
      test_pool own(client_, 2, 9, block_bytes, 2);
      // Runs that both ends have, and that only one has.
      const std::vector<std::int64_t> theirs{3, 4, 5, 6, 0, 9};
      const std::vector<std::int64_t> ours{5, 6, 7, 1, 2, 8};
      const bool reads = what == rights::read;
      test_pool& to = reads ? own : lent;
      std::vector<std::string> expected;
      for (const auto each : first_blocks(to.pool.blocks())) expected.push_back(to.block(each));
      for (std::size_t i = 0; i < ours.size(); ++i)
        expected[reads ? ours[i] : theirs[i]] = reads ? lent.block(theirs[i]) : own.block(ours[i]);

      const engine_lease lease = lent.pool.lease(theirs, what, 1h).value();
      ASSERT_OK(finish(reads ? to_owner_->read(own.pool, ours, lease.token())
                             : to_owner_->write(own.pool, ours, lease.token())));
      ASSERT_OK(finish(lease.finished()));
      ASSERT_OK(finish(lease.revoke()));
      for (const auto each : first_blocks(expected.size()))
        EXPECT_TRUE(to.block(each) == expected[each]) << "block " << each << " of " << block_bytes;
    }
  }
}

TEST_P(engines, a_transfer_may_have_many_slices_or_none) {
  test_pool lent(owner_, 1, 20'000, 8, 1);
  test_pool own(client_, 1, 20'000, 8, 2);
  auto shuffled = first_blocks(20'000);
  std::ranges::shuffle(std::span(shuffled).first(1100), std::mt19937(1));
  const auto many = lent.pool.lease(shuffled, rights::read, 1h).value();
  ASSERT_OK(finish(to_owner_->read(own.pool, shuffled, many.token())));
  EXPECT_TRUE(own.contents() == lent.contents());

  const auto none = lent.pool.lease({}, rights::write, 1h).value();
  EXPECT_OK(finish(to_owner_->write(own.pool, {}, none.token())));
  EXPECT_OK(finish(none.finished()));
}

TEST_P(engines, either_end_may_lend_and_more_transfers_than_may_be_open_wait_their_turn) {
  const engine_peer to_client = finish(listener_->accept()).value();
  test_pool lent(client_, 1, 1, 64, 1);
  test_pool own(owner_, 1, 1100, 64, 2);
  const auto lease = lent.pool.lease({0}, rights::read, 1h).value();
  std::vector<engine_operation<>> reads;
  for (const auto each : first_blocks(1100))
    reads.push_back(to_client.read(own.pool, {each}, lease.token()));
  for (const auto& each : reads) ASSERT_OK(finish(each));
  EXPECT_OK(finish(lease.finished(1100)));
  const std::string filled = own.contents()[0];
  const std::string source = lent.block(0);
  for (const auto each : first_blocks(1100)) ASSERT_EQ(filled.substr(each * 64, 64), source);
  EXPECT_EQ(owner_.counters()->at("reads"), 1100);
  EXPECT_EQ(client_.counters()->at("bytes_served"), 1100 * 64);
}

TEST_P(engines, a_wrong_transfer_is_refused_before_any_byte_moves) {
  test_pool lent(owner_, 2, 4, 64, 1);
  test_pool own(client_, 2, 4, 64, 2);
  test_pool wider(client_, 2, 4, 128, 3);
  test_pool shallower(client_, 1, 4, 64, 4);
  const auto before =
      std::array{lent.contents(), own.contents(), wider.contents(), shallower.contents()};
  const lease_token to_read = lent.pool.lease({0, 1}, rights::read, 1h)->token();
  const lease_token to_write = lent.pool.lease({0, 1}, rights::write, 1h)->token();
  const auto read = [&](const test_pool& into, const block_list& blocks,
                        std::span<const std::byte> token) {
    return finish(to_owner_->read(into.pool, blocks, token));
  };
  using enum errc;
  EXPECT_FAILS(read(own, {0, 4}, to_read), invalid_argument, "block 4 is out of range");
  EXPECT_FAILS(read(own, {0, -1}, to_read), invalid_argument, "block -1 is out of range");
  EXPECT_FAILS(read(own, {2, 2}, to_read), invalid_argument, "block 2 is named twice");
  EXPECT_FAILS(read(own, {0}, to_read), invalid_argument, "the lists differ in length");
  EXPECT_FAILS(read(wider, {0, 1}, to_read), invalid_argument, "the block sizes differ");
  EXPECT_FAILS(read(shallower, {0, 1}, to_read), invalid_argument, "has 2 regions");
  EXPECT_FAILS(read(lent, {2, 3}, to_read), invalid_argument, "another engine");
  EXPECT_FAILS(read(own, {0, 1}, to_write), access_denied, "only to write");
  EXPECT_FAILS(finish(to_owner_->write(own.pool, {0, 1}, to_read)), access_denied, "only to read");
  EXPECT_FAILS(finish(to_owner_->write(own.pool, {0, 1, 2}, to_write)), invalid_argument, "length");
  EXPECT_FAILS(read(own, {0, 1}, std::span(to_read).first(31)), invalid_argument, "mangled");
  for (std::size_t i = 0; i < to_read.size(); ++i) {
    lease_token changed = to_read;
    changed[i] ^= std::byte{4};
    EXPECT_FAILS(read(own, {0, 1}, changed), invalid_argument, "mangled");
  }
  // It has the number of the owner's first lease, and other random bytes.
  const lease_token foreign = own.pool.lease({2, 3}, rights::read, 1h)->token();
  EXPECT_FAILS(read(own, {0, 1}, foreign), access_denied, "no lease with this token");

  EXPECT_TRUE(before == (std::array{lent.contents(), own.contents(), wider.contents(),
                                    shallower.contents()}));
  EXPECT_OK(read(own, {0, 1}, to_read));
}

TEST_P(engines, a_lease_can_be_used_until_it_is_revoked) {
  test_pool lent(owner_, 1, 2, 64, 1);
  test_pool own(client_, 1, 2, 64, 2);
  const auto lease = lent.pool.lease({1, 1}, rights::read, 1h).value();
  const auto other = lent.pool.lease({1, 0}, rights::read, 1h).value();
  const auto ended = lease.ended();
  const auto third = lease.finished(3);
  for (int i = 0; i < 2; ++i) EXPECT_OK(finish(to_owner_->read(own.pool, {0, 1}, lease.token())));
  EXPECT_FALSE(ended.done());

  EXPECT_OK(finish(lease.revoke()));
  EXPECT_EQ(finish(ended), lease_end::revoked);
  EXPECT_FAILS(finish(third), errc::access_denied, "revoked");
  EXPECT_OK(finish(lease.finished(2)));
  EXPECT_OK(finish(lease.revoke()));
  EXPECT_FAILS(lease.renew(1h), errc::access_denied, "revoked");
  EXPECT_FAILS(finish(to_owner_->read(own.pool, {0, 1}, lease.token())), errc::access_denied);
  EXPECT_OK(finish(to_owner_->read(own.pool, {0, 1}, other.token())));
  EXPECT_EQ(owner_.counters()->at("open_leases"), 1);
}

TEST_P(engines, a_lease_expires_when_its_last_renewal_says) {
  test_pool lent(owner_, 1, 1, 64, 1);
  test_pool own(client_, 1, 1, 64, 2);
  const auto shortened = lent.pool.lease({0}, rights::read, 1h).value();
  const auto lengthened = lent.pool.lease({0}, rights::read, 1h).value();
  ASSERT_OK(lengthened.renew(50ms));
  // On a busy host it may have expired already.
  const bool is_renewed = lengthened.renew(1h).has_value();
  ASSERT_OK(shortened.renew(100ms));
  EXPECT_EQ(finish(shortened.ended()), lease_end::expired);
  EXPECT_FAILS(finish(to_owner_->read(own.pool, {0}, shortened.token())), errc::access_denied);
  EXPECT_FAILS(shortened.renew(1h), errc::access_denied, "expired");
  EXPECT_EQ(finish(to_owner_->read(own.pool, {0}, lengthened.token())).has_value(), is_renewed);
}

TEST_P(engines, writes_to_one_lease_do_not_mix) {
  const engine_peer second = finish(client_.connect(address())).value();
  test_pool lent(owner_, 1, 600, 64, 1);
  test_pool one(client_, 1, 600, 64, 2);
  test_pool other(client_, 1, 600, 64, 3);
  auto blocks = first_blocks(600);
  std::ranges::reverse(blocks);
  const auto lease = lent.pool.lease(blocks, rights::write, 1h).value();
  const std::array writes{to_owner_->write(one.pool, blocks, lease.token()),
                          second.write(other.pool, blocks, lease.token())};
  for (const auto& each : writes) ASSERT_OK(finish(each));
  ASSERT_OK(finish(lease.revoke()));
  EXPECT_TRUE(lent.contents() == one.contents() || lent.contents() == other.contents());
}

TEST_P(engines, a_transfer_that_is_cut_off_touches_nothing_later_and_spares_the_others) {
  constexpr std::size_t count = 300;
  test_pool lent(owner_, 1, count, 8 << 10, 1);
  test_pool own(client_, 1, count, 8 << 10, 2);
  test_pool bystander(client_, 1, 1, 8 << 10, 3);
  test_pool kept(owner_, 1, 1, 8 << 10, 4);
  const auto lasting = kept.pool.lease({0}, rights::read, 1h).value();
  auto blocks = first_blocks(count);
  std::ranges::reverse(blocks);
  for (int round = 0; round < 12; ++round) {
    const bool reads = round % 2 == 0;
    const bool revokes = round / 2 % 2 == 0;
    const auto lease = lent.pool.lease(blocks, reads ? rights::read : rights::write, 1h).value();
    const auto work = reads ? to_owner_->read(own.pool, blocks, lease.token())
                            : to_owner_->write(own.pool, blocks, lease.token());
    const auto beside = to_owner_->read(bystander.pool, {0}, lasting.token());
    engine& sender = reads ? owner_ : client_;
    const std::uint64_t goal = sender.counters()->at("messages_sent") + 1 + round * 8UL;
    run_until([&] { return work.done() || sender.counters()->at("messages_sent") >= goal; });

    // Whoever gives up takes its blocks back at once.
    if (!revokes) work.cancel();
    static_cast<void>(finish(revokes ? lease.revoke() : work));
    test_pool& taken_back = revokes ? lent : own;
    const std::string reused(count * (8 << 10), char(round));
    taken_back.regions[0]->write(reused);
    if (const auto outcome = finish(work); !outcome) {
      EXPECT_FAILS(outcome, revokes ? errc::access_denied : errc::cancelled);
    }
    EXPECT_OK(finish(beside));
    EXPECT_OK(finish(to_owner_->read(bystander.pool, {0}, lasting.token())));
    EXPECT_OK(finish(lease.revoke()));
    EXPECT_TRUE(taken_back.contents()[0] == reused);
    EXPECT_EQ((revokes ? own : lent).contents()[0].find(std::string(64, char(round))),
              std::string::npos);
    taken_back.regions[0]->write(std::string(reused.size(), 'x'));
  }
}

TEST_P(engines, closing_a_pool_ends_its_leases_and_releases_its_owner) {
  test_pool own(client_, 1, 1, 64, 1);
  auto memory = std::make_shared<std::string>(64, 'x');
  const std::weak_ptr watched = memory;
  std::optional pool = owner_.register_pool({*memory}, 64, {.owner = memory}).wait().value();
  memory.reset();
  const auto lease = pool->lease({0}, rights::read, 1h).value();
  pool.reset();
  EXPECT_OK(finish(to_owner_->read(own.pool, {0}, lease.token())));
  EXPECT_EQ(own.block(0), std::string(64, 'x'));
  EXPECT_OK(finish(lease.revoke()));
  EXPECT_TRUE(run_until([&] { return watched.expired(); }));

  const auto of_borrowed = test_pool(owner_, 1, 1, 64, 2).pool.lease({0}, rights::read, 1h).value();
  EXPECT_TRUE(of_borrowed.ended().done());
  EXPECT_OK(finish(own.pool.close()));
  EXPECT_FAILS(own.pool.lease({0}, rights::read, 1h), errc::closed, "the pool has been closed");
}

TEST_P(engines, a_pools_check_can_refuse_a_transfer) {
  test_pool own(client_, 1, 1, 64, 1);
  std::string memory(64, 'x');
  const auto check = []() -> result<> { return std::unexpected(error(errc::closed, "gone\n")); };
  const auto pool = owner_.register_pool({memory}, 64, {.check = check}).wait().value();
  const auto lease = pool.lease({0}, rights::write, 1h).value();
  EXPECT_FAILS(finish(to_owner_->write(own.pool, {0}, lease.token())), errc::closed, "gone\\x0");
  EXPECT_OK(finish(lease.revoke()));
  EXPECT_EQ(memory, std::string(64, 'x'));
}

}  // namespace
}  // namespace rdmio::test
