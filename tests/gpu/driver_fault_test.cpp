// The CUDA backend with a driver that is slow, old or failing.
#include "gpu/fake_fixture.hpp"
#include "memory/pages.hpp"

namespace rdmio::test {
namespace {

using gpu_driver_fault = fake_fixture;

TEST_F(gpu_driver_fault, each_version_copies_in_its_own_way) {
  const auto memory = gpu_.allocate(6).value();
  for (const auto& [version, batches, singles] :
       {std::tuple{"version=13000", 1, 0}, {"version=12080", 1, 0}, {"version=12020", 0, 2}}) {
    fake_cuda_reset();
    fake_cuda_set(version);
    std::string text = version + 7;
    copy({{{memory->bytes.data(), bytes_of(text), 3}, {&memory->bytes[3], bytes_of(text) + 3, 3}}});
    EXPECT_EQ(peek(memory->bytes), text);
    EXPECT_EQ(fake_cuda_calls("cuMemcpyBatchAsync"), batches);
    EXPECT_EQ(fake_cuda_calls("cuMemcpyAsync"), singles);
  }
  EXPECT_EQ((cuda::entry<cuda::status()>{"cuMissing", nullptr}()).code,
            cuda::status::not_supported);
}

TEST_F(gpu_driver_fault, waits_for_all_work_without_blocking_on_any_version) {
  const auto memory = gpu_.allocate(4).value();
  for (const char* version : {"version=12050", "version=12020"}) {
    fake_cuda_reset();
    fake_cuda_set(version);
    fake_cuda_launch_fill(fake_cuda_stream(0, 1), memory->bytes.data(), 'k', 4, -1);
    ASSERT_EQ(detail::gpu::find(memory->bytes).value(), &gpu_);
    const auto first = gpu_.record(std::nullopt).value();
    EXPECT_TRUE(is_stuck(*first));
    const auto second = gpu_.record(std::nullopt).value();
    EXPECT_OK(wait_until_passed(*gpu_.record(nullptr).value()));
    EXPECT_TRUE(is_stuck(*second));
    fake_cuda_release_kernels();
    EXPECT_OK(wait_until_passed(*second));
    EXPECT_TRUE(first->has_passed().value());
    EXPECT_EQ(peek(memory->bytes), "kkkk");
    EXPECT_OK(gpu_.flush_card_writes());
    EXPECT_STREQ(fake_cuda_blocking_call(0), nullptr);
  }
}

TEST_F(gpu_driver_fault, its_own_work_waits_for_none_of_the_programs) {
  const auto memory = gpu_.allocate(8).value();
  fake_cuda_launch_fill(nullptr, memory->bytes.data(), 'k', 4, -1);
  put(memory->bytes.last(4), "copy");
  EXPECT_OK(gpu_.allocate_shared(granule));
  fake_cuda_release_kernels();
}

TEST_F(gpu_driver_fault, no_copy_outlasts_a_failed_start_or_its_stream) {
  const auto memory = gpu_.allocate(8).value();
  std::string text = "12345678";
  const std::vector<detail::gpu_copy> halves{{memory->bytes.data(), bytes_of(text), 4},
                                             {&memory->bytes[4], bytes_of(text) + 4, 4}};
  fake_cuda_set("version=12020,delay=20000,fail=cuMemcpyAsync:2,fail=cuEventRecord:1");
  auto own = gpu_.open_stream().value();
  for (const std::string call : {"cuMemcpyAsync", "cuEventRecord"}) {
    EXPECT_FAILS(own->start(halves), errc::io_error,
                 "GPU 0: " + call + " failed with CUDA_ERROR_UNKNOWN (unknown error)");
    EXPECT_EQ(fake_cuda_running_copies(), 0);
  }
  EXPECT_OK(own->start(halves));
  own.reset();
  EXPECT_EQ(fake_cuda_running_copies(), 0);
}

TEST_F(gpu_driver_fault, a_crash_fails_what_waits_and_spares_other_gpus) {
  const auto memory = gpu_.allocate(4).value();
  fake_cuda_launch_fill(nullptr, memory->bytes.data(), 'k', 4, -1);
  const auto event = gpu_.record(std::nullopt).value();
  fake_cuda_set("version=12020");
  const auto on_thread = gpu_.record(std::nullopt).value();
  fake_cuda_crash(0);
  EXPECT_FAILS(wait_until_passed(*event), errc::io_error, "CUDA_ERROR_ILLEGAL_ADDRESS");
  EXPECT_FAILS(wait_until_passed(*on_thread), errc::io_error, "cuCtxSynchronize");
  EXPECT_FAILS(gpu_.open_stream(), errc::io_error, "GPU 0");
  EXPECT_EQ(locate(detail::gpu::open(1).value()->allocate(1).value()->bytes.data()).value().gpu, 1);
}

TEST_F(gpu_driver_fault, says_why_a_card_cannot_have_it) {
  for (const auto& [settings, words] : {std::pair{"rdma=0", "GPUDirect RDMA"},
                                        {"flush=0", "neither orders"},
                                        {"dma_buf=0", "exports no dma-buf"}}) {
    fake_cuda_reset();
    fake_cuda_set(settings);
    detail::gpu& lesser = *detail::gpu::open(0).value();
    const auto memory = lesser.allocate(4096).value();
    if (const auto prepared = lesser.prepare_for_card(memory->bytes); !prepared) {
      EXPECT_FAILS(prepared, errc::unsupported, words);
    } else {
      EXPECT_FAILS(lesser.export_dmabuf(memory->bytes), errc::unsupported, words);
      EXPECT_EQ(fake_cuda_calls("cuPointerSetAttribute"), 1);
    }
  }
}

TEST_F(gpu_driver_fault, a_full_gpu_has_room_again_once_memory_is_freed) {
  fake_cuda_set("0.memory=2097152");
  auto all = gpu_.allocate_shared(granule).value();
  EXPECT_FAILS(gpu_.allocate(1), errc::no_resources, "GPU 0 is out of memory");
  EXPECT_FAILS(gpu_.allocate_shared(granule), errc::no_resources, "cuMemCreate");
  all.reset();
  EXPECT_OK(gpu_.allocate(granule));
}

TEST_F(gpu_driver_fault, any_call_may_fail) {
  const auto host = detail::pages::allocate(4096).value();
  const auto use = [&]() -> result<void> {
    try {
      const auto memory = detail::gpu::open(0).value()->allocate(4096).value();
      detail::gpu::find(memory->bytes).value();
      gpu_.prepare_for_card(memory->bytes).value();
      gpu_.export_dmabuf(memory->bytes).value();
      gpu_.record(nullptr).value();
      const auto shared = gpu_.allocate_shared(granule).value();
      const auto mapped = gpu_.map_shared(shared->file, granule).value();
      copy({{{memory->bytes.data(), mapped->bytes.data(), 8},
             {host.bytes().data(), mapped->bytes.data(), 8}}});
      return {};
    } catch (const std::bad_expected_access<error>& failed) {
      return std::unexpected(failed.error());
    }
  };
  // Without a context nothing can be released, so those calls are spared.
  for (const char* call : {"cuDeviceGet",
                           "cuDevicePrimaryCtxRetain",
                           "cuMemAlloc",
                           "cuPointerGetAttributes",
                           "cuMemGetAddressRange",
                           "cuDeviceGetAttribute",
                           "cuPointerSetAttribute",
                           "cuMemGetHandleForAddressRange",
                           "cuStreamIsCapturing",
                           "cuStreamGetCtx",
                           "cuEventCreate",
                           "cuEventRecord",
                           "cuEventQuery",
                           "cuMemCreate",
                           "cuMemAddressReserve",
                           "cuMemMap",
                           "cuMemSetAccess",
                           "cuStreamCreate",
                           "cuMemsetD8Async",
                           "cuMemExportToShareableHandle",
                           "cuMemImportFromShareableHandle",
                           "cuMemcpyBatchAsync"}) {
    for (long nth = 1;; ++nth) {
      fake_cuda_reset();
      fake_cuda_fail(call, nth, 0);
      const auto outcome = use();
      EXPECT_EQ(fake_cuda_live_objects(), 0) << call;
      if (fake_cuda_calls(call) < nth) break;
      EXPECT_FAILS(outcome, errc::io_error, call);
    }
  }
}

}  // namespace
}  // namespace rdmio::test
