// The pools behind `buffer`s, pins and the registration cache.
#include <sys/mman.h>

#include <set>

#include "campaign/delivery.hpp"
#include "campaign/rig.hpp"
#include "support/pending.hpp"
#include "support/usage.hpp"

namespace rdmio::campaign {
namespace {

std::uintptr_t address_of(const buffer& held) {
  return reinterpret_cast<std::uintptr_t>(held.data());
}

TEST(buffer_pools, round_up_to_classes_and_reuse_what_is_freed) {
  loop home;
  const std::vector<std::pair<std::size_t, std::size_t>> classes{{1, 256},
                                                                 {256, 256},
                                                                 {257, 512},
                                                                 {4096, 4096},
                                                                 {5000, 8192},
                                                                 {2 * mib, 2 * mib},
                                                                 {2 * mib + 1, 4 * mib},
                                                                 {9 * mib, 10 * mib},
                                                                 {33 * mib, 40 * mib}};
  for (const auto& [size, block] : classes) {
    buffer made = home.allocate(size).value();
    EXPECT_EQ(made.size(), size);
    EXPECT_EQ(home.stats().buffer_bytes_in_use, block) << size;
    EXPECT_EQ(address_of(made) % std::min(block, 4 * kib), 0U) << size;
    made.bytes().back() = std::byte{1};
    made = buffer();
    if (!test::pools_keep_memory()) continue;
    const std::uint64_t pooled = home.stats().buffer_bytes;
    for (int again = 0; again < 2000; ++again) home.allocate(size).value();
    EXPECT_EQ(home.stats().buffer_bytes, pooled) << size;
  }
  EXPECT_EQ(home.allocate(0).value().size(), 0U);
  EXPECT_EQ(home.stats().buffer_bytes_in_use, 0U);
}

TEST(buffer_pools, stop_at_their_limit_and_give_one_class_room_that_another_has_left) {
  loop home({.buffer_limit = mib});
  EXPECT_FAILS(home.allocate(mib + 1), errc::too_large, "buffer_limit is 1 MiB");
  EXPECT_FAILS(home.run(home.acquire(mib + 1)), errc::too_large, "buffer_limit is 1 MiB");
  EXPECT_FAILS(home.allocate(SIZE_MAX), errc::too_large, "largest buffer");
  std::vector<buffer> held;
  std::set<std::uintptr_t> places;
  while (held.size() < 256)
    places.insert(address_of(held.emplace_back(home.allocate(4096).value())));
  EXPECT_EQ(places.size(), held.size());
  EXPECT_FAILS(home.allocate(1), errc::would_block, "buffer_limit");
  held.pop_back();
  EXPECT_FAILS(home.allocate(8 * kib), errc::would_block, "1020 KiB in buffers");
  EXPECT_OK(home.allocate(1)) << "a larger block is free, though no chunk is";
  EXPECT_EQ(home.stats().buffer_bytes, mib);
  held.clear();
  EXPECT_OK(home.allocate(mib));
  EXPECT_EQ(home.stats().buffer_bytes, mib);
}

TEST(buffer_pools, are_not_wedged_by_a_few_small_buffers_that_are_kept) {
  loop home({.buffer_limit = 64 * mib});
  std::vector<buffer> all;
  while (auto made = home.allocate(4 * kib)) all.push_back(std::move(*made));
  std::vector<buffer> kept;
  for (std::size_t each = 0; each < all.size(); each += 64) {
    std::ranges::fill(all[each].bytes(), std::byte{7});
    kept.push_back(std::move(all[each]));
  }
  for (buffer& each : all) std::ranges::fill(each.bytes(), std::byte{1});
  all.clear();

  while (auto made = home.allocate(mib)) all.push_back(std::move(*made));
  EXPECT_EQ(all.size(), 63U);
  EXPECT_LE(home.stats().buffer_bytes, 64 * mib);
  all.clear();
  while (auto made = home.allocate(4 * kib)) {
    ASSERT_EQ(std::ranges::count(made->bytes(), std::byte{}), 4 * kib);
    all.push_back(std::move(*made));
  }
  for (const buffer& each : kept)
    ASSERT_EQ(std::ranges::count(each.bytes(), std::byte{7}), 4 * kib);
}

TEST(buffer_pools, serve_waiters_in_order_and_let_nobody_pass) {
  manual_clock clock;
  loop home({.clock = &clock, .buffer_limit = mib});
  std::vector<buffer> held;
  while (held.size() < 4) held.push_back(home.allocate(256 * kib).value());
  test::pending large(home, home.acquire(512 * kib));
  test::pending impatient(home, home.acquire(mib));
  test::pending small(home, home.acquire(100));

  held.pop_back();
  home.run(home.sleep(1ms)).value();
  EXPECT_FALSE(large.done() || small.done());
  EXPECT_FAILS(home.allocate(100), errc::would_block, "others wait");

  held.resize(1);
  const buffer first = large.wait().value();
  EXPECT_FALSE(small.done());
  impatient.cancel();
  EXPECT_FAILS(impatient.wait(), errc::cancelled);
  EXPECT_EQ(small.wait().value().size(), 100U);
}

TEST(buffer_pools, free_and_deregister_what_has_been_unused_for_two_seconds) {
  rig ends;
  ASSERT_OK(ends.open());
  loop& home = ends.scene.loop_at(0);
  const std::size_t regions = ends.fabric().live().memory_regions;
  const buffer kept = home.allocate(100).value();
  const std::uint64_t bytes = home.stats().buffer_bytes;
  ASSERT_OK(ends.finish(ends.client.send(home.allocate(512 * kib).value())));
  ASSERT_OK(ends.finish(ends.server.receive()));
  EXPECT_GT(home.stats().buffer_bytes, bytes);
  EXPECT_GT(ends.fabric().live().memory_regions, regions);
  ends.scene.run_for(2100ms);
  EXPECT_EQ(home.stats().buffer_bytes, bytes);
  EXPECT_EQ(ends.fabric().live().memory_regions, regions);
}

/// The client writes into a window, so that only its own memory is registered from then on.
class registrations : public testing::Test {
 protected:
  void open(const loop_options& options = {}, std::size_t loop_count = 1) {
    ends_.emplace(sim::fabric_options{}, options, loop_count);
    ends_->open().value();
    at_server_ = ends_->finish(ends_->server.expose(target_, rights::read_write)).value();
    at_client_ = ends_->finish(ends_->client.expose(target_, rights::read_write)).value();
    ends_->exchange().value();
  }

  loop& home() { return ends_->scene.loop_at(0); }
  std::uint64_t calls() { return ends_->fabric().calls("ibv_reg_mr"); }

  /// How many registrations it takes to write these bytes.
  std::uint64_t cost_of(memory_view bytes, bool from_server = false) {
    const std::uint64_t before = calls();
    ends_
        ->finish(from_server ? ends_->server.write(bytes, at_client_.remote())
                             : ends_->client.write(bytes, at_server_.remote()))
        .value();
    EXPECT_TRUE(
        std::ranges::equal(bytes.bytes(), memory_view(target_).bytes().first(bytes.size())));
    return calls() - before;
  }
  std::uint64_t cost_of_pinning(memory_view bytes) {
    const memory pinned = home().pin(bytes).value();
    return cost_of(pinned);
  }
  memory_view piece(std::size_t number) {
    return memory_view(own_).view(number * 16 * kib, 16 * kib);
  }

  std::string target_ = std::string(64 * kib, '.');
  std::string own_{payload(64 * kib, 0)};
  std::optional<rig> ends_;
  window at_server_;
  window at_client_;
};

TEST_F(registrations, of_a_buffer_or_a_pin_are_made_once_for_each_device_on_any_loop) {
  open({}, 2);
  buffer pooled = home().allocate(16 * kib).value();
  memory pinned = home().pin(own_).value();
  for (const memory_view bytes : {pooled.view(), pinned.view()}) {
    EXPECT_EQ(cost_of(bytes), 1U);
    EXPECT_EQ(cost_of(bytes, true), 1U);
  }
  for (const memory_view bytes : {pooled.view(1000), pinned.view(1000)})
    EXPECT_EQ(cost_of(bytes) + cost_of(bytes, true), 0U);

  // The second loop's other connection is on a device that has them already.
  auto second = ends_->finish(connect(ends_->scene.loop_at(1), ends_->door.address())).value();
  auto served = ends_->finish(ends_->door.accept()).value();
  const window offered = ends_->finish(served.expose(target_, rights::write)).value();
  ASSERT_OK(ends_->transfer(served, second, 16));
  const std::uint64_t before = calls();
  EXPECT_OK(ends_->finish(second.write(pinned, offered.remote())));
  EXPECT_EQ(calls(), before);

  const std::size_t regions = ends_->fabric().live().memory_regions;
  pinned = memory();
  EXPECT_EQ(ends_->fabric().live().memory_regions, regions - 2);
}

TEST_F(registrations, of_a_pin_count_as_pinned_bytes_while_it_lasts) {
  open();
  const std::uint64_t before = home().stats().process_pinned_bytes;
  const std::string own(2 * mib, 'x');
  {
    const memory pinned = home().pin(own).value();
    cost_of(pinned.view(0, 8 * kib));
    EXPECT_GE(home().stats().process_pinned_bytes, before + own.size());
  }
  EXPECT_LT(home().stats().process_pinned_bytes, before + own.size());
}

TEST_F(registrations, of_read_only_pages_serve_a_window_whatever_the_views_type) {
  open();
  void* const page = ::mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  const std::span bytes(static_cast<std::byte*>(page), 4096);
  EXPECT_OK(ends_->finish(ends_->server.expose(bytes, rights::read)));
  ends_.reset();
  ::munmap(page, bytes.size());
}

TEST_F(registrations, are_not_cached_unless_asked) {
  open();
  const std::size_t regions = ends_->fabric().live().memory_regions;
  EXPECT_EQ(cost_of_pinning(own_) + cost_of_pinning(own_), 2U);
  EXPECT_EQ(ends_->fabric().live().memory_regions, regions);
  EXPECT_EQ(home().stats().cache_bytes, 0U);
}

TEST_F(registrations, in_the_cache_serve_any_range_inside_with_no_more_rights) {
  open({.registration_cache = mib});
  EXPECT_EQ(cost_of_pinning(std::as_const(own_)), 1U);
  EXPECT_EQ(cost_of_pinning(std::string_view(own_).substr(100, 5000)), 0U);
  EXPECT_EQ(cost_of_pinning(own_), 1U);
  EXPECT_EQ(cost_of_pinning(piece(1)) + cost_of_pinning(std::as_const(own_)), 0U);
  EXPECT_EQ(home().stats().cache_hits, 3U);
  EXPECT_EQ(home().stats().cache_misses, 2U);
  // The entry is writable, and a pin of constant bytes still is not.
  const memory constant = home().pin(std::as_const(own_)).value();
  EXPECT_FAILS(ends_->finish(ends_->client.read(constant, at_server_.remote())),
               errc::invalid_argument, "read-only");
}

TEST_F(registrations, in_the_cache_are_bounded_and_the_least_recently_used_goes) {
  open({.registration_cache = 32 * kib});
  const std::size_t regions = ends_->fabric().live().memory_regions;
  EXPECT_EQ(cost_of_pinning(piece(0)) + cost_of_pinning(piece(1)) + cost_of_pinning(piece(0)), 2U);
  EXPECT_EQ(cost_of_pinning(piece(2)), 1U);
  EXPECT_EQ(cost_of_pinning(piece(0)), 0U);
  EXPECT_EQ(cost_of_pinning(piece(1)), 1U);
  EXPECT_EQ(cost_of_pinning(own_) + cost_of_pinning(own_), 2U);
  EXPECT_EQ(home().stats().cache_bytes, 32 * kib);
  EXPECT_EQ(ends_->fabric().live().memory_regions, regions + 2);

  invalidate_pins(own_);
  for (std::size_t at = 0; at < 5000; ++at) home().pin(memory_view(own_).view(at, 1)).value();
  EXPECT_EQ(home().stats().cache_bytes, 4096U);
}

TEST_F(registrations, that_overlap_are_invalidated_on_every_loop_and_a_live_pin_stays_good) {
  open({.registration_cache = mib}, 2);
  const memory live = home().pin(piece(1)).value();
  EXPECT_EQ(cost_of_pinning(piece(0)) + cost_of(live) + cost_of_pinning(piece(2)), 3U);
  ends_->scene.loop_at(1).pin(own_).value();
  const std::size_t regions = ends_->fabric().live().memory_regions;

  invalidate_pins(memory_view(own_).view(16 * kib - 1, 16 * kib + 1));
  EXPECT_EQ(ends_->scene.loop_at(1).stats().cache_bytes, 0U);
  EXPECT_EQ(ends_->fabric().live().memory_regions, regions - 1);
  EXPECT_EQ(cost_of(live) + cost_of_pinning(piece(2)), 0U);
  EXPECT_EQ(cost_of_pinning(piece(0)) + cost_of_pinning(piece(1)), 2U);
}

}  // namespace
}  // namespace rdmio::campaign
