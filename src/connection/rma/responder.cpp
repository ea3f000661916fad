#include "connection/rma/responder.hpp"

#include <atomic>

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {

error malformed_request() noexcept {
  return protocol_violation("sent a malformed one-sided request");
}

result<void> responder::on_request(frame_header header, byte_view payload) {
  if (header.type == frame_type::write) return write(header, payload);
  if (header.type == frame_type::read && (header.flags & served_request::listed) != 0)
    return read_list(header, payload);
  if (payload.size() != served_request::wire_size) return failure(malformed_request());
  answer due{header.type, header.flags, served_request::decode(payload), follows_refusal(header)};
  if (header.type != frame_type::read) {
    if (auto applied = apply_atomic(due); !applied) return applied;
  } else if (due.asked.operand == 0) {
    return failure(malformed_request());
  } else if (const auto source = source_of(due); !source) {
    return failure(source.error());
  }
  return add(std::move(due));
}

result<void> responder::read_list(frame_header header, byte_view payload) {
  range_list list;
  if (!list.decode(payload) || !payload.empty() || (header.flags & served_request::of_offer) != 0)
    return failure(malformed_request());
  answer due{header.type, header.flags, {list.id, 0, list.total}, follows_refusal(header)};
  due.ranges.assign(list.ranges.data(), list.ranges.data() + list.count);
  due.listed.ranges = due.ranges;
  due.end = list.end;
  if (const auto source = source_of(due); !source) return failure(source.error());
  return add(std::move(due));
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
  if (payload.size() < served_request::write_header_size) return failure(malformed_request());
  answer due{frame_type::write, header.flags, {}, follows_refusal(header)};
  if ((header.flags & served_request::streamed) != 0) {
    if (payload.size() != served_request::write_header_size) return failure(malformed_request());
    due.asked = served_request::decode(payload);
    streamed_ = std::move(due);
    return {};
  }
  const auto written = (header.flags & served_request::listed) != 0 ? write_list(due, payload)
                                                                    : write_range(due, payload);
  return written ? end_write(std::move(due)) : written;
}

result<void> responder::end_write(answer due) {
  if (served_request::lane_of(due.flags) == 0) refused_last_write_ = due.refused;
  if ((due.flags & served_request::last_of_write) == 0) return {};
  return add(std::move(due));
}

result<void> responder::begin_stream(std::size_t size) noexcept {
  if (!streamed_ || size == 0) return failure(malformed_request());
  if (const auto target = target_of(*streamed_, size, rights::write); !target)
    return failure(target.error());
  return {};
}

/// Looked up anew each time, since the window may have been cut meanwhile.
std::span<std::byte> responder::sink(std::size_t left) const noexcept {
  const served_request& asked = streamed_->asked;
  std::byte* const target = parts_.ours.reach(asked.id, asked.offset, left, rights::write).data;
  return {target, target == nullptr || streamed_->refused ? 0 : left};
}

void responder::on_filled(std::size_t size, bool last) noexcept {
  streamed_->refused = sink(size).empty();
  streamed_->asked.offset += size;
  if (!last) return;
  const auto ended = or_out_of_memory([this] { return end_write(*std::exchange(streamed_, {})); });
  if (!ended) context_.fail(ended.error());
}

result<void> responder::write_range(answer& due, byte_view payload) const {
  due.asked = served_request::decode(payload.first(served_request::write_header_size));
  const byte_view bytes = payload.subspan(served_request::write_header_size);
  const auto target = target_of(due, bytes.size(), rights::write);
  if (!target) return failure(target.error());
  due.refused = *target == nullptr;
  if (!due.refused) copy_bytes(*target, bytes);
  return {};
}

result<void> responder::write_list(answer& due, byte_view payload) const {
  range_list list;
  if (!list.decode(payload) || payload.size() != list.total) return failure(malformed_request());
  due.asked.id = list.id;
  const auto target = target_of(due, list.end, rights::write);
  if (!target) return failure(target.error());
  due.refused = *target == nullptr;
  if (!due.refused)
    remote_cursor{std::span(list.ranges).first(list.count)}.scatter(*target, payload);
  return {};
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
    return target_of(read, read.ranges.empty() ? asked.operand : read.end, rights::read);
  const std::byte* const source =
      parts_.output.rendezvous().reach(asked.id, asked.offset, asked.operand).data;
  if (source == nullptr) return failure(trespass());
  return source;
}

result<void> responder::add(answer due) {
  std::deque<answer>& lane = due_[served_request::lane_of(due.flags)];
  if (lane.size() == most_unanswered)
    return failure(protocol_violation("sent more one-sided requests than it may"));
  lane.push_back(std::move(due));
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
  if (read && !next.ranges.empty()) {
    if (size > 0) next.listed.gather(*source, {payload, size});
    next.asked.operand -= size;
  } else if (read) {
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
