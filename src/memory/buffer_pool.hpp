#pragma once

#include <rdmio/detail/allocation_operation.hpp>

#include <rdmio/detail/loop_operations.hpp>

#include <list>
#include <map>
#include <optional>

#include "memory/block_pool.hpp"
#include "memory/buffer_chunk.hpp"

namespace rdmio::detail {

/// Pages that a peer has mapped too, or will. A pool that is given them uses no others.
struct shared_arena {
  pages memory;
  /// How much of it, from the start, is for buffers.
  std::size_t size = 0;
  std::uint64_t serial = next_serial();
};

/// Blocks that any device can register, a chunk at a time: behind `buffer`s, and behind messages
/// that a card has fetched. It frees a chunk that has been empty for a second or two.
///
/// Its cap counts the blocks in use, so that a few which are kept cannot hold their chunks back
/// from other sizes. When its chunks would pass the cap, their free pages go back to the kernel.
class buffer_pool final : public block_pool {
 public:
  static constexpr std::size_t largest_block = std::size_t{1} << 30;

  /// The one behind `loop::allocate`.
  static buffer_pool& for_users(loop_core& loop);
  static result<buffer> allocate(loop_core& loop, std::size_t size, contents initial) noexcept;
  /// Apart from that, so that messages which are kept cannot starve `loop::allocate`.
  static buffer_pool& for_messages(loop_core& loop);
  /// Has no cap, since each of its users has one.
  static pool_ptr<buffer_pool> for_staging(loop_core& loop);
  static pool_ptr<buffer_pool> in_arena(loop_core& loop, shared_arena arena);
  /// Has the loop's later chunks placed on this NUMA node, unless a node has been named already.
  static void prefer_node(loop_core& loop, int node);

  buffer_pool(loop_core& loop, std::size_t cap);

  result<block_ptr> take(std::size_t size, contents initial = contents::anything) noexcept;
  /// Fails while others wait, so that it does not pass them.
  result<buffer> allocate(std::size_t size, contents initial) noexcept;
  /// Returns whether the request has finished.
  bool submit(allocation_request& added) noexcept;
  void withdraw(allocation_request& pending, errc why) noexcept;

 private:
  class holder;

  result<buffer> make_buffer(std::size_t size, contents initial) noexcept;
  error over_the_limit(std::size_t size) const noexcept;
  result<buffer_chunk*> find_chunk(std::size_t block_size);
  result<void> grow(std::size_t block_size, list<buffer_chunk>& shelf);
  void make_way_for(std::size_t size) noexcept;
  std::span<std::byte> gap_in_arena(std::size_t size);
  void end_quarantine(std::size_t bytes_to_keep) noexcept;
  void count(loop_stats& total) const noexcept override;
  std::size_t size_of(const block& own) const noexcept override {
    return static_cast<const buffer_block&>(own).owner->block_size();
  }
  void recycle(block& returned) noexcept override;
  void free_unused() noexcept override;
  void free_empty_chunks(bool even_if_used_lately) noexcept;
  void trim() noexcept;
  void serve_waiters() noexcept;

  /// Null once the pool is retired.
  loop_core* loop_;
  std::size_t cap_;
  /// Of all chunks, less the pages that have gone back to the kernel.
  std::size_t bytes_ = 0;
  std::size_t bytes_in_use_ = 0;
  bool holds_messages_ = false;
  int node_ = no_node;
  std::optional<shared_arena> arena_;
  /// How much of the arena, from its start, has ever been in a chunk.
  std::size_t arena_used_ = 0;
  /// By block size: the chunks that have a free block.
  std::map<std::size_t, list<buffer_chunk>> shelves_;
  std::list<buffer_chunk> chunks_;
  /// Under AddressSanitizer: returned blocks that are not handed out again yet, oldest first.
  block* quarantine_ = nullptr;
  block* quarantine_last_ = nullptr;
  std::size_t quarantined_bytes_ = 0;
  timer trim_timer_;

  list<allocation_request, operation_node> waiting_;
  operation_node serve_later_;
  remote_call serve_from_afar_;
};

}  // namespace rdmio::detail
