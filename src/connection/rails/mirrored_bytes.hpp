#pragma once

#include <rdmio/memory.hpp>
#include <rdmio/transfer.hpp>

#include <functional>

#include "memory/gpu/pci_distance.hpp"

namespace rdmio::detail {

/// A window, or a piece of an offered message, as each rail exposes it under a key of its own.
struct mirrored_bytes {
  std::uint64_t id;
  memory_part bytes;
  rights allowed;
  bool of_message = false;
  /// For GPU memory: of the card of the connection's path.
  pci_distance from_path = pci_distance::further;
};

using mirror_visitor = std::function<void(const mirrored_bytes&)>;

}  // namespace rdmio::detail
