#include "connection/rma/responder.hpp"

#include <atomic>

#include "base/failure.hpp"
#include "connection/connection_core.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

std::unexpected<error> trespass() noexcept {
  return failure(errc::access_denied, "the peer reached for bytes that are not offered to it");
}

std::unexpected<error> malformed_request() {
  return failure(protocol_violation("sent a malformed one-sided request"));
}

}  // namespace

result<void> responder::on_request(frame_header header, byte_view payload) {
  if (header.type == frame_type::write) return write(header, payload);
  if (payload.size() != served_request::wire_size) return malformed_request();
  answer due{header.type, (header.flags & served_request::of_offer) != 0,
             served_request::decode(payload)};
  if (header.type == frame_type::read) {
    if (due.asked.operand == 0) return malformed_request();
    if (source_of(due) == nullptr) return trespass();
  } else {
    const auto found = apply_atomic(header.type, due.asked);
    if (!found) return failure(found.error());
    due.asked.operand = *found;
  }
  return add(due);
}

result<void> responder::write(frame_header header, byte_view payload) {
  if (payload.size() <= served_request::write_header_size) return malformed_request();
  const auto asked = served_request::decode(payload.first(served_request::write_header_size));
  const byte_view bytes = payload.subspan(served_request::write_header_size);
  std::byte* const target =
      core_.started_transfers().ours.reach(asked.id, asked.offset, bytes.size(), rights::write);
  if (target == nullptr) return trespass();
  copy_bytes(target, bytes);
  if ((header.flags & served_request::last_of_write) == 0) return {};
  return add({frame_type::write, false, {}});
}

result<std::uint64_t> responder::apply_atomic(frame_type type, const served_request& asked) const {
  std::byte* const target = core_.started_transfers().ours.reach(
      asked.id, asked.offset, sizeof asked.operand, rights::atomic);
  if (target == nullptr || asked.offset % sizeof asked.operand != 0) return trespass();
  // Other loops may serve the same word.
  const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(target));
  if (type == frame_type::fetch_add) return word.fetch_add(asked.operand);
  std::uint64_t found = asked.operand;
  word.compare_exchange_strong(found, asked.desired);
  return found;
}

const std::byte* responder::source_of(const answer& read) const noexcept {
  const served_request& asked = read.asked;
  if (read.of_offer)
    return core_.output().rendezvous().reach(asked.id, asked.offset, asked.operand);
  return core_.started_transfers().ours.reach(asked.id, asked.offset, asked.operand, rights::read);
}

result<void> responder::add(const answer& due) {
  if (due_.size() == most_unanswered)
    return failure(protocol_violation("sent more one-sided requests than it may"));
  due_.push_back(due);
  return due_.size() == 1 ? pump() : result<void>();
}

result<void> responder::pump() noexcept {
  link& out = core_.carrier();
  while (!due_.empty() && answered_ < bytes_per_turn) {
    answer& next = due_.front();
    const bool read = next.type == frame_type::read;
    std::size_t size = read ? next.asked.operand : next.type == frame_type::write ? 0 : 8;
    if (!reserve_piece(out, size)) break;
    // Looked up anew for each frame, since the window may have been cut meanwhile.
    const std::byte* const source = read ? source_of(next) : nullptr;
    if (read && source == nullptr) return trespass();
    size = std::min({size, payload_room(out), max_frame_payload});
    std::byte* const payload =
        start_frame(out.cursor(), {static_cast<std::uint32_t>(size), frame_type::answer});
    if (read) {
      std::memcpy(payload, source, size);
      next.asked.offset += size;
      next.asked.operand -= size;
    } else if (size > 0) {
      store(payload, next.asked.operand);
    }
    out.commit(frame_size(size));
    if (!read || next.asked.operand == 0) due_.pop_front();
    answered_ += size;
  }
  if (answered_ >= bytes_per_turn && !next_turn_.linked()) {
    next_turn_.next = continuation::to<&responder::go_on>(this);
    core_.loop()->make_ready(next_turn_);
  }
  return {};
}

void responder::go_on() noexcept {
  answered_ = 0;
  if (const auto pumped = pump(); !pumped) core_.fail(pumped.error());
}

}  // namespace rdmio::detail
