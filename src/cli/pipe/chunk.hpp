#pragma once

#include <cstddef>
#include <span>

#include "cli/byte_block.hpp"

namespace rdmio::cli {

/// A piece of the data. It moves between threads whole, so no thread is left with a view of it.
struct chunk {
  static constexpr std::size_t capacity = std::size_t{512} << 10;

  std::span<std::byte> room() const noexcept { return memory.span(); }
  std::span<std::byte> data() const noexcept { return room().first(size); }

  byte_block memory{capacity};
  std::size_t size = 0;
};

}  // namespace rdmio::cli
