#pragma once

#include "gpu/driver_fixture.hpp"
#include "gpu/fake_cuda/fake_cuda.h"

namespace rdmio::test {

/// Checks that a case leaves nothing in the fake driver, and resets that.
class fake_fixture : public driver_fixture {
 protected:
  void SetUp() override { fake_cuda_reset(); }
  void TearDown() override {
    fake_cuda_reset();
    EXPECT_EQ(fake_cuda_live_objects(), 0);
  }

  static std::string peek(std::span<const std::byte> memory) {
    std::string text(memory.size(), '.');
    fake_cuda_peek(text.data(), memory.data(), memory.size());
    return text;
  }

  /// After far longer than the fake's delays.
  static bool is_stuck(detail::gpu_event& event) {
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
    return !event.has_passed().value();
  }
};

}  // namespace rdmio::test
