#include "connection/eager/sender.hpp"

#include <cassert>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_sends.hpp"
#include "connection/opening/settings.hpp"
#include "memory/heap_pool.hpp"

namespace rdmio::detail {
namespace {

using request_kind = request::kind;

/// So that input is read, and small messages pass, while a large one leaves.
constexpr std::size_t fragments_per_turn = link::max_direct_size;

/// A message that takes several turns anyway takes shorter ones.
constexpr std::size_t turn_of(const request& send) noexcept {
  return send.number > 2 * fragments_per_turn ? fragments_per_turn / 4 : fragments_per_turn;
}

bool waits_for_peer(const request& entry) noexcept {
  return entry.what == request_kind::flush || entry.what == request_kind::shutdown;
}

}  // namespace

sender::sender(connection_core* owner, connection_context& context, control_outbox& control,
               const hello& peer, std::size_t max_message_size) noexcept
    : send_lane(owner, context.loop(), &context.carrier(), peer.window),
      loop_(*context.loop()),
      context_(context),
      control_(control),
      max_message_size_(max_message_size),
      first_window_(peer.window),
      widest_window_(peer.widest_window),
      rendezvous_(context) {
  pump_later_.next = continuation::to<&sender::next_turn>(this);
  settle_waiters();
}

sender::~sender() = default;

bool send_lane::make_room_for(std::size_t size) noexcept {
  return size < fast_path_limit_ && window_.open() &&
         static_cast<sender*>(this)->out().reserve(frame_size(size));
}

std::optional<error> sender::refusal(const request& added) noexcept {
  if (stopped_) {
    dropped_any_ |= carries_bytes(added);
    return stopped_;
  }
  if (end_ != end_state::open && !waits_for_peer(added))
    return error(errc::closed, "this end has been shut down for sending");
  if (auto cause = carries_bytes(added) ? barring(added.starter) : std::nullopt) return cause;
  const link_capabilities& can = out().can();
  if (added.what == request_kind::shutdown && !can.half_close)
    return can.lacking("has no half-close (use close)");
  if (carries_bytes(added) && added.what != request_kind::stream_bytes && added.number == 0 &&
      !can.empty_messages)
    return can.lacking("cannot carry an empty message");
  if (carries_bytes(added) && added.what != request_kind::stream_bytes &&
      added.number > max_message_size_) {
    ++context_.counters().errors;
    return worded(errc::too_large, [&] {
      return "cannot send " + format_size(added.number) + ": " +
             past_message_limit(added.number, max_message_size_);
    });
  }
  return std::nullopt;
}

void sender::submit(request& added) noexcept {
  if (auto cause = refusal(added)) {
    if (!waits_for_peer(added) || !stopped_orderly_ || !all_delivered())
      added.refuse(without_effect(std::move(*cause)));
    return;
  }
  if (added.what == request_kind::shutdown) {
    request::wait_on(awaiting_end_, added);
    return end();
  }
  if (const auto gated = added.on_gpu ? add_on_gpu(added) : result<void>(); !gated) {
    added.refuse(without_effect(gated.error()));
    return;
  }
  if (added.what == request_kind::independent_message && !out().can().passing)
    added.what = request_kind::message;
  if (added.what == request_kind::writable) added.starter = loop_.running().request;
  const bool independent = added.what == request_kind::independent_message;
  passers_ += may_pass(added) ? 1 : 0;
  request::wait_on(added.what == request_kind::writable ? awaiting_room_
                   : independent || held_.empty()       ? queue_
                                                        : held_,
                   added);
  queued_bytes_ += added.number;
  pump();
}

result<void> sender::add_on_gpu(request& added) noexcept {
  if (added.what == request_kind::notice) added.what = request_kind::message;
  if (!gpu_ &&
      !had_memory([this] { gpu_ = std::make_unique<gpu_sends>(context_.staging(), rendezvous_); }))
    return failure(out_of_memory());
  return gpu_->add(added);
}

void sender::on_gpu_progress() noexcept {
  while (gpu_) {
    const auto [failed, cause] = gpu_->review();
    if (failed == nullptr) return;
    // None of it has left.
    static_cast<void>(withdraw(*failed, errc::cancelled));
    failed->refuse(without_effect(cause));
  }
}

void sender::forget_gpu() noexcept { gpu_.reset(); }

void sender::drop(request& send, const error& cause) noexcept {
  send.fail(loop_, cause);
  if (!send.on_gpu) return;
  gpu_->forget(send);
  context_.started_staging().hold_back(send, send.waiting);
}

result<void> sender::send_copy(byte_view bytes) noexcept {
  request probe(nullptr, request_kind::copied_message);
  probe.number = bytes.size();
  if (!stopped_) probe.starter = loop_.running().request;
  if (auto cause = refusal(probe)) return failure(std::move(*cause));
  if (!takes_copy_from(probe.starter) || !window_open()) return failure(errc::would_block);

  if (!copy_ && !had_memory([this] { copy_ = std::make_unique<copied_message>(); }))
    return failure(out_of_memory());
  copied_message& copy = *copy_;
  copy.bytes = bytes;
  copy.parts = {&copy.bytes, 1};
  copy.number = bytes.size();
  copy.starter = probe.starter;
  // Taken first, so that a lack of memory is known before any of the message has left.
  copy.storage = heap_pool::of(loop_).take(bytes.size());
  if (!copy.storage) return failure(out_of_memory());
  (held_.empty() ? queue_ : held_).push_back(copy);
  queued_bytes_ += bytes.size();
  pump();
  if (copy.linked()) {
    const std::size_t sent = queue_.first() == &copy ? front_.sent : 0;
    copy_bytes(copy.storage->data + sent, bytes.subspan(sent));
    copy.bytes = {copy.storage->data, bytes.size()};
  }
  return {};
}

result<void> sender::withdraw(request& pending, errc why) noexcept {
  if (rendezvous_.cancel(pending)) return {};
  const bool at_front = queue_.first() == &pending;
  passers_ -= may_pass(pending) ? 1 : 0;
  if (at_front && front_.reached >= stage::written) return keep_copy_of(pending);
  const progress reached = at_front ? std::exchange(front_, {}) : progress{};
  if (carries_bytes(pending) && pending.what != request_kind::sent_notice)
    queued_bytes_ -= pending.number - reached.sent;
  drop(pending,
       reached.sent > 0 && pending.what == request_kind::stream_bytes ? why : without_effect(why));
  if (pending.what == request_kind::stream_bytes && reached.sent > 0)
    return failure(errc::closed, "it was aborted, because a write was cancelled half way");
  if (reached.reached != stage::waiting) control_.post(frame_type::withdraw, 0);
  // Not now: the requests behind it may be about to be cancelled with it, and must not slip past.
  pump_soon();
  return {};
}

void sender::pump_soon() noexcept {
  fast_path_limit_ = 0;
  if (!pump_later_.linked()) loop_.make_ready(pump_later_);
}

void sender::next_turn() noexcept {
  written_in_turn_ = 0;
  pump();
}

void sender::end() noexcept {
  if (end_ <= end_state::wanted) {
    end_ = end_state::wanted;
    end_mark_.unlink();
    held_.push_back(end_mark_);
  }
  pump();
}

void sender::stop(const error& cause, bool orderly) noexcept {
  stopped_ = cause;
  stopped_orderly_ = orderly;
  fast_path_limit_ = queued_bytes_ = 0;
  queue_.append(held_);
  // The peer may have all of the first message, or some of a byte stream's write.
  const request* const begun =
      front_.reached >= stage::written ||
              (front_.sent > 0 && queue_.front().what == request_kind::stream_bytes)
          ? queue_.first()
          : nullptr;
  while (!queue_.empty()) {
    request& entry = queue_.pop_front();
    dropped_any_ |= carries_bytes(entry);
    const bool has_left = &entry == begun || entry.what == request_kind::sent_notice;
    if (entry.waiting) entry.fail(loop_, has_left ? cause : without_effect(cause));
  }
  rendezvous_.stop(cause);
  if (gpu_) gpu_->forget_all();
  review_timer_.stop();
  copy_.reset();
  kept_.reset();
  if (orderly && all_delivered()) {
    while (!awaiting_end_.empty()) awaiting_end_.front().complete(loop_);
  }
  for (request_queue* waiters : {&awaiting_confirmation_, &awaiting_room_, &awaiting_end_}) {
    while (!waiters->empty()) waiters->front().fail(loop_, cause);
  }
}

void sender::pump() noexcept {
  if (stopped_) return;
  if (control_.drain()) {
    release_held();
    // A message that has begun would take all the room.
    if (front_.reached == stage::begun) let_small_ones_pass();
    while (!queue_.empty() && advance(queue_.front())) finish(queue_.front());
    let_small_ones_pass();
    if (end_ == end_state::wanted && queue_.empty() && !end_mark_.linked() &&
        rendezvous_.all_fetched() && send_number_frame(out(), frame_type::end, messages_sent_))
      end_ = end_state::sent;
  }
  settle_waiters();
}

void sender::settle_waiters() noexcept {
  assert(!nothing_waits() || (queued_bytes_ == 0 && passers_ == 0) || stopped_);
  const bool open = end_ == end_state::open;
  if (!awaiting_room_.empty() && !window_.open()) ask_for_window(0);
  // A `withdraw` frame in the outbox must precede the next message.
  // The fast path would also let an empty message onto a wire that has none.
  const bool clear =
      open && nothing_waits() && control_.empty() && barred_.empty() && out().can().empty_messages;
  const std::size_t largest = std::min(
      {max_message_size_, window_.size(), max_frame_payload, out().direct_threshold() - 1});
  fast_path_limit_ = clear ? largest + 1 : 0;

  while (!awaiting_room_.empty() && !open) awaiting_room_.front().fail(loop_, errc::closed);
  if (!awaiting_room_.empty()) wake_writable();
  while (!awaiting_confirmation_.empty() && awaiting_confirmation_.front().number <= confirmed_) {
    awaiting_confirmation_.front().complete(loop_);
  }
  while (!awaiting_end_.empty() && end_confirmed()) awaiting_end_.front().complete(loop_);
}

bool sender::advance(request& front) noexcept {
  // The peer counts an offered message only once it has fetched it.
  if (front.what == request_kind::flush) return rendezvous_.all_fetched() && advance_flush(front);
  if (front.on_gpu && !gpu_->may_start(front)) return false;
  return front.what == request_kind::stream_bytes ? advance_stream(front) : advance_message(front);
}

void sender::finish(request& front) noexcept {
  const bool offered = std::exchange(front_, {}).reached == stage::offered;
  front.unlink();
  passers_ -= may_pass(front) ? 1 : 0;
  if (front.on_gpu) gpu_->forget(front);
  if (front.what == request_kind::flush) {
    awaiting_confirmation_.push_back(front);
  } else if (front.what == request_kind::copied_message) {
    static_cast<copied_message&>(front).storage.reset();
  } else if (!offered) {
    front.complete(loop_);
  }
}

bool sender::advance_flush(request& front) noexcept {
  // An `end` frame that has left asks for a confirmation too.
  if (confirmed_ < messages_sent_ && end_ < end_state::sent &&
      !send_number_frame(out(), frame_type::flush, messages_sent_))
    return false;
  front.number = messages_sent_;
  return true;
}

/// False if it must wait. Otherwise the message has been offered, or must be copied.
bool sender::offer(request& front) noexcept {
  const rendezvous_sender::outcome result = rendezvous_.offer(front);
  front_.must_copy = result == rendezvous_sender::outcome::must_copy;
  if (result == rendezvous_sender::outcome::offered) {
    front_.reached = stage::offered;
    window_.spend(message_charge(front.number, front_.announced));
    count_message(front.number);
    queued_bytes_ -= front.number;
  }
  return result != rendezvous_sender::outcome::not_now;
}

bool sender::advance_message(request& front) noexcept {
  const std::size_t size = front.number;
  if (front_.reached >= stage::written) return front_.reached == stage::confirmed;
  if (front_.reached != stage::begun) {
    front_.must_copy |= front.on_gpu && gpu_->is_staged(front);
    const bool as_offer =
        !front_.must_copy && (!front.homes.empty() || rendezvous_.is_striped(front));
    if (!may_start(size, as_offer) || (as_offer && !offer(front))) return false;
    if (front_.reached == stage::offered) return true;
    if (!window_.open() || !has_at_hand(front, std::min(size, max_frame_payload))) return false;
    const bool copied = size < out().direct_threshold();
    const std::size_t wanted = copied ? frame_size(std::min(size, max_frame_payload)) : 0;
    if (!out().reserve(std::max(wanted, number_frame_size))) return false;
    if (copied && size <= max_frame_payload && !front_.announced && out().room() >= wanted) {
      const bool passes =
          front.what == request_kind::independent_message && !rendezvous_.all_fetched();
      front.on_gpu ? write_message(front, size) : write_whole(front, passes ? message_passes : 0);
      return true;
    }
    write_begin(size);
  }
  return write_fragments(front);
}

bool sender::advance_stream(const request& front) noexcept {
  while (front_.sent < front.number) {
    if (front_.reached != stage::begun) {
      if (!window_open()) return false;
      const std::size_t wanted =
          std::min({front.number - front_.sent, max_message_size_, window_.size()});
      const std::size_t run = std::min(contiguous(front).size(), wanted);
      if (run == 0) return false;
      if (run >= out().direct_threshold()) {
        if (!out().reserve(number_frame_size)) return false;
        write_begin(std::min(run, link::max_direct_size));
      } else {
        if (!reserve_piece(out(), wanted)) return false;
        write_message(
            front, std::min({front.on_gpu ? run : wanted, payload_room(out()), max_frame_payload}));
        continue;
      }
    }
    if (!write_fragments(front)) return false;
  }
  return true;
}

void sender::write_message(const request& front, std::size_t size) noexcept {
  copy_out(front, start_frame(out().cursor(), {static_cast<std::uint32_t>(size)}), size);
  window_.spend(message_charge(size));
  count_message(size);
  out().commit(frame_size(size));
}

void sender::write_begin(std::size_t size) noexcept {
  write_number_frame(out(), frame_type::begin, size);
  out().append(number_frame_size);
  window_.spend(message_charge(size, front_.announced));
  front_.reached = stage::begun;
  front_.message_start = front_.sent;
  front_.message_end = front_.sent + size;
}

bool sender::write_fragments(const request& front) noexcept {
  while (const std::size_t left = front_.message_end - front_.sent) {
    if (written_in_turn_ >= turn_of(front)) {
      pump_soon();
      return false;
    }
    const byte_view run = contiguous(front);
    if (run.empty()) return false;
    if (const std::size_t size = std::min({run.size(), left, turn_of(front)});
        size >= out().direct_threshold()) {
      if (!out().send_directly(run.first(size), 0)) return false;
      step(front, size);
      written_in_turn_ += size;
      continue;
    }
    if (!reserve_piece(out(), left)) return false;
    const std::size_t size =
        std::min({left, payload_room(out()), front.on_gpu ? run.size() : left});
    copy_out(front,
             start_frame(out().cursor(), {static_cast<std::uint32_t>(size), frame_type::fragment}),
             size);
    out().commit(frame_size(size));
    written_in_turn_ += size;
  }
  if (front_.provisional) {
    front_.reached = stage::written;
    return false;
  }
  count_message(front_.message_end - front_.message_start);
  front_.reached = stage::waiting;
  return true;
}

byte_view sender::contiguous(const request& front) noexcept {
  for (; front_.offset == front.parts[front_.part].size(); ++front_.part) front_.offset = 0;
  const byte_view rest = front.parts[front_.part].subspan(front_.offset);
  if (gpu_of_part(front, front_.part) == nullptr) return rest;
  staged_source* const source = gpu_->source_of(front);
  const byte_view staged = source != nullptr ? source->ready() : byte_view();
  return staged.first(std::min(staged.size(), rest.size()));
}

/// Whether the next `size` bytes can be written without a wait.
bool sender::has_at_hand(const request& front, std::size_t size) noexcept {
  if (!front.on_gpu) return true;
  staged_source* const source = gpu_->source_of(front);
  return source != nullptr && source->has_ready(size);
}

void sender::copy_out(const request& front, std::byte* to, std::size_t size) noexcept {
  while (size > 0) {
    const byte_view run = contiguous(front);
    const std::size_t taken = std::min(size, run.size());
    std::memcpy(to, run.data(), taken);
    step(front, taken);
    to += taken;
    size -= taken;
  }
}

void sender::step(const request& front, std::size_t size) noexcept {
  if (gpu_of_part(front, front_.part) != nullptr) gpu_->source_of(front)->consume(size);
  front_.offset += size;
  front_.sent += size;
  assert(queued_bytes_ >= size);
  queued_bytes_ -= size;
}

bool sender::on_fetched(std::uint64_t total) noexcept {
  if (!rendezvous_.on_fetched(total)) return false;
  pump();
  return true;
}

bool sender::on_confirm(std::uint64_t messages, bool has_end) noexcept {
  const bool has_front = front_.reached == stage::written && messages == messages_sent_ + 1;
  if (has_front) {
    count_message(front_.sent);
    front_.reached = stage::confirmed;
  }
  if (messages < confirmed_ || messages > messages_sent_) return false;
  if (has_end && (end_ < end_state::sent || messages != messages_sent_)) return false;
  confirmed_ = messages;
  if (has_end) end_ = end_state::confirmed;
  has_front ? pump() : settle_waiters();
  return true;
}

}  // namespace rdmio::detail
