#pragma once

#include <rdmio/memory.hpp>
#include <rdmio/transfer.hpp>

#include <functional>

namespace rdmio::detail {

/// A window, or a piece of an offered message, as each rail exposes it under a key of its own.
struct mirrored_bytes {
  std::uint64_t id;
  memory_part bytes;
  rights allowed;
  bool of_message = false;
};

using mirror_visitor = std::function<void(const mirrored_bytes&)>;

}  // namespace rdmio::detail
