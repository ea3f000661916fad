#include "transport/rdma/bulk_link.hpp"

#include "transport/rdma/device_context.hpp"

namespace rdmio::detail {
namespace {

/// Half of it keeps 400 Gb/s busy with pieces of 8 KiB.
constexpr std::uint32_t wanted_bulk_depth = 256;
/// For a set-up frame and two nudges.
constexpr std::uint32_t set_up_slots = 3;
constexpr std::uint32_t least_bulk_depth = set_up_slots + 2;

constexpr std::uint32_t padding = bulk_piece::longest_placed_late;
static_assert(capacity_of(small_class) >= link::assured_room + padding);

std::array<ibv_sge, 2> parts_for(const bulk_piece& piece, const block& spare) noexcept {
  return {{{reinterpret_cast<std::uintptr_t>(spare.data + link::assured_room), padding, spare.key},
           {reinterpret_cast<std::uintptr_t>(piece.data), piece.size, piece.local_key}}};
}

}  // namespace

result<void> bulk_link::prepare(control_channel& line, const link_settings& /*settings*/) {
  if (const auto most = make_offer(line, wanted_bulk_depth, capacity_of(small_class)); !most)
    return failure(most.error());
  if (offer_.receive_depth < least_bulk_depth)
    return failure(errc::unsupported, "the card's queues are too small");
  offer_.pads = context_.device().limits().max_sge > 1;
  auto made = create_pair(line, {.send_depth = offer_.receive_depth,
                                 .least_send_depth = least_bulk_depth,
                                 .receive_depth = offer_.receive_depth,
                                 .parts = offer_.pads ? 2U : 1U});
  if (!made) return failure(made.error());
  offer_.receive_depth = static_cast<std::uint16_t>(made->shape.send_depth);
  offer_.for_bulk = true;
  auto whole = std::make_shared<hardware>(std::move(line), std::move(made->pair));
  hardware_ = whole.get();
  install(std::move(whole), *made, nullptr);
  auto step = assign(hardware_->outgoing, context_.pool().take(small_class));
  if (step) step = assign(hardware_->incoming, context_.pool().take(small_class));
  if (step) std::memset(hardware_->outgoing->data + assured_room, 0, padding);
  return step ? expect_frame() : step;
}

result<void> bulk_link::expect_frame() noexcept {
  expects_frame_ = true;
  return hardware_->pair.receive(id_for(work_kind::receive, true), whole_of(*hardware_->incoming));
}

void bulk_link::start(const rdma_offer& peer, bool connected) {
  depth_ = std::clamp<std::uint32_t>(peer.receive_depth, least_bulk_depth, offer_.receive_depth) -
           set_up_slots;
  largest_piece_ = std::min(offer_.max_packet, peer.max_packet);
  can_pad_ = offer_.pads && peer.pads;
  probe_target_ = {peer.probe_address, peer.probe_key};
  started_ = true;
  if (connected && is_on_stream())
    timer_.start(loop(), first_nudge, continuation::to<&bulk_link::nudge>(this));
}

void bulk_link::nudge() noexcept {
  timer_.start(loop(), second_nudge, continuation::to<&bulk_link::nudge_again>(this));
  nudge_again();
}

/// A READ, since that takes no receive.
void bulk_link::nudge_again() noexcept {
  if (usable() && awaits_answer_ && !has_heard_)
    check(hardware_->pair.read(id_for(work_kind::probe, true), context_.device().probe_sink(),
                               probe_target_));
}

bool bulk_link::make_room(std::size_t /*wanted*/) noexcept {
  if (!usable() || awaits_answer_ || is_sending_) return false;
  cursor_ = hardware_->outgoing->data;
  limit_ = cursor_ + assured_room;
  return true;
}

void bulk_link::transmit() noexcept {
  if (cursor_ == nullptr || hardware_ == nullptr || cursor_ == hardware_->outgoing->data) return;
  ibv_sge frame = whole_of(*hardware_->outgoing);
  frame.length = static_cast<std::uint32_t>(cursor_ - hardware_->outgoing->data);
  cursor_ = limit_ = nullptr;
  awaits_answer_ = is_sending_ = true;
  // The server's last frame has no answer, and bulk data takes the next receive.
  if (!expects_frame_ && bulk_events_ == nullptr) check(expect_frame());
  if (!usable()) return;
  check(hardware_->pair.send(id_for(work_kind::send, true), frame));
}

bool bulk_link::post_receive(const bulk_piece& into) noexcept {
  if (!usable()) return false;
  std::array parts = parts_for(into, *hardware_->incoming);
  ibv_recv_wr request = verbs::receive_request(id_for(work_kind::receive, false),
                                               std::span(parts).last(into.padded ? 2 : 1));
  check(hardware_->pair.post_receive(request));
  return usable();
}

void bulk_link::post_send(const bulk_piece& from) noexcept {
  if (!usable()) return;
  std::array parts = parts_for(from, *hardware_->outgoing);
  ibv_send_wr request = verbs::send_request(id_for(work_kind::send, false),
                                            std::span(parts).last(from.padded ? 2 : 1));
  check(hardware_->pair.post_send(request));
}

void bulk_link::on_completion(work_id id, const ibv_wc& done) noexcept {
  if (done.status != IBV_WC_SUCCESS) return on_failed_completion(done.status);
  if (closed()) return;
  const bool received = id.kind == work_kind::receive;
  if (id.number == shared_bytes_mark)
    return received ? bulk_events_->on_received(done.byte_len) : bulk_events_->on_sent();
  if (id.kind == work_kind::send) is_sending_ = false;
  // The answer can overtake this.
  if (id.kind == work_kind::send && !awaits_answer_) events().on_room();
  if (!received) return;
  has_heard_ = true;
  awaits_answer_ = expects_frame_ = false;
  const byte_view frame(hardware_->incoming->data, done.byte_len);
  if (!started_ || frame.size() < frame_header_size)
    return on_violation("opened a queue pair for bulk data in the wrong way");
  events().on_input(frame, nullptr);
}

void bulk_link::cut() noexcept {
  close();
  release_hardware();
}

}  // namespace rdmio::detail
