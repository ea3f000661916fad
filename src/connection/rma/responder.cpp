#include "connection/rma/responder.hpp"

#include <atomic>

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"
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
  } else {
    stage(due, *source);
  }
  return add(std::move(due));
}

result<void> responder::read_list(frame_header header, byte_view payload) {
  range_list list;
  if (!list.decode(payload) || !payload.empty()) return failure(malformed_request());
  answer due{header.type, header.flags, {list.id, 0, list.total}, follows_refusal(header)};
  due.ranges.assign(list.ranges.data(), list.ranges.data() + list.count);
  due.listed.ranges = due.ranges;
  due.end = list.end;
  const auto source = source_of(due);
  if (!source) return failure(source.error());
  stage(due, *source);
  return add(std::move(due));
}

bool responder::follows_refusal(frame_header header) const noexcept {
  return (header.flags & served_request::follows_write) != 0 && refused_last_write_;
}

/// Its `data` is null if the request is to be refused.
result<exposed_bytes> responder::target_of(const answer& due, std::size_t size,
                                           rights wanted) const noexcept {
  const exposed_windows& ours = parts_.ours;
  const exposed_bytes target = ours.reach(due.asked.id, due.asked.offset, size, wanted);
  if (target.data == nullptr && !ours.may_have_cut(due.asked.id)) return failure(trespass());
  return due.refused ? exposed_bytes() : target;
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
  // Its last frame may have no bytes.
  for (const landing_write& each : landing_) {
    if (each.window == due.asked.id) due.last_copy = each.last_copy;
  }
  return add(std::move(due));
}

result<void> responder::begin_stream(std::size_t size) noexcept {
  if (!streamed_ || size == 0) return failure(malformed_request());
  const auto target = target_of(*streamed_, size, rights::write);
  if (!target) return failure(target.error());
  // Even if a window gets that id before the bytes come.
  streamed_->refused = target->data == nullptr;
  if (target->device == nullptr) return {};
  if (size > link::max_direct_size) return failure(malformed_request());
  stream_filled_ = 0;
  return assign(stream_block_, context_.started_staging().copier.take_staging(size));
}

/// Looked up anew each time, since the window may have been cut meanwhile.
std::span<std::byte> responder::sink(std::size_t left) const noexcept {
  if (stream_block_) return {stream_block_->data + stream_filled_, left};
  const served_request& asked = streamed_->asked;
  std::byte* const target = parts_.ours.reach(asked.id, asked.offset, left, rights::write).data;
  return {target, target == nullptr || streamed_->refused ? 0 : left};
}

void responder::on_filled(std::size_t size, bool last) noexcept {
  if (stream_block_) {
    stream_filled_ += size;
  } else {
    streamed_->refused = sink(size).empty();
    streamed_->asked.offset += size;
  }
  if (!last) return;
  const auto ended = or_out_of_memory([this] {
    answer due = *std::exchange(streamed_, {});
    result<void> step;
    if (const block_ptr whole = std::move(stream_block_)) {
      const transfer all{0, 0, stream_filled_};
      step = place(due, parts_.ours.reach(due.asked.id, due.asked.offset, all.size, rights::write),
                   {&all, 1}, {{whole->data, all.size}, whole.get()});
    }
    return step ? end_write(std::move(due)) : step;
  });
  if (!ended) context_.fail(ended.error());
}

result<void> responder::write_range(answer& due, byte_view payload) {
  due.asked = served_request::decode(payload.first(served_request::write_header_size));
  const auto arrived = bytes_of(due, payload.subspan(served_request::write_header_size));
  if (!arrived) return failure(arrived.error());
  const transfer all{0, 0, arrived->bytes.size()};
  const auto target = target_of(due, all.size, rights::write);
  if (!target) return failure(target.error());
  if (target->data == nullptr || target->device != nullptr || arrived->slot)
    return place(due, *target, {&all, 1}, *arrived);
  copy_bytes(target->data, arrived->bytes);
  return {};
}

result<void> responder::write_list(answer& due, byte_view payload) {
  range_list list;
  if (!list.decode(payload)) return failure(malformed_request());
  const auto arrived = bytes_of(due, payload);
  if (!arrived || arrived->bytes.size() != list.total) return failure(malformed_request());
  due.asked.id = list.id;
  const auto target = target_of(due, list.end, rights::write);
  if (!target) return failure(target.error());
  return place(due, *target, std::span(list.ranges).first(list.count), *arrived);
}

result<void> responder::place(answer& write, const exposed_bytes& target,
                              std::span<const transfer> ranges, const arrived_bytes& bytes) {
  write.refused = target.data == nullptr;
  if (target.device != nullptr || bytes.slot) return place_on_gpu(write, target, ranges, bytes);
  if (!write.refused) remote_cursor{ranges}.scatter(target.data, bytes.bytes);
  return {};
}

result<void> responder::apply_atomic(answer& due) const {
  served_request& asked = due.asked;
  if (asked.offset % sizeof asked.operand != 0) return failure(trespass());
  const auto target = target_of(due, sizeof asked.operand, rights::atomic);
  if (!target) return failure(target.error());
  due.refused = target->data == nullptr;
  if (due.refused) return {};
  // Other loops may serve the same word.
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(target->data));
  if (due.type == frame_type::fetch_add) {
    asked.operand = word.fetch_add(asked.operand);
  } else {
    word.compare_exchange_strong(asked.operand, asked.desired);
  }
  return {};
}

/// Its `data` is null if the request is to be refused.
result<exposed_bytes> responder::source_of(const answer& read) const noexcept {
  const served_request& asked = read.asked;
  const std::uint64_t size = read.ranges.empty() ? asked.operand : read.end;
  if ((read.flags & served_request::of_offer) == 0) return target_of(read, size, rights::read);
  const exposed_bytes source = parts_.output.rendezvous().reach(asked.id, asked.offset, size);
  if (source.data == nullptr) return failure(trespass());
  return source;
}

result<void> responder::add(answer due) {
  std::deque<answer>& lane = due_[served_request::lane_of(due.flags)];
  if (lane.size() == most_unanswered)
    return failure(protocol_violation("sent more one-sided requests than it may"));
  lane.push_back(std::move(due));
  return lane.size() == 1 ? pump() : result<void>();
}

/// Writes one frame. A lane whose answer waits for a GPU is idle too.
result<responder::progress> responder::answer_next(std::deque<answer>& lane) noexcept {
  if (lane.empty()) return progress::idle;
  link& out = context_.carrier();
  answer& next = lane.front();
  if (next.last_copy != 0 && !context_.started_staging().sink.has_landed(next.last_copy))
    return progress::idle;
  const bool read = next.type == frame_type::read;
  // Looked up anew for each frame, since the window may have been cut meanwhile.
  const auto source = read ? source_of(next) : exposed_bytes();
  if (!source) return failure(source.error());
  next.refused |= read && source->data == nullptr;
  const byte_view staged = next.staged ? next.staged->ready() : byte_view();
  if (next.staged && staged.empty()) return progress::idle;
  const auto slot = next.staged ? next.staged->slot() : std::nullopt;
  std::size_t size = next.refused || next.type == frame_type::write ? 0
                     : next.staged                                  ? staged.size()
                     : read                                         ? next.asked.operand
                                                                    : sizeof next.asked.operand;
  if (!reserve_piece(out, slot ? slot_reference::wire_size : size)) return progress::no_room;
  if (!slot) size = std::min({size, payload_room(out), max_frame_payload});
  const auto length = static_cast<std::uint32_t>(slot ? slot_reference::wire_size : size);
  const auto flags = static_cast<std::uint8_t>(
      served_request::lanes[served_request::lane_of(next.flags)] |
      (next.refused ? served_request::refused : 0) | (slot ? served_request::in_slot : 0));
  std::byte* const payload = start_frame(out.cursor(), {length, frame_type::answer, flags});
  if (next.staged) {
    slot ? slot->encode(payload) : copy_bytes(payload, staged.first(size));
    next.staged->consume(size);
    // A cancelled send leaves a copy on the host, which then serves the rest.
    next.listed.skip(size);
  } else if (read && !next.ranges.empty()) {
    if (size > 0) next.listed.gather(source->data, {payload, size});
  } else if (read) {
    copy_bytes(payload, {source->data, size});
  } else if (size > 0) {
    store(payload, next.asked.operand);
  }
  if (read && next.ranges.empty()) next.asked.offset += size;
  if (read) next.asked.operand -= size;
  out.commit(frame_size(length));
  if (!read || next.refused || next.asked.operand == 0) lane.pop_front();
  answered_ += length;
  return progress::written;
}

result<void> responder::pump() noexcept {
  // A frame of each by turns, starting with the one that did not get the last room.
  for (std::size_t idle = 0; idle < due_.size() && answered_ < bytes_per_turn;) {
    const auto made = answer_next(due_[next_lane_]);
    if (!made) return failure(made.error());
    if (*made == progress::no_room) break;
    idle = *made == progress::written ? 0 : idle + 1;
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
