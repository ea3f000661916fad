#pragma once

#include <rdmio/sim.hpp>

#include "gpu/fake_cuda/bus.hpp"

namespace rdmio::test {

/// Puts the fake driver's GPUs on the bus of a fabric's cards. It must go before the fabric.
class fake_gpus {
 public:
  explicit fake_gpus(sim::fabric& cards) {
    cards.attach_gpus({[](std::uint64_t address) { return for_card(fake_cuda::range_at(address)); },
                       [](int fd) { return for_card(fake_cuda::range_in(fd)); }});
    fake_cuda::on_flush([&cards](int gpu) { cards.flush_gpu_writes(gpu); });
  }
  fake_gpus(const fake_gpus&) = delete;
  ~fake_gpus() { fake_cuda::on_flush({}); }

 private:
  static sim::gpu_range for_card(fake_cuda::bus_range found) {
    return {std::move(found.bytes), found.size, found.gpu, found.orders_writes};
  }
};

}  // namespace rdmio::test
