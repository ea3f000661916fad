#include "connection/rma/responder.hpp"

#include <atomic>

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

std::unexpected<error> malformed_request() {
  return failure(protocol_violation("sent a malformed one-sided request"));
}

}  // namespace

result<void> responder::on_request(frame_header header, byte_view payload) {
  if (header.type == frame_type::write) return write(header, payload);
  if (payload.size() != served_request::wire_size) return malformed_request();
  answer due{header.type, header.flags, served_request::decode(payload), follows_refusal(header)};
  if (header.type != frame_type::read) {
    if (auto applied = apply_atomic(due); !applied) return applied;
  } else if (due.asked.operand == 0) {
    return malformed_request();
  } else if (const auto source = source_of(due); !source) {
    return failure(source.error());
  }
  return add(due);
}

bool responder::follows_refusal(frame_header header) const noexcept {
  return (header.flags & served_request::follows_write) != 0 && refused_last_write_;
}

/// Null if the request is to be refused.
result<std::byte*> responder::target_of(const answer& due, std::size_t size,
                                        rights wanted) const noexcept {
  const exposed_windows& ours = parts_.ours;
  std::byte* const target = ours.reach(due.asked.id, due.asked.offset, size, wanted).data;
  if (target == nullptr && !ours.may_have_cut(due.asked.id)) return failure(trespass());
  return due.refused ? nullptr : target;
}

result<void> responder::write(frame_header header, byte_view payload) {
  if (payload.size() < served_request::write_header_size) return malformed_request();
  answer due{frame_type::write, header.flags,
             served_request::decode(payload.first(served_request::write_header_size)),
             follows_refusal(header)};
  const byte_view bytes = payload.subspan(served_request::write_header_size);
  const auto target = target_of(due, bytes.size(), rights::write);
  if (!target) return failure(target.error());
  due.refused = *target == nullptr;
  if (!due.refused) copy_bytes(*target, bytes);
  if (served_request::lane_of(header.flags) == 0) refused_last_write_ = due.refused;
  if ((header.flags & served_request::last_of_write) == 0) return {};
  return add(due);
}

result<void> responder::apply_atomic(answer& due) const {
  served_request& asked = due.asked;
  if (asked.offset % sizeof asked.operand != 0) return failure(trespass());
  const auto target = target_of(due, sizeof asked.operand, rights::atomic);
  if (!target) return failure(target.error());
  due.refused = *target == nullptr;
  if (due.refused) return {};
  // Other loops may serve the same word.
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(*target));
  if (due.type == frame_type::fetch_add) {
    asked.operand = word.fetch_add(asked.operand);
  } else {
    word.compare_exchange_strong(asked.operand, asked.desired);
  }
  return {};
}

/// Null if the request is to be refused.
result<const std::byte*> responder::source_of(const answer& read) const noexcept {
  const served_request& asked = read.asked;
  if ((read.flags & served_request::of_offer) == 0)
    return target_of(read, asked.operand, rights::read);
  const std::byte* const source =
      parts_.output.rendezvous().reach(asked.id, asked.offset, asked.operand).data;
  if (source == nullptr) return failure(trespass());
  return source;
}

result<void> responder::add(const answer& due) {
  std::deque<answer>& lane = due_[served_request::lane_of(due.flags)];
  if (lane.size() == most_unanswered)
    return failure(protocol_violation("sent more one-sided requests than it may"));
  lane.push_back(due);
  return lane.size() == 1 ? pump() : result<void>();
}

/// Writes one frame. False if there is nothing to write, or no room.
result<bool> responder::answer_next(std::deque<answer>& lane) noexcept {
  if (lane.empty()) return false;
  link& out = context_.carrier();
  answer& next = lane.front();
  const bool read = next.type == frame_type::read;
  // Looked up anew for each frame, since the window may have been cut meanwhile.
  const auto source = read ? source_of(next) : nullptr;
  if (!source) return failure(source.error());
  next.refused |= read && *source == nullptr;
  std::size_t size = next.refused || next.type == frame_type::write ? 0
                     : read                                         ? next.asked.operand
                                                                    : sizeof next.asked.operand;
  if (!reserve_piece(out, size)) return false;
  size = std::min({size, payload_room(out), max_frame_payload});
  const auto flags =
      static_cast<std::uint8_t>(served_request::lanes[served_request::lane_of(next.flags)] |
                                (next.refused ? served_request::refused : 0));
  std::byte* const payload =
      start_frame(out.cursor(), {static_cast<std::uint32_t>(size), frame_type::answer, flags});
  if (read) {
    copy_bytes(payload, {*source, size});
    next.asked.offset += size;
    next.asked.operand -= size;
  } else if (size > 0) {
    store(payload, next.asked.operand);
  }
  out.commit(frame_size(size));
  if (!read || next.refused || next.asked.operand == 0) lane.pop_front();
  answered_ += size;
  return true;
}

result<void> responder::pump() noexcept {
  // A frame of each by turns, starting with the one that did not get the last room.
  for (std::size_t idle = 0; idle < due_.size() && answered_ < bytes_per_turn;) {
    const auto written = answer_next(due_[next_lane_]);
    if (!written) return failure(written.error());
    if (!*written && !due_[next_lane_].empty()) break;
    idle = *written ? 0 : idle + 1;
    next_lane_ = (next_lane_ + 1) % due_.size();
  }
  if (answered_ >= bytes_per_turn && !next_turn_.linked()) {
    next_turn_.next = continuation::to<&responder::go_on>(this);
    context_.loop()->make_ready(next_turn_);
  }
  return {};
}

void responder::go_on() noexcept {
  answered_ = 0;
  if (const auto pumped = pump(); !pumped) context_.fail(pumped.error());
}

}  // namespace rdmio::detail
