#include "transport/rdma/receive_ring.hpp"

#include "base/failure.hpp"

namespace rdmio::detail {

bool receive_ring::reserve() noexcept {
  return spare_ != nullptr || had_memory([this] { spare_ = &slots_.emplace_front(); });
}

void receive_ring::add(block_ptr buffer, std::uint64_t work_id) {
  slot& added =
      spare_ != nullptr ? *std::exchange(spare_, spare_->after()) : slots_.emplace_front();
  added.wr_id = work_id;
  added.sg_list = &added.part;
  added.num_sge = 1;
  added.buffer = std::move(buffer);
  added.describe();
  if (size_ == 0) last_posted_ = &added;
  // It becomes the first of the unposted.
  added.next = size_ == 0 ? &added : std::exchange(last_posted_->next, &added);
  if (unposted_ == 0) newest_ = &added;
  if (unposted_++ == size_++) oldest_ = &added;
}

block_ptr receive_ring::remove() noexcept {
  slot* const removed = last_posted_->after();
  last_posted_->next = removed->next;
  if (removed == newest_) newest_ = last_posted_;
  if (removed == oldest_) oldest_ = removed->after();
  --unposted_;
  --size_;
  block_ptr buffer = std::move(removed->buffer);
  removed->next = std::exchange(spare_, removed);
  return buffer;
}

}  // namespace rdmio::detail
