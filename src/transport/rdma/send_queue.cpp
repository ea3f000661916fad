#include "transport/rdma/send_queue.hpp"

#include <algorithm>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

/// Enough to keep a card busy between two turns of the loop, without one link emptying the pool.
constexpr std::uint32_t most_large_in_flight = 16;

}  // namespace

send_queue::send_queue(std::uint32_t depth, std::uint8_t large_class)
    : slots_(depth), depth_(depth), large_class_(large_class) {
  for (entry& unused : chain_) unused.request = verbs::send_request(0, {&unused.part, 1});
}

result<void> send_queue::start(device_context& home, const verbs::queue_pair& pair,
                               std::uint32_t cq_slot) {
  pool_ = &home.pool();
  line_ = &home.senders_in_line();
  cq_slot_ = cq_slot;
  lone_.request = verbs::send_request(work_id{cq_slot, work_kind::send}.encode(), {&lone_.part, 1},
                                      IBV_SEND_INLINE);
  inline_size_ = home.device().inline_size_of(pair);
  // Soft-iWARP hands the pages of an unsignalled SEND to TCP, which may hold them past a later
  // completion.
  signal_every_buffer_ = !home.device().traits().completes_in_order;
  completion_means_arrival_ = home.device().traits().completion_means_arrival;
  auto buffer = pool_->take(small_class);
  if (!buffer) return failure(buffer.error());
  own_buffer_ = std::move(*buffer);
  return {};
}

void send_queue::keep_packets(loop_core& loop, std::uint32_t peer_depth) {
  sent_.start(heap_pool::of(loop),
              std::max(depth_ + 1, completion_means_arrival_ ? 0 : peer_depth));
}

block_ptr send_queue::take_large() noexcept {
  if (large_in_flight_ >= most_large_in_flight) return nullptr;
  for (block_ptr& waiting : handed_down_) {
    if (waiting) return std::move(waiting);
  }
  block_ptr buffer = pool_->take_spare(large_class_);
  if (buffer) {
    unlink();
  } else if (!linked()) {
    line_->push_back(*this);
  }
  return buffer;
}

void send_queue::hand_down(block_ptr large) const noexcept {
  while (!line_->empty()) {
    send_queue& next = line_->pop_front();
    const auto place = std::ranges::find(next.handed_down_, block_ptr());
    // One that has nothing in flight may have gone idle. If not, it will ask again.
    const bool idle = next.buffers_in_flight_ == 0 && &next != this;
    if (idle || place == next.handed_down_.end() || next.large_class_ != large->size_class)
      continue;
    *place = std::move(large);
    return line_->push_back(next);
  }
}

block_ptr send_queue::take_buffer(bool large) noexcept {
  if (large && large_class_ != small_class) {
    block_ptr buffer = take_large();
    // One of our own will soon be back, and a small packet would waste the peer's large receive.
    if (buffer || large_in_flight_ > 0) return buffer;
  }
  return own_buffer_ ? std::move(own_buffer_) : pool_->take_spare(small_class);
}

void send_queue::give_back(block_ptr buffer) noexcept {
  if (buffer->size_class == small_class) {
    if (!own_buffer_) own_buffer_ = std::move(buffer);
  } else {
    hand_down(std::move(buffer));
  }
}

unsigned send_queue::signal(std::uint32_t number, connection_stats& stats) noexcept {
  slots_.signalled(number);
  ++stats.signalled_packets;
  return IBV_SEND_SIGNALED;
}

void send_queue::chain(block_ptr buffer, byte_view packet, connection_stats& stats) noexcept {
  const std::uint32_t number = slots_.take();
  ++slow_packets_;
  fill(chain_[chained_++], packet, buffer->key, number,
       signal_every_buffer_ || slots_.must_signal(number) ? signal(number, stats) : 0);
  chained_bytes_ += packet.size();
  keep_buffer(std::move(buffer), packet.subspan(packet_header::size));
}

/// Buffers come back only with a completion, so the last request that has one asks for it.
void send_queue::signal_last(connection_stats& stats) noexcept {
  ibv_send_wr& last = chain_[chained_ - 1].request;
  if (last.send_flags == 0) last.send_flags = signal(work_id::decode(last.wr_id).number, stats);
}

result<void> send_queue::post_chain(const verbs::queue_pair& pair,
                                    connection_stats& stats) noexcept {
  signal_last(stats);
  return ring(pair, stats);
}

result<void> send_queue::post_behind_chain(const verbs::queue_pair& pair, byte_view packet,
                                           std::uint32_t number, unsigned flags,
                                           connection_stats& stats) noexcept {
  if ((flags & IBV_SEND_SIGNALED) == 0) signal_last(stats);
  fill(chain_[chained_++], packet, 0, number, flags);
  return ring(pair, stats);
}

result<void> send_queue::ring(const verbs::queue_pair& pair, connection_stats& stats) noexcept {
  for (std::uint32_t i = 0; i < chained_; ++i)
    chain_[i].request.next = i + 1 < chained_ ? &chain_[i + 1].request : nullptr;
  stats.packets_sent += std::exchange(chained_, 0);
  ++stats.doorbells;
  chained_bytes_ = 0;
  return pair.post_send(chain_[0].request);
}

void send_queue::complete_through(std::uint32_t number) noexcept {
  sent_.complete(number + 1, completion_means_arrival_, [this](block_ptr buffer) {
    --buffers_in_flight_;
    large_in_flight_ -= buffer->size_class != small_class ? 1 : 0;
    give_back(std::move(buffer));
  });
  slots_.retire_through(number);
}

}  // namespace rdmio::detail
