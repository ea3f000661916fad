#include "transport/rdma/qpid/qpid_queues.hpp"

#include "base/failure.hpp"
#include "wire/rdma_codec.hpp"

namespace rdmio::detail {

result<void> qpid_queues::start(device_context& home, std::uint32_t cq_slot) {
  pool_ = &home.pool();
  inline_size_ = home.device().inline_size_of(pair);
  cq_slot_ = cq_slot;
  own_class_ = size_class_for(frame_size(terms_.message_size + qpid_trailer_size));
  const auto fill = [&](block_ptr& place) -> result<void> {
    auto buffer = pool_->take(own_class_);
    if (!buffer) return failure(buffer.error());
    place = std::move(*buffer);
    return {};
  };
  auto step = fill(own_buffer_);
  for (std::uint32_t receive = 0; step && receive < qpid_receives; ++receive) {
    step = fill(receives_[receive]);
    if (step) step = post_receive(receive);
  }
  return step;
}

result<void> qpid_queues::post_receive(std::uint32_t receive) noexcept {
  return pair.receive(work_id{cq_slot_, work_kind::receive, receive}.encode(),
                      {reinterpret_cast<std::uintptr_t>(frame_at(receive) + frame_header_size),
                       static_cast<std::uint32_t>(terms_.message_size + qpid_trailer_size),
                       receives_[receive]->key});
}

bool qpid_queues::reserve_send(std::size_t size) noexcept {
  if (sends_posted_ - sends_completed_ == send_depth_) return false;
  const bool small = size + qpid_trailer_size <= capacity_of(small_class);
  reserved_ = own_buffer_
                  ? std::move(own_buffer_)
                  : pool_->take_spare(small ? std::min(small_class, own_class_) : own_class_);
  return reserved_ != nullptr;
}

result<void> qpid_queues::send(const qpid_packet& packet, connection_stats& stats) noexcept {
  const auto [size, immediate] = encode(packet, terms_.version, reserved_->data);
  const ibv_sge part{reinterpret_cast<std::uintptr_t>(reserved_->data),
                     static_cast<std::uint32_t>(size), reserved_->key};
  const bool goes_inline = fits_inline(packet.payload.size());
  const unsigned flags = goes_inline ? IBV_SEND_SIGNALED | IBV_SEND_INLINE : IBV_SEND_SIGNALED;
  const std::uint64_t id = work_id{cq_slot_, work_kind::send}.encode();
  auto posted = immediate ? pair.send_with_immediate(id, part, *immediate, flags)
                          : pair.send(id, part, flags);

  block_ptr used = std::move(reserved_);
  if (goes_inline) take_back(std::exchange(used, nullptr));
  sends_[sends_posted_++ % sends_.size()] = {std::move(used), !packet.payload.empty()};
  ++stats.packets_sent;
  ++stats.signalled_packets;
  ++stats.doorbells;
  stats.inline_packets += goes_inline ? 1 : 0;
  return posted;
}

bool qpid_queues::complete_send() noexcept {
  posted_send& oldest = sends_[sends_completed_++ % sends_.size()];
  if (oldest.buffer) take_back(std::move(oldest.buffer));
  return oldest.has_message;
}

void qpid_queues::take_back(block_ptr buffer) noexcept {
  if (!own_buffer_ && buffer->size_class == own_class_) own_buffer_ = std::move(buffer);
}

}  // namespace rdmio::detail
