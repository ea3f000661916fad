#pragma once

#include <rdmio/verbs/memory_region.hpp>
#include <rdmio/verbs/protection_domain.hpp>

#include <array>
#include <bitset>
#include <list>
#include <vector>

#include "memory/block_pool.hpp"
#include "memory/locked_budget.hpp"
#include "memory/pages.hpp"

namespace rdmio::detail {

/// A loop's blocks that one device can read and write, and that no peer can reach. It grows by
/// chunks up to a cap, of which the last quarter is kept for what a connection cannot do without.
/// It hands out blocks of its oldest chunks first, so that the newer ones empty after a busy spell.
class registered_pool final : public block_pool {
 public:
  /// `domain` must outlive the last call that takes a block.
  static pool_ptr<registered_pool> create(loop_core& loop, const verbs::protection_domain& domain);

  registered_pool(loop_core& loop, const verbs::protection_domain& domain, std::size_t cap);

  /// Has later chunks placed on this NUMA node.
  void prefer_node(int node) noexcept { node_ = node; }

  /// For a block that is needed.
  result<block_ptr> take(std::uint8_t size_class) noexcept;

  /// For a block that would only make things faster. Null if memory is short.
  block_ptr take_spare(std::uint8_t size_class) noexcept {
    if (spare_[size_class].source == nullptr && !refill_spares(size_class)) [[unlikely]]
      return nullptr;
    return pop(spare_[size_class]);
  }

  /// Whether an older chunk has room for this block, which may be all that keeps its own chunk.
  bool is_stray(const block& held) const noexcept;
  /// Swaps a stray block for one of an older chunk. The contents are lost.
  void rehome(block_ptr& held) noexcept;

  /// How much of the cap `take_spare` can reach.
  std::size_t spare_bytes() const noexcept { return cap_ / 4 * 3; }
  /// Frees the chunks that have not been used since the last call.
  void trim() noexcept;
  /// For when the card is done with the pool, so that a message which is kept does not hold the
  /// device open. No block may be taken after it.
  void deregister() noexcept;

 private:
  struct chunk;
  struct shelf;

  struct chunk_block : block {
    chunk* owner = nullptr;
  };

  struct chunk {
    locked_share share;
    pages memory;
    verbs::memory_region region;
    std::vector<chunk_block> blocks;
    shelf* place;
    /// Higher in a newer chunk.
    std::uint64_t serial;
    block* free = nullptr;
    std::size_t in_use = 0;
    bool used_lately = true;
  };

  /// Chunks with blocks of one size.
  struct shelf {
    /// Oldest first.
    std::list<chunk> all;
    /// The oldest with a free block, or null.
    chunk* source = nullptr;
    std::size_t bytes = 0;

    void find_source() noexcept;
  };

  block_ptr pop(shelf& from) noexcept;
  void push(chunk_block& freed) noexcept;
  bool refill_spares(std::uint8_t size_class) noexcept;
  result<void> grow(std::uint8_t size_class, bool reserve) noexcept;
  result<void> add_chunk(std::uint8_t size_class, std::size_t size, bool reserve);
  void count(loop_stats& total) const noexcept override {
    total.pool_bytes += bytes_;
    total.pool_blocks_in_use += in_use();
  }
  void recycle(block& returned) noexcept override;
  void free_unused() noexcept override;
  void forget_use() noexcept;
  void free_idle_chunks() noexcept;

  const verbs::protection_domain& domain_;
  int node_ = no_node;
  std::size_t own_limit_;
  std::size_t cap_;
  std::size_t bytes_ = 0;
  /// Growing has failed since the last `trim`, and is too slow to try for every packet.
  std::bitset<size_class_count> spares_exhausted_;
  std::uint64_t chunks_made_ = 0;
  std::array<shelf, size_class_count> spare_;
  /// In the last quarter, where `take_spare` must not reach.
  std::array<shelf, size_class_count> reserve_;
};

}  // namespace rdmio::detail
