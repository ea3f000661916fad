#include "connection/connection_core.hpp"

#include "base/failure.hpp"
#include "base/stats_fields.hpp"
#include "base/text.hpp"
#include "connection/failover/silence_watch.hpp"
#include "connection/gpu/gpu_staging.hpp"
#include "connection/rails/rail_set.hpp"
#include "connection/rma/one_sided.hpp"
#include "memory/buffer_pool.hpp"

namespace rdmio::detail {

connection_core::connection_core(link_ptr& carrier, const link_settings& settings,
                                 const hello& peer, connection_opening opening)
    : connection_context(*carrier, *this, settings, peer),
      registry_(loop_->use<stats_registry>()),
      control_(path_),
      sender_(this, *this, control_, peer,
              std::min(settings.max_message_size, peer.max_message_size)),
      receiver_(this, *this, control_, std::move(opening.window), sender_.max_message_size()),
      is_rail_(opening.is_rail),
      greeting_(peer.greeting),
      peer_identity_(std::move(opening.peer_identity)) {
  description_.transport.reason = std::move(opening.why_this_path);
  if (opening.routes && peer.join_port != 0) {
    failover_ = std::make_unique<failover>(*this, static_cast<failover_events&>(*this),
                                           std::move(*opening.routes), peer, opening.is_client);
    carrier->keep_for_replay();
  }
  path_.take_over(std::move(carrier));
  loop_->attach(*this);
  if (is_rail_) return;
  registry_.opened(*this);
  if (failover_ && !peer.addresses.entries.empty()) failover_->count_routes();
}

connection_core::~connection_core() { abort(); }

connection_stats connection_core::stats() const noexcept {
  connection_stats all = stats_;
  if (loop_ == nullptr) return all;
  sender_.count(all);
  receiver_.account().add_to(all);
  add_to(all, path_.stats());
  all.rails = is_open() && path_is_up_ ? 1 : 0;
  if (rails_) rails_->add_counters(all);
  return all;
}

one_sided& connection_core::transfers() {
  if (!transfers_) transfers_ = std::make_unique<one_sided>(*this, sender_);
  return *transfers_;
}

requester& connection_core::requests() { return transfers().requests; }

bulk_channel& connection_core::bulk() noexcept { return transfers_->bulk; }

void connection_core::pump_soon() noexcept {
  transfers_->pump_later.next = continuation::to<&connection_core::pump>(this);
  if (!transfers_->pump_later.linked()) loop_->make_ready(transfers_->pump_later);
}

result<buffer> connection_core::allocate(std::size_t size, contents initial) noexcept {
  if (loop_ == nullptr) return failure(errc::closed);
  if (buffer_pool* const own = is_open() && direct() != nullptr ? direct()->own_pool() : nullptr) {
    if (auto made = own->allocate(size, initial)) return made;
  }
  return buffer_pool::allocate(*loop_, size, initial);
}

std::optional<error> connection_core::one_sided_refusal() const noexcept {
  if (!is_open()) return sender_.stop_cause();
  if (closing_) return errc::closed;
  if (carrier().can().one_sided) return std::nullopt;
  return carrier().can().lacking("has no one-sided operations");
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
    pending.fail(*loop_, why);
    if (pending.what == request::kind::close) abort();
  } else if (const auto withdrawn = sender_.withdraw(pending, why); !withdrawn) {
    fail(withdrawn.error());
  }
}

void connection_core::withdraw(receive_request& pending, errc why) noexcept {
  check_input(receiver_.withdraw(pending, why));
}

// Output

void connection_core::confirm() noexcept {
  if (!is_open()) return;
  // A goodbye that waits for room confirms too, and must not count less than a frame before it.
  if (leaving_) return control_.post(frame_type::goodbye, receiver_.account().messages());
  const auto flags = static_cast<std::uint8_t>((receiver_.peer_ended() ? confirm_saw_end : 0) |
                                               (closing_ ? confirm_closing_too : 0));
  control_.post(frame_type::confirm, receiver_.account().messages(), flags);
}

void connection_core::post(frame_type type, std::uint64_t number, std::uint8_t flags) noexcept {
  if (!is_open() || (leaving_ && type == frame_type::gpu_ring)) return;
  control_.post(type, number, flags);
  if (!control_.empty()) sender_.pump_soon();
}

void connection_core::on_receipt_due() noexcept {
  // Nothing may follow a goodbye.
  if (!leaving_) post(frame_type::receipt, path_.received(), 0);
}

void connection_core::on_room() noexcept {
  // By turns, so that a stream of either does not shut the other out.
  transfers_first_ = !transfers_first_;
  if (transfers_first_) pump_transfers();
  sender_.pump();
  if (!transfers_first_) pump_transfers();
  if (failover_) failover_->pump();
  if (rails_) rails_->stripes().pump_soon();
  if (rail_owner_ != nullptr) rail_owner_->on_progress();
  continue_closing();
}

void connection_core::on_gpu_progress() noexcept {
  check_input(receiver_.on_gpu_progress());
  if (is_open()) sender_.on_gpu_progress();
  if (is_open() && transfers_) transfers_->requests.on_gpu_progress();
  pump();
}

void connection_core::end_copies(std::optional<std::uint64_t> window) noexcept {
  if (staging_ && transfers_ && transfers_->answers.drop_copies(window)) staging_->finish_copies();
}

void connection_core::pump_transfers() noexcept {
  if (!transfers_ || !is_open()) return;
  control_.drain();
  if (const auto pumped = transfers_->pump(); !pumped) fail(pumped.error());
}

// Endings

void connection_core::start_closing() noexcept {
  if (std::exchange(closing_, true)) return;
  close_timer_.start(*loop_, tuning_.close_timeout,
                     continuation::to<&connection_core::close_timed_out>(this));
  receiver_.discard();
  // A peer that is closing too must know to stay for our last messages.
  if (receiver_.peer_ended()) confirm();
  if (transfers_ && !transfers_->requests.idle()) sender_.hold_behind(transfers_->closing_barrier);
  sender_.end();
  continue_closing();
}

void connection_core::continue_closing() noexcept {
  if (transfers_ && transfers_->closing_barrier.linked() && transfers_->requests.idle())
    sender_.lift(transfers_->closing_barrier);
  if (!is_open() || !closing_ || !sender_.end_confirmed() ||
      (peer_closing_ && !receiver_.peer_ended()))
    return;
  // A transfer that met a closed window would fail the link, and take the goodbye with it.
  if (transfers_) transfers_->ours.revoke_all();
  if (!leaving_ && (!transfers_idle() || !control_.empty())) return;
  if (!std::exchange(leaving_, true))
    control_.post(frame_type::goodbye, receiver_.account().messages());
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

void connection_core::abort() noexcept {
  finish(errc::closed, ending::aborted);
  receiver_.drop_queue();
}

void connection_core::loop_ending() noexcept {
  abort();
  stats_ = stats();
  sender_.forget_gpu();
  receiver_.forget_gpu();
  staging_.reset();
  loop_ = nullptr;
  silence_.reset();
  if (rails_) rails_->release();
  failover_.reset();
  path_.release();
}

result<void> connection_core::close_outcome() const noexcept {
  if (!*outcome_ || sender_.all_delivered()) return *outcome_;
  if (closing_ && sender_.end_confirmed()) return {};
  return failure(errc::peer_closed, "the peer closed before it had all that was sent");
}

void connection_core::fail(const error& cause) noexcept {
  finish(is_rail_ ? cause : in_context("connection with ", description_.peer_address, cause),
         ending::failed);
}

void connection_core::finish(const error& cause, ending how) noexcept {
  if (outcome_) return;
  const bool orderly = how == ending::orderly;
  if (how == ending::failed) ++stats_.errors;
  outcome_ = orderly ? result<void>() : failure(cause);
  close_timer_.stop();
  // Or the peer might take the end of the link for a fault, and dial.
  if (failover_ && !is_rail_ && !orderly && carrier().reserve(number_frame_size)) {
    write_number_frame(carrier(), frame_type::abort, 0);
    carrier().append(number_frame_size);
    carrier().push();
  }
  // Now, since what follows gives users their buffers back.
  if (rails_) rails_->stop();
  if (transfers_) transfers_->bulk.cut();
  path_.cut(orderly);
  sender_.stop(cause, orderly);
  if (transfers_) transfers_->stop(cause);
  // Before the receiver frees what copies may be filling.
  if (staging_) staging_->finish_all();
  receiver_.stop(cause);
  if (failover_) failover_->stop();
  path_.close();
  if (rail_owner_ != nullptr) std::exchange(rail_owner_, nullptr)->on_ended(cause);
  if (!is_rail_) registry_.ended(*this, orderly ? nullptr : &cause, how == ending::aborted);
  while (!awaiting_close_.empty()) {
    request& waiter = awaiting_close_.front();
    waiter.outcome = waiter.what == request::kind::close ? close_outcome() : *outcome_;
    waiter.complete(*loop_);
  }
}

}  // namespace rdmio::detail
