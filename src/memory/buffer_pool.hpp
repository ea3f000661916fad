#pragma once

#include <rdmio/detail/loop_operations.hpp>

#include <list>
#include <map>
#include <vector>

#include "memory/block_pool.hpp"
#include "memory/pages.hpp"
#include "memory/region.hpp"

namespace rdmio::detail {

/// Pages that a peer has mapped too, or will. A pool that is given them uses no others.
struct shared_arena {
  pages memory;
  /// How much of it, from the start, is for buffers.
  std::size_t size = 0;
  std::uint64_t serial = next_serial();
};

/// Blocks that any device can register, a chunk at a time: behind `buffer`s, and behind messages
/// that a card has fetched. It grows up to a cap, and frees a chunk that has been empty for a
/// second or two.
class buffer_pool final : public block_pool {
 public:
  static constexpr std::size_t largest_block = std::size_t{1} << 30;

  /// The one behind `loop::allocate`.
  static buffer_pool& for_users(loop_core& loop);
  /// Apart from that, so that messages which are kept cannot starve `loop::allocate`.
  static buffer_pool& for_messages(loop_core& loop);
  static pool_ptr<buffer_pool> in_arena(loop_core& loop, shared_arena arena);
  /// Has the loop's later chunks placed on this NUMA node, unless a node has been named already.
  static void prefer_node(loop_core& loop, int node);

  buffer_pool(loop_core& loop, std::size_t cap) noexcept;

  result<block_ptr> take(std::size_t size);
  /// Fails while others wait, so that it does not pass them.
  result<buffer> allocate(std::size_t size);
  /// Returns whether the request has finished.
  bool submit(allocation_request& added);
  void withdraw(allocation_request& pending, errc why) noexcept;

 private:
  class holder;
  struct chunk;

  struct chunk_block : block {
    chunk* owner = nullptr;
  };

  struct chunk : list_hook<chunk> {
    chunk(pages own, byte_view bytes, std::uint64_t arena, std::size_t each)
        : memory(std::move(own)),
          area(bytes, {.pooled = true, .arena = arena}),
          blocks(bytes.size() / each),
          block_size(each) {}

    /// Empty in an arena. First, so that it is unmapped after it is deregistered.
    pages memory;
    region area;
    std::vector<chunk_block> blocks;
    std::size_t block_size;
    /// The chunks of its size that have a free block.
    list<chunk>* shelf = nullptr;
    block* free = nullptr;
    std::size_t in_use = 0;
    bool used_lately = true;
  };

  result<buffer> make_buffer(std::size_t size);
  result<void> grow(std::size_t block_size, list<chunk>& shelf);
  std::span<std::byte> gap_in_arena(std::size_t size);
  void push(chunk_block& freed) noexcept;
  void count(loop_stats& total) const noexcept override;
  void recycle(block& returned) noexcept override;
  void free_unused() noexcept override;
  void free_empty_chunks(bool even_if_used_lately) noexcept;
  void trim() noexcept;
  void serve_waiters() noexcept;

  /// Null once the pool is retired.
  loop_core* loop_;
  std::size_t cap_;
  std::size_t bytes_ = 0;
  std::size_t bytes_in_use_ = 0;
  bool holds_messages_ = false;
  int node_ = no_node;
  std::optional<shared_arena> arena_;
  std::map<std::size_t, list<chunk>> shelves_;
  std::list<chunk> chunks_;
  timer trim_timer_;

  list<allocation_request, operation_node> waiting_;
  operation_node serve_later_;
  remote_call serve_from_afar_;
};

}  // namespace rdmio::detail
