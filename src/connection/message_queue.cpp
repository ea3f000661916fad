#include "connection/message_queue.hpp"

#include <array>
#include <new>

namespace rdmio::detail {

struct message_queue::page {
  block_ptr next;
  std::array<queued_message, 87> entries;
};

message_queue::page& message_queue::page_in(const block& holder) noexcept {
  static_assert(capacity_of(size_class_for(sizeof(page))) - sizeof(page) < sizeof(queued_message));
  return *std::launder(reinterpret_cast<page*>(holder.data));
}

bool message_queue::add_page() noexcept {
  block_ptr holder = pool_.take(sizeof(page));
  if (!holder) return false;
  page* const added = new (holder->data) page;
  tail_ = added->entries.begin();
  tail_end_ = added->entries.end();
  if (first_page_) {
    last_page_->next = std::move(holder);
  } else {
    first_page_ = std::move(holder);
    head_ = tail_;
    head_end_ = tail_end_;
  }
  last_page_ = added;
  return true;
}

void message_queue::leave_page() noexcept {
  if (block_ptr next = std::move(page_in(*first_page_).next)) {
    first_page_ = std::move(next);
  } else {
    // The only page is used again.
    tail_ = last_page_->entries.begin();
  }
  head_ = page_in(*first_page_).entries.begin();
  head_end_ = page_in(*first_page_).entries.end();
}

void message_queue::clear() noexcept {
  for (; !empty(); pop()) {
    if (front().holder != nullptr) release(*front().holder);
  }
  first_page_.reset();
  head_ = head_end_ = tail_ = tail_end_ = nullptr;
}

}  // namespace rdmio::detail
