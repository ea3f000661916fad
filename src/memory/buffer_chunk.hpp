#pragma once

#include <mutex>
#include <vector>

#include "memory/block.hpp"
#include "memory/pages.hpp"
#include "memory/region.hpp"

namespace rdmio::detail {

class buffer_chunk;
class gpu;

struct buffer_block : block {
  buffer_chunk* owner = nullptr;
  /// How much of it, from the start, may hold anything but zeros.
  std::uint32_t dirty = 0;
  bool is_free = true;
  /// Whether its pages have gone back to the kernel.
  bool discarded = false;
};

/// Pages that are cut into blocks of one size, and that a device registers whole. It is on its
/// shelf while it has a free block.
class buffer_chunk : public list_hook<buffer_chunk> {
 public:
  struct layout {
    std::span<std::byte> bytes;
    std::size_t block_size;
    /// The serial number of the shared arena that it lies in, or 0.
    std::uint64_t arena;
    bool fresh;
  };

  /// `own` is empty in an arena.
  buffer_chunk(pages own, const layout& shape, block_pool& home, list<buffer_chunk>& shelf);
  buffer_chunk(const buffer_chunk&) = delete;
  ~buffer_chunk();

  std::span<std::byte> bytes() const noexcept { return bytes_; }
  std::size_t block_size() const noexcept { return block_size_; }
  bool unused() const noexcept { return in_use_ == 0; }
  /// Of its free blocks, what takes no memory.
  std::size_t discarded_bytes() const noexcept { return discarded_ * block_size_; }

  buffer_block& take() noexcept;
  void put(buffer_block& freed) noexcept;
  /// Gives the kernel the pages that hold only free blocks, unless a card may have them pinned.
  void discard_free_pages() noexcept;

  /// Lets GPUs copy from and to it by themselves, for as long as it lasts. If that fails, their
  /// copies are only slower. Thread-safe.
  void lock_for(gpu& device) noexcept;
  /// Null unless it has been locked. Its last share unlocks and frees the pages.
  const std::shared_ptr<void>& page_lock() const noexcept { return page_lock_; }

  bool used_lately = true;

 private:
  void discard(std::span<buffer_block> run) noexcept;

  /// First, so that it is unmapped after it is deregistered.
  pages memory_;
  std::shared_ptr<void> page_lock_;
  std::once_flag locking_;
  region area_;
  std::span<std::byte> bytes_;
  std::size_t block_size_;
  std::vector<buffer_block> blocks_;
  list<buffer_chunk>& shelf_;
  block* free_ = nullptr;
  std::size_t in_use_ = 0;
  std::size_t discarded_ = 0;
  /// Whether a block has come free since the last `discard_free_pages`.
  bool has_more_to_discard_ = true;
};

}  // namespace rdmio::detail
