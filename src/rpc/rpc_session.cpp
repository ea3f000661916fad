#include "rpc/rpc_session.hpp"

#include "base/failure.hpp"
#include "loop/loop_core.hpp"

namespace rdmio::detail {

/// Ends only with an error.
task<result<>> rpc_session::read() {
  for (;;) {
    auto frame = co_await peer().receive();
    if (!frame) [[unlikely]]
      co_return failure(frame.error());
    if (const char* const wrong = take_frame(std::move(*frame))) [[unlikely]]
      co_return failure(rpc_violation(wrong));
    // An honest client has no more ids than this, and takes its answers. Another is held up here.
    while (unsent_answers_ > server_->limits.calls || held_up()) [[unlikely]] {
      const auto going = co_await call_end(*this);
      if (!going) co_return going;
    }
  }
}

inline const char* rpc_session::take_frame(message&& frame) {
  const auto header = rpc_header::decode(frame.bytes());
  if (header.id >= by_id_.size()) [[unlikely]] {
    if (header.id >= server_->limits.calls) return "used an id past its limit";
    by_id_.resize(std::size_t{header.id} + 1);
  }
  if (header.type != rpc_type::call && header.type != rpc_type::timed_call) [[unlikely]]
    return take_other_frame(header);
  rpc_call_head head;
  const std::size_t size = frame.size();
  if (!head.decode(header, frame.bytes())) return "sent a malformed call";
  if (by_id_[header.id] != nullptr) return "used the id of a call that has no answer yet";
  if (!server_->limits.admit(bytes_in_flight_, size)) return "sent more bytes than its limit";
  add_call(header.id, size, {std::move(frame), head.size()}).begin(head);
  return nullptr;
}

const char* rpc_session::take_other_frame(const rpc_header& header) {
  if (header.type == rpc_type::cancel) return take_cancel(header);
  if (header.type != rpc_type::last_call || !leaving_ || std::exchange(has_last_call_, true))
    return "sent a malformed message";
  notify(rpc_type::all_refused);
  return nullptr;
}

const char* rpc_session::take_cancel(const rpc_header& header) {
  // If the call has been answered or never came, an empty one stands in for it.
  served_call* const found = by_id_[header.id];
  if (found == nullptr) {
    for (served_call* each = calls_.first(); each != nullptr; each = calls_.after(*each))
      each->release_if_answering(header.id);
  }
  served_call& call = found != nullptr ? *found : add_call(header.id, 0, {});
  if (call.released()) return "cancelled a call twice";
  call.release(header.code == static_cast<int>(errc::timed_out) ? errc::timed_out
                                                                : errc::cancelled);
  return nullptr;
}

inline served_call& rpc_session::add_call(std::uint32_t id, std::size_t size, rpc::payload&& body) {
  auto& call = *std::make_unique<served_call>(*this, id, size, std::move(body)).release();
  calls_.push_back(call);
  by_id_[id] = &call;
  bytes_in_flight_ += size;
  server_->bytes_held += size;
  return call;
}

void rpc_session::free_id(std::uint32_t id, std::size_t size) noexcept {
  by_id_[id] = nullptr;
  bytes_in_flight_ -= size;
  server_->bytes_held -= size;
}

void rpc_session::answer_queued(std::size_t size) noexcept {
  ++unsent_answers_;
  unsent_bytes_ += size;
  server_->bytes_held += size;
}

void rpc_session::answer_left(std::size_t size) noexcept {
  --unsent_answers_;
  unsent_bytes_ -= size;
  server_->bytes_held -= size;
  if (wants_place()) server_->join_line(*this);
}

void rpc_session::call_ended() noexcept {
  while (!watchers_.empty()) [[unlikely]]
    watchers_.front().complete(scheduler_);
}

}  // namespace rdmio::detail
