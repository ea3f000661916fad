// Which way a GPU's bytes take, and what that costs, on the fake driver.

#include <thread>

#include "gpu/fake_cuda/fake_cuda.h"
#include "gpu/gpu_case.hpp"

namespace rdmio::test {
namespace {

class gpu_ways : public gpu_case {
 protected:
  /// A message, a write and a read, twice, since the first may open the way.
  void move_all_kinds(const memory& here, const memory& there) {
    const offer shared = share(there, rights::read_write);
    for (int round = 0; round < 2; ++round) {
      before_ = client_.stats();
      auto receiving = start(server_.receive_into(there));
      idle(2ms);
      ASSERT_OK(run(client_.send(here)));
      ASSERT_OK(receiving.wait());
      ASSERT_OK(run(client_.write(here, shared.remote)));
      ASSERT_OK(run(client_.read(here, shared.remote)));
      idle(30ms);
    }
  }

  std::array<std::uint64_t, 3> direct_staged_and_shared() const {
    const connection_stats now = client_.stats();
    return {now.gpu_direct_bytes - before_.gpu_direct_bytes,
            now.gpu_staged_bytes - before_.gpu_staged_bytes,
            now.gpu_shared_bytes - before_.gpu_shared_bytes};
  }

  connection_stats before_;
};
INSTANTIATE_TEST_SUITE_P(, gpu_ways, testing::ValuesIn(subjects()), subject_name);

TEST_P(gpu_ways, the_best_one_is_taken_and_counted) {
  open();
  const memory here = filled(pattern(512 * kib));
  const memory there = on_gpu(pattern(512 * kib, 1), 1);
  move_all_kinds(here, there);
  std::array<std::uint64_t, 3> expected{};
  expected[reaches_gpu() ? 0 : GetParam().name == "shm" ? 2 : 1] = 3 * here.size();
  EXPECT_EQ(direct_staged_and_shared(), expected);
  EXPECT_TRUE(text_of(there) == pattern(512 * kib));

  const bool by_module = GetParam().name.ends_with("peer_memory");
  EXPECT_EQ(loop_->stats().process_gpu_dmabufs > 0, reaches_gpu() && !by_module);
  EXPECT_EQ(loop_->stats().process_gpu_peer_memory > 0, by_module);
  const bool lacks_a_way =
      GetParam().name.ends_with("staged") || GetParam().name == "shm_old_driver";
  EXPECT_EQ(client_.stats().copy_fallbacks > 0, lacks_a_way);
}

TEST_P(gpu_ways, a_full_gpu_is_reached_through_the_host) {
  open();
  const memory here = filled(pattern(512 * kib));
  const memory there = blank(512 * kib);
  fake_cuda_fail("cuMemCreate", 0, 2);
  move_all_kinds(here, there);
  EXPECT_EQ(client_.stats().gpu_shared_bytes, 0);
  EXPECT_TRUE(text_of(there) == pattern(512 * kib));
}

TEST_P(gpu_ways, a_peer_is_given_no_handle_to_the_programs_memory) {
  open();
  const memory here = filled(pattern(512 * kib));
  const memory there = blank(512 * kib);
  const std::size_t used = fake_cuda_used_bytes(0);
  move_all_kinds(here, there);
  // One ring each way.
  const long rings = GetParam().name == "shm" ? 2 : 0;
  EXPECT_EQ(fake_cuda_calls("cuMemExportToShareableHandle"), rings);
  EXPECT_EQ(fake_cuda_used_bytes(0) - used, rings * 16 * mib);
  ASSERT_OK(run(client_.close()));
  client_ = {};
  server_ = {};
  EXPECT_TRUE(eventually([&] { return fake_cuda_used_bytes(0) == used; }));
}

TEST_P(gpu_ways, small_blocks_share_the_drivers_calls) {
  if (GetParam().name == "shm_old_driver") fake_cuda_set("version=13000");
  open();
  constexpr std::size_t count = 1024;
  constexpr std::size_t size = 2 * kib;
  const memory source = filled(pattern(count * size));
  const memory room = blank(source.size());
  const offer shared = share(room, rights::write);
  const auto copy_calls = [] {
    return fake_cuda_calls("cuMemcpyAsync") + fake_cuda_calls("cuMemcpyBatchAsync");
  };
  const long before = copy_calls();
  ASSERT_OK(run(client_.write(source, shared.remote, reversing(count, size))));

  std::vector<decltype(client_.send(source.view()).after({}))> sends;
  std::vector<decltype(server_.receive_into(room.view()).after({}))> receives;
  for (std::size_t i = 0; i < count; ++i) {
    sends.push_back(client_.send(source.view(i * size, size)).after(gpu_stream::none()));
    receives.push_back(server_.receive_into(room.view(i * size, size)).after(gpu_stream::none()));
  }
  auto receiving = start(when_all(std::move(receives)));
  for (const result<>& each : run(when_all(std::move(sends)))) ASSERT_OK(each);
  for (const auto& each : receiving.wait()) ASSERT_OK(each);
  EXPECT_LT(copy_calls() - before, 4 * count / 10);
  EXPECT_TRUE(text_of(room) == text_of(source));
}

TEST_P(gpu_ways, nothing_is_left_in_the_driver_after_the_loop) {
  open();
  const memory here = filled(pattern(512 * kib));
  const memory there = blank(512 * kib);
  const long objects = fake_cuda_live_objects();
  move_all_kinds(here, there);
  EXPECT_EQ(fake_cuda_locked_bytes() > 0, !reaches_gpu());
  start(client_.send(here));
  start(client_.receive_into(there));
  loop_->poll();
  loop_.reset();
  // Worker threads free some of it.
  for (int i = 0; i < 60'000 && fake_cuda_live_objects() > objects; ++i)
    std::this_thread::sleep_for(1ms);
  EXPECT_LE(fake_cuda_live_objects(), objects);
  EXPECT_EQ(fake_cuda_locked_bytes(), 0);
}

}  // namespace
}  // namespace rdmio::test
