#include <dlfcn.h>

#include <array>

#include "gpu/fake_cuda/fake_cuda.h"
#include "memory/gpu/gpu.hpp"
#include "support/checks.hpp"

namespace rdmio::test {
namespace {

// One case, since a library cannot be unloaded.
TEST(gpu_loading, asking_about_memory_neither_loads_nor_starts_the_driver) {
  const std::array<std::byte, 8> host{};
  EXPECT_EQ(detail::gpu::find(host).value(), nullptr);
  EXPECT_EQ(locate(host.data()).value().gpu, std::nullopt);
  ASSERT_EQ(::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), nullptr);

  ::setenv("RDMIO_FAKE_CUDA", "gpus=0", 1);
  void* const fake = ::dlopen(FAKE_CUDA, RTLD_LAZY);
  ASSERT_NE(fake, nullptr);
#define FAKE(function) reinterpret_cast<decltype(&(function))>(::dlsym(fake, #function))
  EXPECT_EQ(detail::gpu::find(host).value(), nullptr);
  EXPECT_EQ(FAKE(fake_cuda_calls)("cuInit"), 0);
  EXPECT_FAILS(detail::gpu::count(), errc::no_device, "cuInit failed with CUDA_ERROR_NO_DEVICE");

  FAKE(fake_cuda_set)("gpus=3");
  EXPECT_EQ(locate(FAKE(fake_cuda_allocate)(2, 8)).value().gpu, 2);
  EXPECT_EQ(detail::gpu::count().value(), 3);
}

}  // namespace
}  // namespace rdmio::test
