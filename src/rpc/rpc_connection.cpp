#include "rpc/rpc_connection.hpp"

#include <bit>

#include "base/failure.hpp"
#include "rpc/rpc_client.hpp"
#include "rpc/small_frames.hpp"

namespace rdmio::detail {
namespace {

/// Later calls wait for a draining server's refusals, but that server may have stopped.
constexpr duration wait_for_refusals = std::chrono::seconds(1);

task<result<>> send_call(rpc_call& call, connection& to, rpc_call_head head) {
  std::array<std::byte, rpc_call_head::largest> room;
  head.encode(call.id, room.data());
  std::optional<task<result<>>> sending;
  if (!had_memory([&] { sending.emplace(call.send(call, to, {room.data(), head.size()})); }))
    co_return failure(without_effect(out_of_memory()));
  task<result<>>& made = *sending;
  co_return co_await made;
}

}  // namespace

rpc_connection::rpc_connection(rpc_client& client, connection& peer,
                               const rpc_limits& limits) noexcept
    : client_(client),
      scheduler_(*client.home()),
      peer_(&peer),
      limits_(limits),
      largest_message_(peer.max_message_size()),
      number_(client.connection_number()) {
  if (read_next()) scheduler_.make_ready(*reading_);
}

void rpc_connection::take_connection() noexcept {
  if (peer_ != &taken_) taken_ = std::move(*std::exchange(peer_, &taken_));
}

// Sending

bool rpc_connection::transmit(rpc_call& call, duration time_left) noexcept {
  rpc_call_head head{call.method.text(), {}};
  if (time_left != duration::max()) head.time_left = time_left;
  const std::size_t size = head.size() + call.size;
  if (size > largest_message_) [[unlikely]] {
    call.settle(as_not_run(too_large_for("call", size, largest_message_)));
    return true;
  }
  if (!limits_.admit(bytes_in_flight_, size)) return false;
  if (free_ids_.empty()) [[unlikely]] {
    if (slots_.size() == limits_.calls) return false;
    if (!add_slot()) {
      call.settle(as_not_run(out_of_memory()));
      return true;
    }
  }
  call.id = free_ids_.back();
  const auto fill = [&](std::byte* to) {
    head.encode(call.id, to);
    to += head.size();
    for (const byte_view part : call.parts) copy_bytes(std::exchange(to, to + part.size()), part);
  };
  // First, so that the rest is done while the server works.
  const bool sent = send_small_frame(*peer_, size, call.is_independent, fill);
  call.unlink();
  calls_.push_back(call);
  call.sent_on = this;
  free_ids_.pop_back();
  slots_[call.id] = {&call, size, slot_state::called};
  bytes_in_flight_ += size;
  if (!sent) [[unlikely]]
    send_in_parts(call, head);
  return true;
}

bool rpc_connection::add_slot() noexcept {
  return had_memory([this] {
    free_ids_.reserve(std::bit_ceil(slots_.size() + 1));
    slots_.emplace_back();
    free_ids_.push_back(static_cast<std::uint32_t>(slots_.size() - 1));
  });
}

[[gnu::always_inline]] inline void rpc_connection::free_slot(std::uint32_t id) noexcept {
  bytes_in_flight_ -= std::exchange(slots_[id], {}).size;
  free_ids_.push_back(id);
}

void rpc_connection::send_in_parts(rpc_call& call, const rpc_call_head& head) noexcept {
  // It may announce that write.
  if (!call.is_independent && scheduler_.has_waiting_write(call.tie.request))
    call.pinned_to = number_;
  if (!had_memory([&] { call.sending.emplace(send_call(call, *peer_, head)); })) {
    free_slot(call.id);
    return call.settle(as_not_run(out_of_memory()));
  }
  auto& sending = *call.sending;
  sending.next = continuation::to<&rpc_call::sent>(&call);
  if (sending.start({.loop = &scheduler_, .from = {&call, call.tie.request}}))
    scheduler_.make_ready(sending);
}

void rpc_connection::on_send_failed(rpc_call& call, const error& cause) noexcept {
  // If the connection has ended, the reader finds out what has become of the call.
  if (peer_->is_open()) withdraw(call, cause);
}

void rpc_connection::withdraw(rpc_call& call, const error& cause) noexcept {
  const std::uint32_t id = call.id;
  call.settle(id == rpc_call::not_sent || call.undelivered ? as_not_run(cause) : cause);
  if (id == rpc_call::not_sent) return;
  // The server answers this whether or not the call has reached it, which we cannot always know.
  slots_[id].call = nullptr;
  slots_[id].state = slot_state::cancelled;
  const errc why = cause == errc::timed_out ? errc::timed_out : errc::cancelled;
  send_notice({id, rpc_type::cancel, static_cast<std::uint8_t>(why)});
}

void rpc_connection::send_notice(const rpc_header& header) noexcept {
  // No cancelled write may take it along, since we wait for its answer.
  const lineage_scope alone(scheduler_, {.request = scheduler_.new_request()});
  // If the connection has ended, the reader learns that.
  if (peer_->try_send(header.encode()) || !peer_->is_open()) return;
  if (!had_memory([&] { peer_->send(header.encode()).then([](const result<>&) {}); }))
    peer_->abort();
}

// Receiving

bool rpc_connection::read_next() noexcept {
  receive_operation& reading = reading_.emplace(peer_->receive());
  reading.next = continuation::to<&rpc_connection::on_received>(this);
  return reading.start({});
}

void rpc_connection::resume_reading() noexcept {
  if (read_next()) on_received();
}

void rpc_connection::read_next_turn() noexcept {
  reading_->next = continuation::to<&rpc_connection::resume_reading>(this);
  scheduler_.make_ready(*reading_);
}

/// Each is about to tell whether its call can have arrived, and so whether that may move.
bool rpc_connection::awaits_failing_sends() const noexcept {
  return !peer_->is_open() && std::ranges::any_of(slots_, [](const slot& used) {
    return used.call != nullptr && used.call->sending;
  });
}

void rpc_connection::on_received() {
  do {
    reading_->leave_for_good();
    if (!reading_->outcome && awaits_failing_sends()) [[unlikely]]
      return read_next_turn();
    rpc_call* const finished = take_frame(reading_->outcome);
    if (finished != nullptr && bytes_in_flight_ == 0 && stage_ == stage::open &&
        !client_.has_waiting()) [[likely]] {
      // No other answer is due, so all else can wait. The ready queue has called us, and going on
      // saves a turn. It may destroy this.
      read_next_turn();
      return finished->next();
    }
    if (finished != nullptr) scheduler_.make_ready(*finished);
    if (stage_ != stage::open && bytes_in_flight_ == 0) return close();
  } while (read_next());
  client_.transmit_waiting();
}

[[gnu::always_inline]] inline rpc_call* rpc_connection::take_frame(
    result<message>& frame) noexcept {
  if (!frame) [[unlikely]] {
    lose(as_loss(frame.error()));
    return nullptr;
  }
  const auto header = rpc_header::decode(frame->bytes());
  rpc_call* const call = header.id < slots_.size() ? slots_[header.id].call : nullptr;
  const bool failed =
      header.type == rpc_type::failure ||
      (header.type == rpc_type::not_run && header.code != std::to_underlying(errc::refused));
  if (call == nullptr || (header.type != rpc_type::reply && !failed)) [[unlikely]] {
    take_other_frame(header);
    return nullptr;
  }
  free_slot(header.id);
  client_.on_answer();
  if (failed) [[unlikely]] {
    call->refuse(decode_rpc_failure(header, frame->bytes(), call->method.text()));
  } else {
    call->outcome->frame_ = std::move(*frame);
    call->outcome->offset_ = rpc_header_size;
  }
  call->client = nullptr;
  call->alarm.stop();
  call->unlink();
  if (!call->sending) [[likely]]
    return call;
  // A server that answers a call before it has all of it must not keep the caller waiting.
  call->sending->cancel(errc::cancelled);
  return nullptr;
}

void rpc_connection::take_other_frame(const rpc_header& header) noexcept {
  const slot found = header.id < slots_.size() ? slots_[header.id] : slot{};
  switch (header.type) {
    case rpc_type::reply:
    case rpc_type::failure:
    case rpc_type::not_run:
      if (found.state == slot_state::cancelled) return;
      if (found.state == slot_state::free) break;
      // It is a refusal, which may have passed the notice of the drain.
      leave();
      mark_unstarted(*found.call);
      if (stage_ == stage::finishing) hand_back();
      return;
    case rpc_type::released:
      if (found.state != slot_state::cancelled) break;
      return free_slot(header.id);
    case rpc_type::going_away: return leave();
    case rpc_type::all_refused:
      if (stage_ == stage::open) break;
      return hand_back();
    case rpc_type::drained:
      leave();
      for (const slot& used : slots_) {
        if (used.call != nullptr) mark_unstarted(*used.call);
      }
      bytes_in_flight_ = 0;
      return;
    default: break;
  }
  lose(rpc_violation("sent a message that answers no call"));
}

// Leaving

void rpc_connection::leave() noexcept {
  if (stage_ != stage::open) return;
  stage_ = stage::told_to_leave;
  if (bytes_in_flight_ > 0) send_notice({0, rpc_type::last_call});
  refusals_due_.start(scheduler_, wait_for_refusals,
                      continuation::to<&rpc_connection::stop_waiting_for_refusals>(this));
  client_.retire(server_is_draining());
}

/// For a call that has not run here and never will.
void rpc_connection::mark_unstarted(rpc_call& call) noexcept {
  free_slot(std::exchange(call.id, rpc_call::not_sent));
  call.undelivered = false;
  if (call.sending) call.sending->cancel(errc::cancelled);
}

void rpc_connection::hand_back() noexcept {
  stage_ = stage::finishing;
  refusals_due_.stop();
  call_list unstarted;
  for (rpc_call* next = calls_.first(); next != nullptr;) {
    rpc_call& call = *std::exchange(next, calls_.after(*next));
    if (call.id != rpc_call::not_sent) continue;
    call.sent_on = nullptr;
    unstarted.steal(call);
  }
  client_.requeue(unstarted);
}

void rpc_connection::stop_waiting_for_refusals() noexcept {
  hand_back();
  // One that came back now would start after later calls.
  for (rpc_call* each = calls_.first(); each != nullptr; each = calls_.after(*each))
    each->pinned_to = number_;
}

void rpc_connection::lose(const error& cause) noexcept {
  peer_->abort();
  if (std::exchange(stage_, stage::told_to_leave) == stage::open) client_.retire(cause);
  const error unknown = in_context("the call may or may not have run", cause);
  for (const slot& used : slots_) {
    if (used.call != nullptr)
      used.call->undelivered ? mark_unstarted(*used.call) : used.call->settle(unknown);
  }
  bytes_in_flight_ = 0;
}

void rpc_connection::close() noexcept {
  reading_.reset();
  hand_back();
  control_operation& closing = closing_.emplace(peer_->close());
  closing.next = continuation::to<&rpc_connection::closed>(this);
  if (closing.start({})) closed();
}

void rpc_connection::closed() noexcept { const std::unique_ptr<rpc_connection> self(this); }

void rpc_connection::fail(const error& cause) noexcept {
  reading_.reset();
  while (!calls_.empty()) {
    rpc_call& call = calls_.front();
    call.settle(call.id == rpc_call::not_sent || call.undelivered ? as_not_run(cause) : cause);
  }
}

}  // namespace rdmio::detail
