// The part of `requester` for jobs that the peer's loop serves.

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/rma/requester.hpp"

namespace rdmio::detail {
namespace {

/// So that input is read, and small operations pass, while a large write leaves.
constexpr std::size_t writes_per_turn = std::size_t{1} << 20;
/// What has been asked for comes even if its read is cancelled, and others' answers wait behind it.
constexpr std::size_t most_bytes_asked = std::size_t{8} << 20;
constexpr std::size_t largest_request = most_bytes_asked / 4;

}  // namespace

std::uint8_t requester::flags_of(const transfer_job& job, std::uint8_t own) noexcept {
  return static_cast<std::uint8_t>(own | served_request::lanes[lane_number(job)] |
                                   (job.flagged ? served_request::follows_write : 0));
}

/// False if the connection is about to fail.
bool requester::expect(transfer_job& job, std::size_t local_offset, std::size_t size) noexcept {
  if (had_memory([&] { lane_of(job).expected.push_back({&job, local_offset, size, size}); })) {
    ++job.in_flight;
    lane_of(job).expected_bytes += size;
    return true;
  }
  out_of_memory_ = true;
  pump_soon();
  return false;
}

/// One that has been truncated ends with a frame that has no bytes.
bool requester::frame_write(transfer_job& job) noexcept {
  link& out = context_.carrier();
  constexpr std::size_t header = served_request::write_header_size;
  for (bool last = false; !last;) {
    const std::size_t left = job.exhausted() ? 0 : job.ranges.front().size - job.offset;
    if (job.framed && written_in_turn_ >= writes_per_turn) {
      pump_soon();
      return false;
    }
    if (lane_of(job).expected.size() == most_unanswered || !reserve_piece(out, header + left))
      return false;
    const transfer piece = job.next_piece(std::min(payload_room(out), max_frame_payload) - header);
    last = job.exhausted();
    std::byte* const payload = start_frame(
        out.cursor(), {static_cast<std::uint32_t>(header + piece.size), frame_type::write,
                       flags_of(job, last ? served_request::last_of_write : 0)});
    served_request{job.id, job.base + piece.remote_offset}.encode(payload, header);
    copy_bytes(payload + header, {job.local.data + piece.local_offset, piece.size});
    out.commit(frame_size(header + piece.size));
    written_in_turn_ += header + piece.size;
    if (std::exchange(job.framed, true)) continue;
    count_write(job, transfer_job::open_write::by_frames);
    if (job.is_ordered_write()) last_write_ = &job;
  }
  job.started = true;
  return expect(job, 0, 0);
}

bool requester::frame_requests(transfer_job& job) noexcept {
  link& out = context_.carrier();
  constexpr std::size_t size = served_request::wire_size;
  const frame_type type = !job.is_atomic()                       ? frame_type::read
                          : job.what == transfer_kind::fetch_add ? frame_type::fetch_add
                                                                 : frame_type::compare_swap;
  while (!job.exhausted()) {
    if (lane_of(job).expected.size() == most_unanswered ||
        lane_of(job).expected_bytes >= most_bytes_asked || !out.reserve(frame_size(size)))
      return false;
    const transfer piece = job.next_piece(largest_request);
    const std::uint8_t flags = flags_of(job, job.of_offer ? served_request::of_offer : 0);
    served_request{job.id, job.base + piece.remote_offset,
                   job.is_atomic() ? job.operand : piece.size, job.desired}
        .encode(start_frame(out.cursor(), {size, type, flags}), size);
    out.commit(frame_size(size));
    job.started = job.framed = true;
    if (!expect(job, piece.local_offset, piece.size)) return false;
  }
  return true;
}

bool requester::on_answer(std::uint8_t flags, byte_view bytes) noexcept {
  if (out_of_memory_) return true;
  lane& own = lanes_[served_request::lane_of(flags)];
  auto& expected = own.expected;
  if (expected.empty()) return false;
  expected_answer& next = expected.front();
  transfer_job& job = *next.job;
  if ((flags & served_request::refused) != 0) {
    if (job.of_offer || !bytes.empty()) return false;
    if (job.notice) void_notice(job);
    cut_short(job, {errc::access_denied,
                    job.flagged ? "the peer has cut off this window, or that of a write "
                                  "before it"
                                : "the peer has cut off this window"});
  } else {
    const bool may_be_part = job.what == transfer_kind::read && !bytes.empty();
    if (may_be_part ? bytes.size() > next.left : bytes.size() != next.left) return false;
    if (job.is_atomic()) {
      job.found = load<std::uint64_t>(bytes.data());
    } else if (job.what == transfer_kind::read && !job.failure) {
      copy_bytes(job.local.data + next.local_offset, bytes);
    }
    next.local_offset += bytes.size();
    next.left -= bytes.size();
    if (next.left > 0) return true;
  }
  const bool had_asked_enough = own.expected_bytes > most_bytes_asked / 2;
  own.expected_bytes -= next.size;
  expected.pop_front();
  job.piece_done();
  // In batches, so that the frames are packed.
  const bool may_ask = expected.size() == most_unanswered / 2 ||
                       (had_asked_enough && own.expected_bytes <= most_bytes_asked / 2);
  if (may_ask && context_.is_open()) pump();
  return true;
}

}  // namespace rdmio::detail
