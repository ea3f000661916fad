#include <cstdio>

#include "engine/gpu_region.hpp"
#include "memory/gpu/gpu.hpp"

namespace rdmio::test {

GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(engines);

std::vector<engine_subject> engine_subjects() {
  if (detail::gpu::count().value_or(0) > 0) return gpu_subjects();
  std::puts("There is no GPU.");
  return {};
}

}  // namespace rdmio::test
