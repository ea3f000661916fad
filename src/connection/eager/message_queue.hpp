#pragma once

#include <rdmio/detail/lanes.hpp>

#include "memory/heap_pool.hpp"

namespace rdmio::detail {

/// Messages that wait to be received. It grows and shrinks by pooled pages, so a burst costs no
/// allocation and leaves no memory behind.
///
/// A block for each small message would take several times its size. So behind the first page they
/// are copied side by side into slabs, and get blocks of their own only when their page comes up.
class message_queue {
 public:
  message_queue(queue_ends& ends, heap_pool& pool) noexcept : ends_(&ends), pool_(pool) {}
  message_queue(const message_queue&) = delete;
  ~message_queue() { clear(); }

  bool empty() const noexcept { return ends_->head == ends_->tail; }
  queued_message& front() const noexcept { return *ends_->head; }

  /// Makes room for one more at least. False if there is no memory.
  bool reserve() noexcept { return ends_->tail != ends_->tail_end || add_page(); }
  /// The entry to fill in, or null if there is no memory.
  queued_message* push() noexcept {
    if (!reserve()) [[unlikely]]
      return nullptr;
    return ends_->tail++;
  }

  /// Adds a copy of the bytes. False if there is no memory.
  bool push_copy(byte_view bytes, std::uint32_t charge) noexcept;
  /// Puts a message before all others. It takes the share of the block unless there is no memory.
  bool push_front(const queued_message& entry) noexcept;

  /// The caller has taken over the front's share of its block.
  void pop() noexcept {
    if (++ends_->head == ends_->head_end) [[unlikely]]
      leave_page();
  }

  /// For when the head has reached the end of its page.
  void leave_page() noexcept;

  /// Whoever looks at the old ones finds it empty from now on.
  void move_ends_to(queue_ends& other) noexcept {
    other = std::exchange(*std::exchange(ends_, &other), {});
  }

  /// Releases every message, and the pages.
  void clear() noexcept;

 private:
  struct page;

  static page& page_in(const block& holder) noexcept;
  bool add_page() noexcept;
  bool add_first_page() noexcept;
  bool copy_to_block(queued_message& entry) noexcept;
  bool copy_to_slab(queued_message& entry) noexcept;
  void unpack_first_page() noexcept;

  queue_ends* ends_;
  block_ptr first_page_;
  page* last_page_ = nullptr;
  heap_pool& pool_;
  /// The slab that is being filled, until no page has packed messages.
  block_ptr slab_;
  std::size_t slab_used_ = 0;
};

}  // namespace rdmio::detail
