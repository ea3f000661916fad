// The part of `sender` that keeps messages behind writes, and lets independent ones pass.

#include <cassert>

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/eager/sender.hpp"

namespace rdmio::detail {
namespace {

bool has_left_or_is_barrier(const request& entry) noexcept {
  return entry.what == request::kind::barrier || entry.what == request::kind::sent_notice;
}

}  // namespace

// Behind writes

void sender::hold_behind(request& barrier) noexcept {
  held_.push_back(barrier);
  fast_path_limit_ = 0;
}

void sender::lift(request& barrier) noexcept {
  barrier.unlink();
  // Before the write completes, since its caller may start the next at once.
  if (!awaiting_room_.empty()) wake_writable();
  pump_soon();
}

/// Not behind a write of its own: if that failed, a message that counts as sent would be dropped.
bool sender::takes_copy_from(request_id starter) const noexcept {
  if (!queue_.empty() || queued_bytes_ > 0 || (copy_ && copy_->linked())) return false;
  for (const request* each = held_.first(); each != nullptr; each = held_.after(*each)) {
    if (each->what == request::kind::barrier && each->starter == starter) return false;
  }
  return true;
}

void sender::wake_writable() noexcept {
  for (request* next = awaiting_room_.first(); next != nullptr && window_.open();) {
    request& waiter = *std::exchange(next, awaiting_room_.after(*next));
    if (takes_copy_from(waiter.starter)) waiter.complete(loop_);
  }
}

void sender::release_held() noexcept {
  while (!held_.empty() && held_.front().what != request::kind::barrier) {
    assert(held_.front().what != request::kind::sent_notice);
    request& freed = held_.pop_front();
    if (&freed != &end_mark_) queue_.push_back(freed);
  }
}

void sender::drop_behind(request& barrier, request_id starter, const error& cause) noexcept {
  for (request* next = held_.after(barrier); next != nullptr;) {
    request& entry = *std::exchange(next, held_.after(*next));
    if (!carries_bytes(entry) || has_left_or_is_barrier(entry) || entry.starter != starter)
      continue;
    queued_bytes_ -= entry.number;
    drop(entry, without_effect(cause));
  }
}

void sender::bar(request_tie& unreported) noexcept {
  barred_.push_back(unreported);
  fast_path_limit_ = 0;
}

std::optional<error> sender::barring(request_id starter) const noexcept {
  for (const request_tie* each = barred_.first(); each != nullptr; each = barred_.after(*each)) {
    if (each->request == starter) return dropped_with_write(errc::cancelled);
  }
  return std::nullopt;
}

std::optional<sent_notice> sender::send_notice(request& barrier, std::uint8_t flags) noexcept {
  request* const notice = held_.after(barrier);
  if (notice == nullptr || notice->what != request::kind::notice || !queue_.empty() ||
      !control_.empty() || !window_.open())
    return std::nullopt;
  // Only barriers may be before it. That is known of what is before a notice that has left.
  for (const request* each = held_.before(barrier);
       each != nullptr && each->what != request::kind::sent_notice; each = held_.before(*each)) {
    if (each->what != request::kind::barrier) return std::nullopt;
  }
  if (!has_room_for_whole(notice->number)) return std::nullopt;
  const sent_notice sent{context_.route().written(), notice->number};
  write_whole(*notice, flags);
  notice->what = request::kind::sent_notice;
  ++unsure_messages_;
  bytes_sent_ -= sent.size;
  return sent;
}

void sender::count_notice(const sent_notice& taken) noexcept {
  --unsure_messages_;
  bytes_sent_ += taken.size;
}

void sender::end_notice(request& barrier, bool again) noexcept {
  request* const notice = barrier.linked() ? held_.after(barrier) : nullptr;
  if (notice == nullptr || notice->what != request::kind::sent_notice) return;
  if (!again) return notice->complete(loop_);
  notice->what = request::kind::message;
  queued_bytes_ += notice->number;
}

// Passing

bool sender::has_room_for_whole(std::size_t size) noexcept {
  return size <= std::min(max_frame_payload, window_.size()) && out().reserve(frame_size(size)) &&
         out().room() >= frame_size(size);
}

void sender::write_whole(const request& send, std::uint8_t flags) noexcept {
  const std::size_t size = send.number;
  std::byte* to =
      start_frame(out().cursor(), {static_cast<std::uint32_t>(size), frame_type::message, flags});
  for (const byte_view part : send.parts) copy_bytes(std::exchange(to, to + part.size()), part);
  queued_bytes_ -= size;
  window_.spend(message_charge(size));
  count_message(size);
  out().commit(frame_size(size));
}

void sender::let_small_ones_pass() noexcept {
  // While the front waits for the peer to count it, no other message may be counted.
  if (passers_ == 0 || front_.reached == stage::written || !control_.empty()) return;
  std::size_t left = passers_;
  for (request* next = queue_.first(); next != nullptr && left > 0 && window_.open();) {
    request& entry = *std::exchange(next, queue_.after(*next));
    if (!may_pass(entry)) continue;
    --left;
    if (&entry == queue_.first()) continue;
    if (!has_room_for_whole(entry.number)) {
      if (out().room() < link::assured_room) return;
      continue;
    }
    write_whole(entry, message_passes);
    --passers_;
    entry.complete(loop_);
  }
}

}  // namespace rdmio::detail
