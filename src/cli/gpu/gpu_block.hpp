#pragma once

#include <rdmio/loop.hpp>

#include "memory/gpu/gpu.hpp"

namespace rdmio::cli {

/// GPU memory as a program has it: allocated from the driver, and pinned.
class gpu_block {
 public:
  /// It holds `contents`, which may not be empty.
  static task<result<gpu_block>> make(loop& owner, detail::gpu& device,
                                      std::span<const std::byte> contents);

  memory_view view() const { return pinned_; }
  /// Copies its first bytes. It blocks.
  result<void> copy_to(std::span<std::byte> host) const;

 private:
  detail::gpu* device_ = nullptr;
  std::unique_ptr<detail::gpu_pages> pages_;
  memory pinned_;
};

/// In bytes a second, between a GPU and pinned host memory.
struct copy_speeds {
  std::uint64_t to_gpu = 0;
  std::uint64_t from_gpu = 0;
};

/// A GPU that has been seen to work.
struct measured_gpu {
  detail::gpu* device;
  copy_speeds speeds;
};

/// For the option `--gpu`. It blocks.
result<measured_gpu> open_and_measure(int number);

/// Returns once the copy has ended.
result<void> copy_and_wait(detail::copy_stream& stream, const detail::gpu_copy& copy);

}  // namespace rdmio::cli
