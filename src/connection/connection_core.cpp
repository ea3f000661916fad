#include "connection/connection_core.hpp"

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/rma/one_sided.hpp"
#include "connection/stats/stats_fields.hpp"
#include "memory/buffer_pool.hpp"

namespace rdmio::detail {
namespace {

/// The flags of a `confirm` frame.
constexpr std::uint8_t saw_end = confirm_saw_end;
constexpr std::uint8_t closing_too = 2;

}  // namespace

connection_core::connection_core(link_ptr& carrier, const link_settings& settings,
                                 window_claim window, const hello& peer, std::string why_this_path)
    : link_(carrier.get()),
      registry_(link_->loop().use<stats_registry>()),
      control_(*link_),
      sender_(*this, control_, stats_, peer,
              std::min(settings.max_message_size, peer.max_message_size)),
      receiver_(*this, control_, std::move(window), sender_.max_message_size()),
      card_(link_->direct() != nullptr && link_->direct()->is_card() ? link_->direct() : nullptr),
      tuning_{settings.close_timeout, settings.grace_period, settings.zero_copy_threshold,
              peer.card_atomics && card_ != nullptr && card_->has_atomics() &&
                  settings.card_atomics.value_or(card_->has_global_atomics())},
      greeting_(peer.greeting),
      description_(link_->description()) {
  description_.transport.reason = std::move(why_this_path);
  owned_link_ = std::move(carrier);
  link_->hand_to(*this);
  link_->loop().attach(*this);
  registry_.opened(*this);
}

connection_core::~connection_core() { abort(); }

connection_stats connection_core::stats() const noexcept {
  connection_stats all = stats_;
  all.messages_sent = sender_.messages_sent();
  all.bytes_sent = sender_.bytes_sent();
  all.messages_received = receiver_.messages_received();
  all.bytes_received = receiver_.bytes_received();
  if (link_ == nullptr) return all;
  add_to(all, link_->stats());
  if (description_.transport.kind == transport_kind::rdma) all.work_requests += all.packets_sent;
  return all;
}

one_sided& connection_core::transfers() {
  if (!transfers_) transfers_ = std::make_unique<one_sided>(*this);
  return *transfers_;
}

result<buffer> connection_core::allocate(std::size_t size, contents initial) noexcept {
  if (link_ == nullptr) return failure(errc::closed);
  if (buffer_pool* const own =
          is_open() && link_->direct() != nullptr ? link_->direct()->own_pool() : nullptr) {
    if (auto made = own->allocate(size, initial)) return made;
  }
  return buffer_pool::allocate(link_->loop(), size, initial);
}

void connection_core::note_fallback(const error& cause) noexcept {
  if (stats_.copy_fallbacks++ > 0) return;
  link_->loop().log().add(log_level::warning, [&] {
    return "connection with " + description_.peer_address +
           ": falls back to copying: " + cause.message();
  });
}

std::optional<error> connection_core::one_sided_refusal() const noexcept {
  if (!is_open()) return sender_.stop_cause();
  if (closing_) return errc::closed;
  if (link_->can().one_sided) return std::nullopt;
  return link_->can().lacking("has no one-sided operations");
}

// Requests

bool connection_core::submit(request& added) noexcept {
  const bool is_close = added.what == request::kind::close;
  if (!is_close && added.what != request::kind::closed) {
    sender_.submit(added);
  } else if (outcome_) {
    if (is_close) receiver_.drop_queue();
    added.outcome = is_close ? close_outcome() : *outcome_;
  } else {
    request::wait_on(awaiting_close_, added);
    if (is_close) start_closing();
  }
  if (added.waiting) return false;
  // It finished inside this call, and need not pass through the ready queue.
  added.unlink();
  return true;
}

void connection_core::withdraw(request& pending, errc why) noexcept {
  if (pending.what == request::kind::close || pending.what == request::kind::closed) {
    pending.fail(link_->loop(), why);
    if (pending.what == request::kind::close) abort();
  } else if (const auto withdrawn = sender_.withdraw(pending, why); !withdrawn) {
    fail(withdrawn.error());
  }
}

void connection_core::withdraw(receive_request& pending, errc why) noexcept {
  check_input(receiver_.withdraw(pending, why));
}

void connection_core::lose_operation() noexcept {
  fail({errc::closed, "it was aborted, because an operation was destroyed during its transfer"});
}

void connection_core::start_grace(timer& limit) noexcept {
  if (limit.running()) return;
  limit.start(link_->loop(), tuning_.grace_period,
              continuation::to<&connection_core::grace_expired>(this));
}

void connection_core::grace_expired() noexcept {
  // Not `timed_out`, which every later receive would give too, and which invites a retry.
  fail(worded(errc::closed, [this] {
    return "it was aborted, because a cancelled transfer did not end within grace_period (" +
           format_duration(tuning_.grace_period) + "; raise it for a busy peer or a slow link)";
  }));
}

// Input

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
    check_input(receiver_.on_fragment(header.length));
    return is_open() && take_fragment_bytes(bytes, holder);
  }
  const bool skipped = header.type >= frame_type::nothing;
  const bool number = (header.type > frame_type::message && header.type <= frame_type::fetched) ||
                      (header.type >= frame_type::resend && header.type <= frame_type::widened);
  const bool transfer = header.type >= frame_type::offer && header.type <= frame_type::answer;
  check_claim(skipped || transfer ? header.length <= max_frame_payload
                                  : number && header.length == sizeof(std::uint64_t),
              "sent a malformed frame");
  if (!is_open() || frame_size(header.length) > bytes.size()) return false;
  const byte_view payload = bytes.subspan(frame_header_size, header.length);
  if (number) on_number_frame(header, load_frame_header(payload.data()));
  if (transfer) on_transfer_frame(header, payload);
  bytes = bytes.subspan(frame_size(header.length));
  return is_open();
}

void connection_core::on_transfer_frame(frame_header header, byte_view payload) noexcept {
  if (header.type == frame_type::offer) return check_input(receiver_.on_offer(payload));
  const auto taken = or_out_of_memory([&] { return transfers().on_frame(header, payload); });
  if (!taken) fail(taken.error());
  if (header.type == frame_type::released) continue_closing();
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
    case frame_type::widen: return check_input(receiver_.on_widen(number));
    case frame_type::narrowed: return check_input(receiver_.on_narrowed(number));
    case frame_type::widened:
      return check_claim(sender_.on_widened(number), "widened its window past its own limit");
    case frame_type::window:
      return check_claim(sender_.on_window(number), "returned more of the window than was used");
    case frame_type::fetched:
      return check_claim(sender_.on_fetched(number), "fetched messages that were not offered");
    case frame_type::goodbye: return on_goodbye(number);
    case frame_type::flush:
      check_claim(number == receiver_.messages_received(),
                  "flushed with a wrong count of messages");
      return confirm();
    case frame_type::end:
      check_input(receiver_.on_end(number));
      confirm();
      return continue_closing();
    case frame_type::confirm:
      check_claim(sender_.on_confirm(number, (header.flags & saw_end) != 0),
                  "confirmed messages that were not sent");
      peer_closing_ |= (header.flags & closing_too) != 0;
      return continue_closing();
    default: return;
  }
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

void connection_core::confirm() noexcept {
  if (!is_open()) return;
  // A goodbye that waits for room confirms too, and must not count less than a frame before it.
  if (leaving_) return control_.post(frame_type::goodbye, receiver_.messages_received());
  const auto flags = static_cast<std::uint8_t>((receiver_.peer_ended() ? saw_end : 0) |
                                               (closing_ ? closing_too : 0));
  control_.post(frame_type::confirm, receiver_.messages_received(), flags);
}

void connection_core::on_room() noexcept {
  // By turns, so that a stream of either does not shut the other out.
  transfers_first_ = !transfers_first_;
  if (transfers_first_) pump_transfers();
  sender_.pump();
  if (!transfers_first_) pump_transfers();
  continue_closing();
}

void connection_core::pump_transfers() noexcept {
  if (!transfers_ || !is_open()) return;
  control_.drain();
  if (const auto pumped = transfers_->pump(); !pumped) fail(pumped.error());
}

// Endings

void connection_core::start_closing() noexcept {
  if (std::exchange(closing_, true)) return;
  close_timer_.start(link_->loop(), tuning_.close_timeout,
                     continuation::to<&connection_core::close_timed_out>(this));
  receiver_.discard();
  // A peer that is closing too must know to stay for our last messages.
  if (receiver_.peer_ended()) confirm();
  if (transfers_ && !transfers_->requests.idle()) sender_.hold_behind(awaiting_transfers_);
  sender_.end();
  continue_closing();
}

void connection_core::continue_closing() noexcept {
  if (awaiting_transfers_.linked() && transfers_->requests.idle())
    sender_.lift(awaiting_transfers_);
  if (!is_open() || !closing_ || !sender_.end_confirmed() ||
      (peer_closing_ && !receiver_.peer_ended()))
    return;
  // A transfer that met a closed window would fail the link, and take the goodbye with it.
  if (transfers_) transfers_->ours.revoke_all();
  if (!leaving_ && (!transfers_idle() || !control_.empty())) return;
  if (!std::exchange(leaving_, true))
    control_.post(frame_type::goodbye, receiver_.messages_received());
  if (control_.empty()) finish(errc::closed, ending::orderly);
}

bool connection_core::transfers_idle() const noexcept {
  return sender_.rendezvous().idle() && !receiver_.fetching() &&
         (!transfers_ || transfers_->idle());
}

void connection_core::close_timed_out() noexcept {
  if (sender_.end_confirmed()) return finish(errc::closed, ending::orderly);
  fail(worded(errc::timed_out, [this] {
    return "the peer did not take all messages within close_timeout (" +
           format_duration(tuning_.close_timeout) + ")";
  }));
}

void connection_core::on_goodbye(std::uint64_t messages) noexcept {
  check_claim(receiver_.peer_ended() && sender_.on_confirm(messages, false),
              "left with a wrong count of messages");
  finish(errc::peer_closed, ending::orderly);
}

void connection_core::on_lost(error cause) noexcept {
  if (closing_ && sender_.end_confirmed()) return finish(errc::closed, ending::orderly);
  fail(cause);
}

void connection_core::abort() noexcept {
  finish(errc::closed, ending::aborted);
  receiver_.drop_queue();
}

void connection_core::loop_ending() noexcept {
  abort();
  stats_ = stats();
  link_ = nullptr;
  owned_link_.reset();
}

result<void> connection_core::close_outcome() const noexcept {
  if (!*outcome_ || sender_.all_delivered()) return *outcome_;
  if (closing_ && sender_.end_confirmed()) return {};
  return failure(errc::peer_closed, "the peer closed before it had all that was sent");
}

void connection_core::fail(const error& cause) noexcept {
  finish(in_context("connection with ", description_.peer_address, cause), ending::failed);
}

void connection_core::finish(const error& cause, ending how) noexcept {
  if (outcome_) return;
  const bool orderly = how == ending::orderly;
  if (how == ending::failed) ++stats_.errors;
  outcome_ = orderly ? result<void>() : failure(cause);
  close_timer_.stop();
  // First, since what follows gives users their buffers back.
  if (link_->direct() != nullptr) link_->direct()->cut(orderly);
  sender_.stop(cause, orderly);
  if (transfers_) transfers_->stop(cause);
  receiver_.stop(cause);
  link_->close();
  registry_.ended(*this, orderly ? nullptr : &cause, how == ending::aborted);
  while (!awaiting_close_.empty()) {
    request& waiter = awaiting_close_.front();
    waiter.outcome = waiter.what == request::kind::close ? close_outcome() : *outcome_;
    waiter.complete(link_->loop());
  }
}

}  // namespace rdmio::detail
