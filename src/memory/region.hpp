#pragma once

#include <rdmio/memory.hpp>

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"

namespace rdmio::detail {

class gpu;
class registrar;

/// A range of memory that each device registers on first use: a chunk of a pool, or what the user
/// has pinned. Destroying it has them all deregister. Thread-safe.
class region {
 public:
  struct traits {
    bool writable = true;
    /// Whether registering it counts against the pools' half of the locked-memory limit.
    bool pooled = false;
    /// The serial number of the shared arena that it lies in, or 0.
    std::uint64_t arena = 0;
    /// The GPU that it lies on, if any.
    gpu* device = nullptr;
  };

  region(byte_view bytes, traits kind) noexcept;
  /// Part of a dma-buf.
  region(descriptor file, std::uint64_t offset, std::size_t size) noexcept;
  region(const region&) = delete;
  ~region();

  memory_part whole() noexcept { return {data_, size_, this, kind_.writable, on_device()}; }
  const traits& kind() const noexcept { return kind_; }
  /// Unlike its address, this is never used again.
  std::uint64_t serial() const noexcept { return serial_; }

  /// Whether the processor cannot reach it.
  bool on_device() const noexcept { return file_ || kind_.device != nullptr; }
  int file() const noexcept { return file_.get(); }
  std::uint64_t file_offset_of(const std::byte* address) const noexcept {
    return file_offset_ + static_cast<std::uint64_t>(address - data_);
  }

  /// `user` is about to make a registration that it keeps, and must be told when this goes.
  void note(const std::shared_ptr<registrar>& user);
  /// Calls `change`, which may swap unused pages for new ones. A card would keep the old ones.
  template <class Change>
  void unless_ever_registered(Change change) noexcept {
    const std::scoped_lock lock(mutex_);
    if (!ever_registered_) change();
  }

 private:
  std::byte* data_;
  std::size_t size_;
  traits kind_;
  std::uint64_t serial_;
  fork_mark made_;
  descriptor file_;
  std::uint64_t file_offset_ = 0;

  std::mutex mutex_;
  bool ever_registered_ = false;
  std::vector<std::weak_ptr<registrar>> users_;
};

inline gpu* gpu_behind(const region* home) noexcept {
  return home != nullptr ? home->kind().device : nullptr;
}
inline gpu* gpu_behind(const memory_part& bytes) noexcept {
  return bytes.on_device ? gpu_behind(bytes.home) : nullptr;
}
/// Only a card can reach that.
inline bool is_dmabuf(const memory_part& bytes) noexcept {
  return bytes.on_device && gpu_behind(bytes) == nullptr;
}

/// Never 0, and never the same twice in one process.
std::uint64_t next_serial() noexcept;

}  // namespace rdmio::detail
