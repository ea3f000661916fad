#pragma once

#include <cstdint>
#include <functional>
#include <memory>

// The fake GPUs as a card on their bus sees them.

namespace fake_cuda {

struct bus_range {
  /// Null if there is nothing that a card can reach. It keeps the memory, even once that is freed.
  std::shared_ptr<std::byte> bytes;
  std::size_t size = 0;
  int gpu = 0;
  bool orders_writes = false;
};

bus_range range_at(std::uint64_t start);
bus_range range_in(int dma_buf);
/// What cuFlushGPUDirectRDMAWrites does. This waits for a call of the previous handler.
void on_flush(std::function<void(int gpu)> handler);

}  // namespace fake_cuda
