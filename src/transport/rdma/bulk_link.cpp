#include "transport/rdma/bulk_link.hpp"

#include "transport/rdma/device_context.hpp"

namespace rdmio::detail {
namespace {

/// Half of it keeps 400 Gb/s busy with pieces of 8 KiB.
constexpr std::uint32_t wanted_bulk_depth = 256;
/// Each queue keeps one slot for the set-up frame.
constexpr std::uint32_t set_up_slots = 1;

ibv_sge part_for(const bulk_piece& piece) noexcept {
  return {reinterpret_cast<std::uintptr_t>(piece.data), piece.size, piece.local_key};
}

}  // namespace

result<void> bulk_link::prepare(control_channel& line, const link_settings& /*settings*/) {
  if (const auto most = make_offer(line, wanted_bulk_depth, capacity_of(small_class)); !most)
    return failure(most.error());
  auto made = create_pair(line, {.send_depth = offer_.receive_depth,
                                 .least_send_depth = least_receives,
                                 .receive_depth = offer_.receive_depth});
  if (!made) return failure(made.error());
  offer_.receive_depth = static_cast<std::uint16_t>(made->shape.send_depth);
  offer_.for_bulk = true;
  auto whole = std::make_shared<hardware>(std::move(line), std::move(made->pair));
  hardware_ = whole.get();
  install(std::move(whole), *made, nullptr);
  auto step = assign(hardware_->outgoing, context_.pool().take(small_class));
  if (step) step = assign(hardware_->incoming, context_.pool().take(small_class));
  if (!step) return step;
  return hardware_->pair.receive(id_for(work_kind::receive, true), whole_of(*hardware_->incoming));
}

void bulk_link::start(const rdma_offer& peer, bool /*connected*/) {
  depth_ = std::min(offer_.receive_depth, peer.receive_depth) - set_up_slots;
  largest_piece_ = std::min(offer_.max_packet, peer.max_packet);
  started_ = true;
}

bool bulk_link::make_room(std::size_t /*wanted*/) noexcept {
  if (!usable() || has_spoken_) return false;
  cursor_ = hardware_->outgoing->data;
  limit_ = cursor_ + assured_room;
  return true;
}

void bulk_link::transmit() noexcept {
  if (cursor_ == nullptr || hardware_ == nullptr || cursor_ == hardware_->outgoing->data) return;
  ibv_sge frame = whole_of(*hardware_->outgoing);
  frame.length = static_cast<std::uint32_t>(cursor_ - hardware_->outgoing->data);
  cursor_ = limit_ = nullptr;
  has_spoken_ = true;
  check(hardware_->pair.send(id_for(work_kind::send, true), frame));
}

void bulk_link::post_receive(const bulk_piece& into) noexcept {
  if (usable()) check(hardware_->pair.receive(id_for(work_kind::receive, false), part_for(into)));
}

void bulk_link::post_send(const bulk_piece& from) noexcept {
  if (usable()) check(hardware_->pair.send(id_for(work_kind::send, false), part_for(from)));
}

void bulk_link::on_completion(work_id id, const ibv_wc& done) noexcept {
  if (done.status != IBV_WC_SUCCESS) return on_failed_completion(done.status);
  if (closed()) return;
  const bool received = id.kind == work_kind::receive;
  if (id.number == shared_bytes_mark)
    return received ? bulk_events_->on_received(done.byte_len) : bulk_events_->on_sent();
  if (!received) return;
  const byte_view frame(hardware_->incoming->data, done.byte_len);
  const frame_type type = frame_header::decode(load_frame_header(frame.data())).type;
  // A `hello` would make a connection of this link.
  if (!started_ ||
      (type != frame_type::join && type != frame_type::joined && type != frame_type::rejection))
    return on_violation("opened a queue pair for bulk data in the wrong way");
  events().on_input(frame, nullptr);
}

void bulk_link::cut() noexcept {
  close();
  release_hardware();
}

}  // namespace rdmio::detail
