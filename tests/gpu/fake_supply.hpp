#pragma once

#include "campaign/gpu_supply.hpp"
#include "gpu/fake_cuda/fake_cuda.h"
#include "gpu/fake_gpus.hpp"

namespace rdmio::test {

/// Each seed has its own kind of GPU.
class fake_supply final : public campaign::gpu_supply {
 public:
  static std::unique_ptr<gpu_supply> make(sim::fabric& cards, std::uint64_t seed) {
    fake_cuda_reset();
    const std::string settings = "delay=0,seed=" + std::to_string(seed) +
                                 (seed % 5 == 0 ? ",dma_buf=0" : "") +
                                 (seed % 3 == 0 ? ",ordering=100" : "");
    fake_cuda_set(settings.c_str());
    return std::make_unique<fake_supply>(cards);
  }

  explicit fake_supply(sim::fabric& cards) : on_bus_(cards) {}
  ~fake_supply() override {
    for (void* const each : allocated_) fake_cuda_free(each);
  }

  allocation allocate(std::size_t size) override {
    void* const start =
        allocated_.emplace_back(fake_cuda_allocate(static_cast<int>(allocated_.size() % 2), size));
    const auto behind = fake_cuda::range_at(reinterpret_cast<std::uintptr_t>(start));
    return {{static_cast<char*>(start), size}, {reinterpret_cast<char*>(behind.bytes.get()), size}};
  }

 private:
  fake_gpus on_bus_;
  std::vector<void*> allocated_;
};

}  // namespace rdmio::test
