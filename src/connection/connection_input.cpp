// The part of `connection_core` that reads frames, and routes them to its parts.

#include "base/failure.hpp"
#include "connection/connection_core.hpp"
#include "connection/gpu/gpu_staging.hpp"
#include "connection/rails/rail_set.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {

std::size_t connection_core::on_input(byte_view bytes, block* holder) noexcept {
  const bool served = bytes.size() >= frame_header_size && receiver_.serve_lone_message(bytes);
  return served ? bytes.size() : take_frames(bytes, holder);
}

bool connection_core::on_lone_message(byte_view bytes) noexcept {
  return receiver_.serve_lone_message(bytes);
}

[[gnu::noinline]] std::size_t connection_core::take_frames(byte_view bytes,
                                                           block* holder) noexcept {
  const std::size_t offered = bytes.size();
  const block_ptr copy = holder == nullptr ? receiver_.copy_if_packed(bytes) : nullptr;
  if (copy) holder = copy.get();
  bool going = !receiver_.inside_fragment() || take_fragment_bytes(bytes, holder);
  while (going && bytes.size() >= frame_header_size) {
    const std::uint64_t word = load_frame_header(bytes.data());
    if (word > max_frame_payload) [[unlikely]] {
      going = take_other_frame(frame_header::decode(word), bytes, holder);
      continue;
    }
    if (holder != nullptr && receiver_.queue_run(bytes, *holder)) continue;
    // The header of a message is its length.
    const std::size_t size = frame_size(word);
    if (size > bytes.size()) break;
    if (!receiver_.on_message(bytes.subspan(frame_header_size, word), holder)) [[unlikely]] {
      check_input(false);
      break;
    }
    bytes = bytes.subspan(size);
  }
  receiver_.serve();
  return offered - bytes.size();
}

bool connection_core::take_fragment_bytes(byte_view& bytes, block*& holder) noexcept {
  check_input(receiver_.take_fragment_bytes(bytes));
  // A byte stream can cut a fragment anywhere, and messages are promised to be aligned.
  if (reinterpret_cast<std::uintptr_t>(bytes.data()) % 8 != 0) holder = nullptr;
  return is_open();
}

/// False if the frame is not whole yet, or the connection has ended.
bool connection_core::take_other_frame(frame_header header, byte_view& bytes,
                                       block*& holder) noexcept {
  if (header.type == frame_type::fragment) {
    bytes = bytes.subspan(frame_header_size);
    if (header.flags != fragment_of_write) {
      check_input(receiver_.on_fragment(header.length));
    } else if (const auto begun = transfers_ ? transfers_->answers.begin_stream(header.length)
                                             : failure(malformed_request())) {
      receiver_.on_fragment_for(transfers_->answers, header.length);
    } else {
      fail(begun.error());
    }
    return is_open() && take_fragment_bytes(bytes, holder);
  }
  const bool skipped = header.type >= frame_type::nothing;
  const bool number = (header.type > frame_type::message && header.type <= frame_type::fetched) ||
                      (header.type >= frame_type::resend && header.type <= frame_type::abort) ||
                      (header.type >= frame_type::receipt && header.type <= frame_type::gpu_ring);
  const bool transfer = (header.type >= frame_type::offer && header.type <= frame_type::answer) ||
                        (header.type >= frame_type::bulk && header.type <= frame_type::addresses);
  const bool flagged = header.type == frame_type::message && header.flags != 0;
  check_claim(skipped || transfer || flagged ? header.length <= max_frame_payload
                                             : number && header.length == sizeof(std::uint64_t),
              "sent a malformed frame");
  if (!is_open() || frame_size(header.length) > bytes.size()) return false;
  const byte_view payload = bytes.subspan(frame_header_size, header.length);
  if (number) on_number_frame(header, load_frame_header(payload.data()));
  if (flagged) on_flagged_message(header.flags, payload);
  if (transfer) on_transfer_frame(header, payload);
  bytes = bytes.subspan(frame_size(header.length));
  return is_open();
}

void connection_core::on_flagged_message(std::uint8_t flags, byte_view bytes) noexcept {
  const bool refused =
      flags == message_follows_write && transfers_ && transfers_->answers.refused_last_write();
  if (refused || flags == message_is_void) return check_input(receiver_.on_void(bytes.size()));
  if (flags == message_passes) return check_input(receiver_.on_passing(bytes));
  check_claim(flags == message_follows_write, "sent a malformed frame");
  if (is_open()) check_input(receiver_.on_message(bytes, nullptr));
}

void connection_core::on_transfer_frame(frame_header header, byte_view payload) noexcept {
  // A key works only on the link that it was made for.
  const bool keys_work = !path_.input_is_replayed();
  if (header.type == frame_type::offer) return check_input(receiver_.on_offer(payload, keys_work));
  if (header.type == frame_type::addresses) {
    return check_claim(!failover_ || is_rail_ || failover_->on_addresses(payload),
                       "sent a malformed frame");
  }
  const auto taken =
      or_out_of_memory([&] { return transfers().on_frame(header, payload, keys_work); });
  if (!taken) fail(taken.error());
  if (header.type == frame_type::released) continue_closing();
  if (header.type != frame_type::expose && header.type != frame_type::revoke) return;
  if (rail_owner_ != nullptr) rail_owner_->on_progress();
  if (rails_) rails_->stripes().pump_soon();
}

void connection_core::on_number_frame(frame_header header, std::uint64_t number) noexcept {
  switch (header.type) {
    case frame_type::begin: return check_input(receiver_.on_begin(number));
    case frame_type::announce: return check_input(receiver_.on_announce(number));
    case frame_type::withdraw: return check_input(receiver_.on_withdraw());
    case frame_type::grant:
      return check_claim(sender_.on_grant(number, (header.flags & grant_is_provisional) != 0),
                         "asked for a message that was not announced");
    case frame_type::resend:
      return check_claim(sender_.on_resend(number), "asked for a message that was not announced");
    case frame_type::widen:
      return check_claim(receiver_.account().on_widen(number),
                         "asked for more of a window than there is");
    case frame_type::narrowed:
      return check_claim(receiver_.account().on_narrowed(number),
                         "gave back a window that it never had");
    case frame_type::widened:
      return check_claim(sender_.on_widened(number), "widened its window past its own limit");
    case frame_type::window:
      return check_claim(sender_.on_window(number), "returned more of the window than was used");
    case frame_type::fetched:
      return check_claim(sender_.on_fetched(number), "fetched messages that were not offered");
    case frame_type::goodbye: return on_goodbye(number);
    case frame_type::abort: return on_peer_lost(peer_disconnected());
    case frame_type::flush:
      check_claim(number == receiver_.account().messages(),
                  "flushed with a wrong count of messages");
      return confirm();
    case frame_type::end:
      check_input(receiver_.on_end(number));
      confirm();
      return continue_closing();
    case frame_type::confirm:
      check_claim(sender_.on_confirm(number, (header.flags & confirm_saw_end) != 0),
                  "confirmed messages that were not sent");
      peer_closing_ |= (header.flags & confirm_closing_too) != 0;
      return continue_closing();
    case frame_type::receipt: return path_.confirm(number);
    case frame_type::gpu_ring: return on_ring_frame(number);
    default: return on_rail_frame(header, number);
  }
}

void connection_core::on_ring_frame(std::uint64_t number) noexcept {
  // This end has asked for slots, or passed its own, before any can come.
  check_claim(staging_ && direct() != nullptr && !has_card_, "sent a malformed frame");
  if (!is_open()) return;
  staging_->ring.on_frame(ring_state::decode(number));
  staging_->wake();
}

void connection_core::on_sink_filled(std::size_t size) noexcept {
  check_input(receiver_.on_sink_filled(size));
  receiver_.serve();
}

void connection_core::check_input(bool accepted) noexcept {
  if (!accepted) fail(receiver_.problem());
}

void connection_core::check_claim(bool possible, const char* what) noexcept {
  if (!possible) fail(protocol_violation(what));
}

}  // namespace rdmio::detail
