#pragma once

#include <rdmio/engine/pool.hpp>

#include <vector>

namespace rdmio::detail {

/// A pool's regions. Whoever may touch them holds a share, and the pool is closed once none is
/// left.
struct pool_memory {
  pool_options options;
  std::vector<memory> regions;
  std::size_t block_bytes = 0;
  std::optional<int> gpu;
};

/// What must be equal at both ends of a transfer.
struct transfer_shape {
  std::uint64_t blocks = 0;
  std::uint64_t regions = 0;
  std::uint64_t block_bytes = 0;

  std::uint64_t bytes() const noexcept { return blocks * regions * block_bytes; }
};

/// Some blocks of a pool, which have been checked against it. Whoever may touch them holds a share,
/// and a lease has ended once none is left.
struct block_set {
  transfer_shape shape() const noexcept {
    return {numbers.size(), pool->regions.size(), pool->block_bytes};
  }
  /// Whether the block at `index` in the list lies right behind the one before.
  bool joins(std::size_t index) const noexcept { return numbers[index] == numbers[index - 1] + 1; }
  /// One bit for each `joins`.
  std::vector<std::byte> join_bits() const;

  std::shared_ptr<const pool_memory> pool;
  std::vector<std::int64_t> numbers;
  /// The program's work on them, which a transfer must wait for.
  gpu_fence idle;
};

/// Walks through a `block_set` in the order of the wire: all its blocks in one region, then in the
/// next.
class block_cursor {
 public:
  block_cursor() = default;
  explicit block_cursor(std::shared_ptr<const block_set> blocks) noexcept
      : blocks_(std::move(blocks)) {}

  const block_set& blocks() const noexcept { return *blocks_; }
  bool at_end() const noexcept {
    return blocks_->numbers.empty() || region_ == blocks_->pool->regions.size();
  }

  /// The next bytes that lie together here, and also at the other end if its `join_bits` are given.
  /// There are at most `limit`.
  memory_view next(std::size_t limit, std::span<const std::byte> other_joins = {});

 private:
  std::shared_ptr<const block_set> blocks_;
  std::size_t region_ = 0;
  std::size_t index_ = 0;
  /// Within that block.
  std::size_t offset_ = 0;
};

}  // namespace rdmio::detail
