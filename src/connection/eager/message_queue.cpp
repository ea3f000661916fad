#include "connection/eager/message_queue.hpp"

#include <array>
#include <new>

#include "base/bytes.hpp"
#include "base/sanitizer.hpp"

namespace rdmio::detail {
namespace {

constexpr std::uint8_t slab_class = size_class_for(std::size_t{64} << 10);
constexpr std::size_t largest_in_slab = capacity_of(slab_class) / 4;

}  // namespace

struct message_queue::page {
  block_ptr next;
  /// Covers the entries that lie in slabs.
  std::span<queued_message> packed;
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
  ends_->tail = added->entries.begin();
  ends_->tail_end = added->entries.end();
  if (first_page_) {
    last_page_->next = std::move(holder);
  } else {
    first_page_ = std::move(holder);
    ends_->head = ends_->tail;
    ends_->head_end = ends_->tail_end;
  }
  last_page_ = added;
  return true;
}

bool message_queue::add_first_page() noexcept {
  block_ptr holder = pool_.take(sizeof(page));
  if (!holder) return false;
  page* const added = new (holder->data) page;
  added->next = std::exchange(first_page_, std::move(holder));
  ends_->head = ends_->head_end = added->entries.end();
  return true;
}

bool message_queue::push_copy(byte_view bytes, std::uint32_t charge) noexcept {
  queued_message* const entry = push();
  if (entry == nullptr) return false;
  *entry = {nullptr, bytes.data(), static_cast<std::uint32_t>(bytes.size()), charge};
  const bool packs =
      ends_->tail_end != ends_->head_end && bytes.size() <= largest_in_slab && !under_sanitizer();
  if (packs ? copy_to_slab(*entry) : copy_to_block(*entry)) [[likely]]
    return true;
  --ends_->tail;
  return false;
}

bool message_queue::push_front(const queued_message& entry) noexcept {
  if (empty()) {
    queued_message* const only = push();
    if (only != nullptr) *only = entry;
    return only != nullptr;
  }
  if (ends_->head == page_in(*first_page_).entries.begin() && !add_first_page()) return false;
  *--ends_->head = entry;
  return true;
}

bool message_queue::copy_to_block(queued_message& entry) noexcept {
  block_ptr copy = pool_.take(entry.size);
  if (!copy) [[unlikely]]
    return false;
  copy_bytes(copy->data, {entry.data, entry.size});
  entry.data = copy->data;
  entry.holder = copy.release();
  return true;
}

bool message_queue::copy_to_slab(queued_message& entry) noexcept {
  if (!slab_ || slab_used_ + entry.size > capacity_of(slab_class)) {
    slab_ = pool_.take(capacity_of(slab_class));
    slab_used_ = 0;
    if (!slab_) return false;
  }
  std::byte* const place = slab_->data + slab_used_;
  copy_bytes(place, {entry.data, entry.size});
  slab_used_ += round_up(entry.size, 8);
  // Other threads may hold earlier messages of it.
  slab_->holders.fetch_add(1, std::memory_order_relaxed);
  entry.data = place;
  entry.holder = slab_.get();
  std::span<queued_message>& packed = last_page_->packed;
  packed = {packed.empty() ? &entry : packed.data(), &entry + 1};
  return true;
}

/// A message that is kept holds all of its slab, which only so many may.
void message_queue::unpack_first_page() noexcept {
  for (queued_message& entry : std::exchange(page_in(*first_page_).packed, {})) {
    auto& holder = static_cast<block&>(*entry.holder);
    if (holder.lent || !holder.small_heap || holder.size_class != slab_class ||
        entry.size > largest_in_slab)
      continue;
    if (pool_.may_lend(slab_class)) {
      pool_.lend(holder);
    } else if (copy_to_block(entry)) {
      release(holder);
    }
  }
  if (ends_->head_end == ends_->tail_end) slab_.reset();
}

void message_queue::leave_page() noexcept {
  if (block_ptr next = std::move(page_in(*first_page_).next)) {
    first_page_ = std::move(next);
  } else {
    // The only page is used again.
    ends_->tail = last_page_->entries.begin();
  }
  ends_->head = page_in(*first_page_).entries.begin();
  ends_->head_end = page_in(*first_page_).entries.end();
  if (slab_) [[unlikely]]
    unpack_first_page();
}

void message_queue::clear() noexcept {
  slab_.reset();
  for (; !empty(); pop()) release(*front().holder);
  // A push that failed may have left an empty page behind the first.
  while (first_page_) first_page_ = block_ptr(std::move(page_in(*first_page_).next));
  ends_->head = ends_->head_end = ends_->tail = ends_->tail_end = nullptr;
}

}  // namespace rdmio::detail
