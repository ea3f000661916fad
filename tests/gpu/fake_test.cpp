// That the fake driver is as awkward as other tests rely on.
#include <set>

#include "gpu/fake_fixture.hpp"
#include "memory/pages.hpp"

namespace rdmio::test {
namespace {

using fake_driver = fake_fixture;

TEST_F(fake_driver, a_copy_reads_and_writes_when_it_runs) {
  const auto memory = gpu_.allocate(4).value();
  const auto own = gpu_.open_stream().value();
  std::string text = "soon";
  fake_cuda_hold_copies(1);
  const auto copied = own->start({{{memory->bytes.data(), bytes_of(text), 4}}}).value();
  EXPECT_TRUE(is_stuck(*copied));
  EXPECT_EQ(fake_cuda_running_copies(), 1);
  EXPECT_STREQ(fake_cuda_blocking_call(0), "cuMemcpyAsync") << "the source is pageable";
  text.replace(0, 4, "late");
  fake_cuda_hold_copies(0);
  EXPECT_OK(wait_until_passed(*copied));
  EXPECT_EQ(peek(memory->bytes), "late");
}

TEST_F(fake_driver, only_the_calls_of_one_stream_keep_their_order) {
  const auto memory = gpu_.allocate(3).value();
  const auto one = gpu_.open_stream().value();
  const auto other = gpu_.open_stream().value();
  std::string text = "ab";
  const auto letter = [&](int from, int to) {
    return detail::gpu_copy{&memory->bytes[to], bytes_of(text) + from, 1};
  };
  std::array<std::set<char>, 3> last;
  fake_cuda_set("delay=500");
  for (int round = 0; round < 100; ++round) {
    fake_cuda_hold_copies(1);
    ASSERT_OK(one->start({{letter(0, 0), letter(0, 1)}}));
    ASSERT_OK(other->start({{letter(1, 1)}}));
    ASSERT_OK(one->start({{letter(1, 0), letter(0, 2), letter(1, 2)}}));
    fake_cuda_hold_copies(0);
    fake_cuda_finish();
    for (std::size_t index = 0; index < 3; ++index) last[index].insert(peek(memory->bytes)[index]);
  }
  EXPECT_EQ(last, (std::array<std::set<char>, 3>{{{'b'}, {'a', 'b'}, {'a', 'b'}}}));
}

TEST_F(fake_driver, the_legacy_stream_and_blocking_ones_wait_for_each_other) {
  const auto memory = gpu_.allocate(1).value();
  void* const legacy = nullptr;
  void* const per_thread = reinterpret_cast<void*>(cuda::per_thread_stream);
  void* const blocking = fake_cuda_stream(0, 0);
  void* const apart = fake_cuda_stream(0, 1);
  for (const auto& [busy, waiter, waits] : {std::tuple{legacy, blocking, true},
                                            {blocking, legacy, true},
                                            {per_thread, legacy, true},
                                            {per_thread, blocking, false},
                                            {legacy, apart, false},
                                            {apart, legacy, false}}) {
    fake_cuda_launch_fill(busy, memory->bytes.data(), 'k', 1, -1);
    EXPECT_EQ(is_stuck(*gpu_.record(waiter).value()), waits);
    char seen = 0;
    fake_cuda_launch_read(waiter, &seen, memory->bytes.data(), 1, 0);
    if (!waits) {
      EXPECT_OK(wait_until_passed(*gpu_.record(waiter).value()));
    }
    fake_cuda_release_kernels();
    fake_cuda_finish();
    EXPECT_EQ(seen == 'k', waits);
    fake_cuda_poke(memory->bytes.data(), ".", 1);
  }
}

TEST_F(fake_driver, a_query_in_the_default_mode_spoils_a_capture) {
  as_program([&] {
    auto* const capturing = static_cast<cuda::stream>(fake_cuda_stream(0, 1));
    cuda::graph captured = nullptr;
    must(api_.begin_capture(capturing, cuda::capture_mode::global));
    EXPECT_EQ(api_.stream_query(static_cast<cuda::stream>(fake_cuda_stream(0, 1))).code,
              cuda::capture_unsupported);
    EXPECT_EQ(api_.end_capture(capturing, &captured).code, cuda::capture_invalidated);
  });
}

TEST_F(fake_driver, misuse_is_fatal) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto memory = gpu_.allocate(8192).value();
  std::byte* const start = memory->bytes.data();
  const auto host = detail::pages::allocate(4096).value();
  const auto hold_a_copy = [&] {
    fake_cuda_hold_copies(1);
    gpu_.lock_pages(host.bytes()).value();
    auto own = gpu_.open_stream().value();
    own->start({{{start, host.bytes().data(), 1}}}).value();
    return own;
  };
  const auto shared = gpu_.allocate_shared(granule).value();
  int fd = -1;
  EXPECT_DEATH(*static_cast<volatile std::byte*>(start) = {}, "");
  EXPECT_DEATH(api_.context_synchronize(), "no current context");
  EXPECT_DEATH(get({start, 8193}), "outside its allocation");
  EXPECT_DEATH((hold_a_copy(), memory.reset()), "a copy pending");
  EXPECT_DEATH((hold_a_copy(), gpu_.unlock_pages(host.bytes())), "a copy pending");
  EXPECT_DEATH(put(gpu_.map_shared(shared->file, granule).value()->bytes, "x"), "read-only");
  EXPECT_DEATH(as_program([&] {
                 api_.export_range(&fd, cuda::address_of(start), 100,
                                   cuda::range_handle_type::dma_buf, 0);
               }),
               "aligned");
}

}  // namespace
}  // namespace rdmio::test
