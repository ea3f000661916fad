#pragma once

#include <rdmio/memory.hpp>

#include <memory>

#include "memory/block.hpp"
#include "memory/region.hpp"

namespace rdmio::detail {

/// Behind a `memory`.
struct pinned_block : block {
  /// Shared with the registration cache, and so with later pins of the same bytes.
  std::shared_ptr<region> kept;
  /// Of the message whose bytes these are, if they are one's.
  block_share source;
};

inline memory as_memory(std::shared_ptr<region> home, memory_part part) {
  auto made = std::make_unique<pinned_block>();
  made->holders = 1;
  made->source = block_share(part.holder);
  part.home = home.get();
  made->kept = std::move(home);
  part.holder = made.release();
  return memory_access::adopt(part);
}

}  // namespace rdmio::detail
