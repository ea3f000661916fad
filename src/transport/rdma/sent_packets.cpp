#include "transport/rdma/sent_packets.hpp"

#include <cassert>

namespace rdmio::detail {

inline sent_packets::entry& sent_packets::push(std::uint32_t number, byte_view frames) noexcept {
  // Credits keep the ring from filling, unless the peer gives a false count of arrivals. Then it
  // loses the replay of the oldest packet.
  if (tail_ - head_ > mask_) confirm(at(head_).number + 1);
  assert(tail_ - head_ < ring_.size());
  entry& added = at(tail_++);
  added.frames = frames.data();
  added.size = static_cast<std::uint32_t>(frames.size());
  added.number = number & 0x7fff'ffff;
  return added;
}

void sent_packets::add(std::uint32_t number, block_ptr buffer, byte_view frames) noexcept {
  bytes_ += frames.size();
  entry& added = push(number, frames);
  added.holder = std::move(buffer);
  added.with_card = 1;
}

void sent_packets::add_copy(std::uint32_t number, byte_view frames) noexcept {
  bytes_ += frames.size();
  if (!is_among_first(confirmed_, number)) copy(push(number, frames));
}

void sent_packets::copy(entry& kept) noexcept {
  // Small ones are all alike, and as many are made as can be out, so that steady traffic finds its
  // blocks in the pool.
  constexpr std::size_t small = 2048;
  kept.holder =
      kept.size <= small ? copies_->take_from_batch(small, ring_.size()) : copies_->take(kept.size);
  if (!kept.holder) return;
  copy_bytes(kept.holder->data, {kept.frames, kept.size});
  kept.frames = kept.holder->data;
  copied_ += kept.size;
}

void sent_packets::release() noexcept {
  for (; head_ != tail_ && at(head_).with_card == 0 && is_among_first(confirmed_, at(head_).number);
       ++head_) {
    if (std::exchange(at(head_).holder, {})) copied_ -= at(head_).size;
    if (completed_ == head_) ++completed_;
  }
}

std::vector<std::byte> sent_packets::unconfirmed() const {
  std::vector<std::byte> all;
  for (std::uint32_t index = head_; index != tail_; ++index) {
    const entry& each = ring_[index & mask_];
    if (is_among_first(confirmed_, each.number)) continue;
    if (each.holder) {
      all.insert(all.end(), each.frames, each.frames + each.size);
    } else {
      all.clear();
    }
  }
  return all;
}

}  // namespace rdmio::detail
