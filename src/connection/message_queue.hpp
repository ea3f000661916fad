#pragma once

#include <cstdint>

#include "memory/heap_pool.hpp"

namespace rdmio::detail {

struct queued_message {
  /// Holds one share of the block. Null for an empty message.
  block* holder;
  const std::byte* data;
  std::uint32_t size;
  /// What receiving it gives back to the window.
  std::uint32_t charge;
};

/// Messages that wait to be received. It grows and shrinks by pooled pages, so a burst costs no
/// allocation and leaves no memory behind.
class message_queue {
 public:
  explicit message_queue(heap_pool& pool) noexcept : pool_(pool) {}
  message_queue(const message_queue&) = delete;
  ~message_queue() { clear(); }

  bool empty() const noexcept { return head_ == tail_; }
  queued_message& front() const noexcept { return *head_; }

  /// The entry to fill in, or null if there is no memory.
  queued_message* push() noexcept {
    if (tail_ == tail_end_ && !add_page()) [[unlikely]]
      return nullptr;
    return tail_++;
  }

  /// Takes back the last `push`.
  void unpush() noexcept { --tail_; }

  /// The caller has taken over the front's share of its block.
  void pop() noexcept {
    if (++head_ == head_end_) [[unlikely]]
      leave_page();
  }

  /// Releases every message, and the pages.
  void clear() noexcept;

 private:
  struct page;

  static page& page_in(const block& holder) noexcept;
  bool add_page() noexcept;
  void leave_page() noexcept;

  queued_message* head_ = nullptr;
  queued_message* head_end_ = nullptr;
  queued_message* tail_ = nullptr;
  queued_message* tail_end_ = nullptr;
  block_ptr first_page_;
  page* last_page_ = nullptr;
  heap_pool& pool_;
};

}  // namespace rdmio::detail
