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
  ends_.tail = added->entries.begin();
  ends_.tail_end = added->entries.end();
  if (first_page_) {
    last_page_->next = std::move(holder);
  } else {
    first_page_ = std::move(holder);
    ends_.head = ends_.tail;
    ends_.head_end = ends_.tail_end;
  }
  last_page_ = added;
  return true;
}

void message_queue::leave_page() noexcept {
  if (block_ptr next = std::move(page_in(*first_page_).next)) {
    first_page_ = std::move(next);
  } else {
    // The only page is used again.
    ends_.tail = last_page_->entries.begin();
  }
  ends_.head = page_in(*first_page_).entries.begin();
  ends_.head_end = page_in(*first_page_).entries.end();
}

void message_queue::clear() noexcept {
  for (; !empty(); pop()) {
    if (front().holder != nullptr) release(*front().holder);
  }
  first_page_.reset();
  ends_.head = ends_.head_end = ends_.tail = ends_.tail_end = nullptr;
}

}  // namespace rdmio::detail
