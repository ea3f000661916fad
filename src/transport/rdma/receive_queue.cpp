#include "transport/rdma/receive_queue.hpp"

#include <array>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr std::uint32_t longest_chain = 16;

}  // namespace

receive_queue::receive_queue(std::uint32_t depth, std::uint8_t large_class)
    : ring_(std::bit_ceil(depth)),
      mask_(std::bit_ceil(depth) - 1),
      credits_(depth),
      depth_(depth),
      large_class_(large_class) {}

result<void> receive_queue::start(domain& home, const verbs::queue_pair& pair, std::uint32_t seat) {
  home_ = &home;
  work_id_ = work_id{seat, work_kind::receive}.encode();
  while (size() < least_receives) {
    auto buffer = home.pool().take(small_class);
    if (!buffer) return failure(buffer.error());
    ring_[tail_++] = std::move(*buffer);
  }
  return post(pair, false);
}

void receive_queue::note_hunger() noexcept {
  asked_lately_ = true;
  set_hungry(large_class_ != small_class);
}

void receive_queue::set_hungry(bool hungry) noexcept {
  if (std::exchange(hungry_, hungry) != hungry) home_->count_hungry(hungry ? 1 : -1);
}

bool receive_queue::review() noexcept {
  const bool idle = std::exchange(data_packets_, 0) == 0 && !std::exchange(grew_lately_, false);
  if (!std::exchange(asked_lately_, false)) set_hungry(false);
  shrinking_ = idle && (size() > least_receives || large_count_ > 0);
  return shrinking_;
}

result<void> receive_queue::repost(const verbs::queue_pair& pair) noexcept {
  if (hungry_ || shrinking_ || large_count_ > 0 || (size() < depth_ && data_packets_ >= 2 * size()))
    resize();
  return post(pair, true);
}

bool receive_queue::may_add_large() const noexcept {
  return hungry_ &&
         (large_count_ + 1) * capacity_of(large_class_) <= home_->share_of_large_buffers();
}

void receive_queue::swap_for(block_ptr& buffer, std::uint8_t size_class) noexcept {
  block_ptr other = home_->pool().take_spare(size_class);
  if (!other) return;
  buffer = std::move(other);
  large_count_ = size_class == small_class ? large_count_ - 1 : large_count_ + 1;
}

void receive_queue::resize() noexcept {
  shrinking_ = shrinking_ && data_packets_ == 0;
  while (shrinking_ && unposted() > 0 && size() > least_receives) {
    const block_ptr dropped = std::move(ring_[--tail_ & mask_]);
    if (dropped->size_class != small_class) --large_count_;
  }

  // While the peer is hungry, a small buffer among large ones would only slow it.
  const auto may_grow = [this] { return !hungry_ || large_count_ == 0 || may_add_large(); };
  const std::uint32_t waiting_end = tail_;
  for (std::uint32_t i = posted_; i != waiting_end; ++i) {
    block_ptr& buffer = ring_[i & mask_];
    if (buffer->size_class == small_class) {
      if (may_add_large()) swap_for(buffer, large_class_);
    } else if (!hungry_ ||
               large_count_ * capacity_of(large_class_) > home_->share_of_large_buffers()) {
      swap_for(buffer, small_class);
    }
  }

  if (size() < depth_ && data_packets_ >= (hungry_ ? 1 : 2) * size()) {
    data_packets_ = 0;
    grew_lately_ = true;
    for (const std::uint32_t target = std::min(2 * size(), depth_);
         size() < target && may_grow();) {
      const bool large = may_add_large();
      block_ptr added = home_->pool().take_spare(large ? large_class_ : small_class);
      if (!added) break;
      ring_[tail_++ & mask_] = std::move(added);
      large_count_ += large ? 1 : 0;
    }
  }
  repost_batch_ = std::clamp(size() / 4, least_receives / 2, longest_chain);
}

result<void> receive_queue::post(const verbs::queue_pair& pair, bool as_credit) noexcept {
  std::array<ibv_recv_wr, longest_chain> requests;
  std::array<ibv_sge, longest_chain> parts;
  while (const std::uint32_t count = std::min(unposted(), longest_chain)) {
    for (std::uint32_t i = 0; i < count; ++i) {
      const block& buffer = *ring_[posted_++ & mask_];
      parts[i] = {reinterpret_cast<std::uintptr_t>(buffer.data),
                  static_cast<std::uint32_t>(capacity_of(buffer)), buffer.key};
      requests[i] = {work_id_, requests.data() + i + 1, &parts[i], 1};
      if (as_credit) credits_.posted(buffer.size_class != small_class);
    }
    requests[count - 1].next = nullptr;
    if (auto posted = pair.post_receive(requests.front()); !posted) return posted;
  }
  return {};
}

}  // namespace rdmio::detail
