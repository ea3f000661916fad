#pragma once

#include <rdmio/connection.hpp>

#include <string>
#include <string_view>

#include "cli/gpu/gpu_block.hpp"

namespace rdmio::cli {

/// What one end of a connection has done with GPU memory.
struct gpu_usage {
  /// Call it while that memory is still pinned.
  static gpu_usage of(loop& owner, const connection& peer, const measured_gpu& used);
  static result<gpu_usage> decode(std::string_view text);
  /// The numbers below, in decimal, with spaces between them.
  std::string encode() const;

  /// That of most bytes: "dma-buf", "peer-memory", "gpu-to-gpu", "staged", or else "none".
  std::string_view way() const noexcept;

  int number = 0;
  copy_speeds speeds;
  std::uint64_t direct_bytes = 0;
  std::uint64_t staged_bytes = 0;
  std::uint64_t shared_bytes = 0;
  /// The process's registrations of each kind.
  std::uint64_t dmabufs = 0;
  std::uint64_t peer_memory = 0;
};

}  // namespace rdmio::cli
