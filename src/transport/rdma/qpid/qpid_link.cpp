#include "transport/rdma/qpid/qpid_link.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "memory/heap_pool.hpp"
#include "transport/rdma/cm_steps.hpp"
#include "transport/rdma/device_context.hpp"
#include "wire/rdma_codec.hpp"

namespace rdmio::detail {
namespace {

/// Qpid's client posts its receives only once it is connected.
constexpr std::uint8_t endless_rnr_retries = 7;
/// On iWARP a SEND completes when TCP has it, and a packet that meets a closed socket resets that.
constexpr duration iwarp_linger = std::chrono::milliseconds(100);
}  // namespace

// Set-up

qpid_link::qpid_link(device_context& home, const link_settings& settings, link_events& events)
    : pair_link(home, settings, events), owners_window_(settings.receive_window) {
  parameters_.rnr_retry_count = endless_rnr_retries;
  held_.reserve(qpid_receives);
  advance_.next = continuation::to<&qpid_link::advance>(this);
}

result<void> qpid_link::prepare(control_channel& line, const qpid_terms& terms) {
  const card& device = context_.device();
  const std::string& name = description_.transport.device;
  const auto port = device.device().query_port(line.port);
  if (!port) return failure(port.error());
  if (terms.version == 0 && !device.traits().has_immediate_data) {
    return failure(errc::unsupported, name +
                                          " is an iWARP device, which lacks the immediate data of "
                                          "Qpid's version 0 (use version 1)");
  }
  if (terms.message_size + qpid_trailer_size > port->max_msg_sz) {
    return failure(errc::too_large, name + " carries messages of at most " +
                                        format_size(port->max_msg_sz - qpid_trailer_size) +
                                        " (lower the client's max_message_size)");
  }
  staging_ = heap_pool::of(loop()).take(std::max(frame_size(terms.message_size), assured_room));
  if (!staging_) return failure(errc::no_resources, "no memory for a connection's output");

  auto made = create_pair(line, {.send_depth = qpid_queues::deepest_send_queue,
                                 .least_send_depth = least_receives,
                                 .receive_depth = qpid_receives});
  if (!made) return failure(made.error());
  auto whole = std::make_shared<qpid_queues>(std::move(line), std::move(made->pair),
                                             made->shape.send_depth, terms);
  queues_ = whole.get();
  install(std::move(whole), *made, nullptr);
  terms_ = terms;
  credits_ = qpid_credits(terms.credit);
  capabilities_ = {.wire_name = "Qpid's wire",
                   .greetings = false,
                   .empty_messages = false,
                   .half_close = false,
                   .one_sided = false,
                   .passing = false,
                   .agreed = {{.max_message_size = terms.message_size, .window = send_window}}};
  return queues_->start(context_, cq_slot_);
}

result<void> qpid_link::start(const qpid_terms& granted) {
  if (granted != terms_)
    return failure(errc::protocol, "the server has accepted with other terms than were asked for");
  started_ = established_ = may_speak_ = true;
  if (is_on_stream())
    nudge_timer_.start(loop(), first_nudge, continuation::to<&qpid_link::nudge>(this));
  return {};
}

void qpid_link::accept() noexcept {
  const auto accepted =
      or_out_of_memory([this] { return queues_->line.cm.id.accept(parameters_, encode(terms_)); });
  if (!accepted) return fail(accepted.error());
  started_ = opened_ = true;
}

void qpid_link::open_as_client() noexcept {
  opened_ = true;
  const auto watching =
      or_out_of_memory([this] { return watch_control_channel(url_scheme::qpid); });
  if (!watching) return fail(watching.error());
  if (failed_before_opening_) on_failed_completion(*failed_before_opening_);
}

void qpid_link::on_established() noexcept {
  established_ = true;
  may_speak_ = may_speak_ || context_.device().traits().acceptor_may_send_first;
  advance_later();
}

// The owner's frames

bool qpid_link::make_room(std::size_t /*wanted*/) noexcept {
  transmit();
  return usable();
}

void qpid_link::transmit() noexcept {
  if (!usable() || !staging_) return;
  byte_view frames(staging_->data, cursor_ != nullptr ? cursor_ : staging_->data);
  cursor_ = staging_->data;
  limit_ = cursor_ + capacity_of(*staging_);
  while (usable() && !frames.empty()) {
    const auto header = frame_header::decode(load<std::uint64_t>(frames.data()));
    take_frame(header, frames.subspan(frame_header_size, header.length));
    frames = frames.subspan(frame_size(header.length));
    advance_later();
  }
}

void qpid_link::take_frame(frame_header header, byte_view payload) noexcept {
  switch (header.type) {
    case frame_type::message: return take_message(payload);
    case frame_type::window: owner_released_ = load<std::uint64_t>(payload.data()); return;
    case frame_type::flush: confirm_wanted_ = messages_taken_; return;
    case frame_type::end: end_waits_ = true; return;
    case frame_type::hello: return open_as_client();
    case frame_type::welcome: return accept();
    case frame_type::rejection: {
      // Flags of 0 are for the filter.
      const error why = header.flags == 0 ? error(errc::rejected, as_text(payload))
                                          : error(errc::no_resources, "its backlog is full");
      return reject_request(queues_->line.cm.id, why);
    }
    // These answer what this link has made up.
    case frame_type::confirm:
    case frame_type::goodbye: return;
    default: return fail({errc::unsupported, "Qpid's wire carries only whole messages"});
  }
}

void qpid_link::take_message(byte_view bytes) noexcept {
  ++messages_taken_;
  if (unsent_.empty() && try_to_send(bytes)) return;
  if (unsent_.empty()) ++stats_.credit_stalls;
  block_ptr copy = heap_pool::of(loop()).take(bytes.size());
  if (!copy) return fail(out_of_memory());
  copy_bytes(copy->data, bytes);
  if (!had_memory(
          [&] { unsent_.push_back({std::move(copy), static_cast<std::uint32_t>(bytes.size())}); }))
    fail(out_of_memory());
}

// Sending

/// Without bytes it only returns credit.
bool qpid_link::try_to_send(byte_view bytes) noexcept {
  const bool allowed = bytes.empty() ? credits_.return_is_due() : credits_.allow_message();
  if (!usable() || !may_speak_ || !allowed || !queues_->reserve_send(bytes.size())) return false;
  if (!bytes.empty()) released_ += std::max(bytes.size(), least_charge);
  check(queues_->send({bytes, credits_.spend()}, stats_));
  return true;
}

void qpid_link::send_what_waits() noexcept {
  while (!unsent_.empty() && try_to_send({unsent_.front().copy->data, unsent_.front().size}))
    unsent_.pop_front();
}

/// Soft-iWARP leaves a first packet unread until another follows, if it comes just as the server
/// accepts. So a client that has had no answer sends one without a message.
void qpid_link::nudge() noexcept {
  if (--nudges_left_ > 0)
    nudge_timer_.start(loop(), second_nudge, continuation::to<&qpid_link::nudge>(this));
  if (usable() && !closed() && messages_taken_ > 0 && credits_.allow_message() &&
      queues_->reserve_send(0))
    check(queues_->send({{}, credits_.spend()}, stats_));
}

// Receiving

void qpid_link::on_completion(work_id id, const ibv_wc& done) noexcept {
  ++stats_.completions;
  if (done.status != IBV_WC_SUCCESS) {
    if (opened_) return on_failed_completion(done.status);
    failed_before_opening_ = failed_before_opening_.value_or(done.status);
    return;
  }
  if (closed()) return;
  if (id.kind == work_kind::receive) {
    on_receive(id.number, done);
  } else if (queues_->complete_send()) {
    ++messages_completed_;
  }
  advance();
}

void qpid_link::on_receive(std::uint32_t receive, const ibv_wc& done) noexcept {
  // The packet has overtaken the last one of the handshake, and proves as much.
  if (started_ && !std::exchange(established_, true))
    static_cast<void>(queues_->line.cm.id.notify());
  const auto packet =
      decode_qpid_packet(terms_, {queues_->frame_at(receive) + frame_header_size, done.byte_len},
                         verbs::immediate_of(done));
  if (!packet) return refuse_input(packet.error());
  if (!credits_.consume()) return refuse_input("sent without a credit");
  if (!credits_.add(packet->credit)) return refuse_input("returned more credit than was spent");
  may_speak_ = true;
  nudge_timer_.stop();
  if (packet->payload.empty()) return repost(receive, false);
  held_.push_back({receive, static_cast<std::uint32_t>(packet->payload.size())});
}

/// The messages before the damage are good.
void qpid_link::refuse_input(const char* what) noexcept {
  hand_over_all();
  on_violation(what);
}

void qpid_link::repost(std::uint32_t receive, bool had_message) noexcept {
  if (!usable()) return;
  credits_.reposted(had_message);
  check(queues_->post_receive(receive));
}

/// Half of the owner's window is for ordinary use. A quarter is for a peer that has spent its last
/// credit on a message, and cannot return ours until we take one: an echo server would otherwise
/// wait for ever to send. The rest is for the end.
bool qpid_link::may_hand_over() const noexcept {
  const std::uint64_t unread = charged_ - owner_released_;
  const bool stuck = credits_.deadlocked() && !unsent_.empty();
  return unread < (stuck ? owners_window_ - held_at_most(terms_.message_size) - terms_.message_size
                         : owners_window_ / 2);
}

void qpid_link::hand_over() noexcept {
  const held_message next = held_.front();
  held_.erase(held_.begin());
  charged_ += std::max<std::size_t>(next.size, least_charge);
  ++messages_handed_over_;
  std::byte* const frame = queues_->frame_at(next.receive);
  store(frame, frame_header{next.size}.encode());
  events().on_input({frame, frame_size(next.size)}, nullptr);
  repost(next.receive, true);
}

void qpid_link::hand_over_all() noexcept {
  while (opened_ && !closed() && !held_.empty()) hand_over();
}

// Speaking for the peer

void qpid_link::advance_later() noexcept {
  if (usable() && !closed() && !advance_.linked()) loop().make_ready(advance_);
}

void qpid_link::advance() noexcept {
  if (!opened_) return;
  while (usable() && !held_.empty() && may_hand_over()) hand_over();
  send_what_waits();
  // Sending may have used up what could be spent without taking another message.
  if (!held_.empty() && may_hand_over()) advance_later();
  answer_owner();
  // Credit goes alone only at the end of the turn, since it may yet ride on a reply.
  if (usable()) flush_later();
}

void qpid_link::end_turn() noexcept {
  transmit();
  if (!closed()) try_to_send({});
}

void qpid_link::answer_owner() noexcept {
  if (released_ - released_told_ >= send_window / 4)
    tell_owner(frame_type::window, released_told_ = released_);
  if (end_waits_ && established_ && messages_completed_ == messages_taken_) {
    end_waits_ = false;
    tell_owner(frame_type::confirm, confirm_told_ = messages_completed_, confirm_saw_end);
  } else if (confirm_told_ < std::min(confirm_wanted_, messages_completed_)) {
    tell_owner(frame_type::confirm, confirm_told_ = messages_completed_);
  }
}

void qpid_link::tell_owner(frame_type type, std::uint64_t number, std::uint8_t flags) noexcept {
  if (closed()) return;
  alignas(8) std::array<std::byte, frame_size(sizeof number)> frame;
  store(start_frame(frame.data(), {sizeof number, type, flags}), number);
  events().on_input(frame, nullptr);
}

// Endings

/// The wire's only way to close is to disconnect.
void qpid_link::drain_input() noexcept {
  pair_link::drain_input();
  if (!opened_) return;
  hand_over_all();
  answer_owner();
  if (!peer_hung_up()) return;
  tell_owner(frame_type::end, messages_handed_over_);
  tell_owner(frame_type::goodbye, messages_completed_);
}

void qpid_link::disconnect() noexcept {
  advance_.unlink();
  unsent_.clear();
  const bool may_be_under_way =
      usable() && messages_taken_ > 0 && !context_.device().traits().completion_means_arrival;
  linger(may_be_under_way ? iwarp_linger : duration::zero());
}

void qpid_link::forget_hardware() noexcept {
  nudge_timer_.stop();
  queues_ = nullptr;
  staging_.reset();
}

}  // namespace rdmio::detail
