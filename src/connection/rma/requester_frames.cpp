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

/// The next few ranges of a batch.
struct short_ranges {
  /// As many as a list of at most `room` bytes takes, with their bytes if it `encloses` those.
  short_ranges(const transfer_job& job, std::size_t room, bool encloses) noexcept {
    std::size_t count = 0;
    for (const transfer& each : job.ranges) {
      if (job.offset > 0 || count == range_list::most || each.size > range_list::longest ||
          range_list::wire_size(count + 1) + (encloses ? bytes + each.size : 0) > room)
        break;
      bytes += each.size;
      ++count;
    }
    ranges = job.ranges.first(count);
  }

  explicit operator bool() const noexcept { return ranges.size() > 1; }

  std::span<const transfer> ranges;
  std::size_t bytes = 0;
};

/// Writes a frame with the job's next bytes, and returns the size of its payload.
std::size_t fill_write(transfer_job& job, link& out, std::uint8_t flags) noexcept {
  const std::size_t room = std::min(payload_room(out), max_frame_payload);
  const auto start = [&](std::size_t size) {
    if (job.exhausted()) flags |= served_request::last_of_write;
    return start_frame(out.cursor(), {static_cast<std::uint32_t>(size), frame_type::write, flags});
  };
  if (const short_ranges next(job, room, true); next) {
    const std::size_t table = range_list::wire_size(next.ranges.size());
    local_cursor source{std::exchange(job.ranges, job.ranges.subspan(next.ranges.size()))};
    flags |= served_request::listed;
    std::byte* const payload = start(table + next.bytes);
    range_list::encode(payload, job.id, job.base, next.ranges);
    source.gather(job.local.data, {payload + table, next.bytes});
    out.commit(frame_size(table + next.bytes));
    return table + next.bytes;
  }
  constexpr std::size_t header = served_request::write_header_size;
  const transfer piece = job.next_piece(room - header);
  std::byte* const payload = start(header + piece.size);
  served_request{job.id, job.base + piece.remote_offset}.encode(payload, header);
  copy_bytes(payload + header, {job.local.data + piece.local_offset, piece.size});
  out.commit(frame_size(header + piece.size));
  return header + piece.size;
}

/// The same for a long range, straight from its memory. Nothing if there is no room.
std::optional<std::size_t> stream_write(transfer_job& job, link& out, std::uint8_t flags) noexcept {
  constexpr std::size_t header = served_request::write_header_size;
  const transfer& range = job.ranges.front();
  const std::size_t size = std::min(range.size - job.offset, link::max_direct_size);
  const bool last = job.offset + size == range.size &&
                    std::ranges::none_of(job.ranges.subspan(1), &transfer::size);
  flags |= served_request::streamed | (last ? served_request::last_of_write : 0);
  // Without its fragment this means nothing.
  served_request{job.id, job.base + range.remote_offset + job.offset}.encode(
      start_frame(out.cursor(), {header, frame_type::write, flags}), header);
  out.append(frame_size(header));
  const byte_view bytes(job.local.data + range.local_offset + job.offset, size);
  if (!out.send_directly(bytes, fragment_of_write)) return std::nullopt;
  return job.next_piece(size).size;
}

}  // namespace

std::uint8_t requester::flags_of(const transfer_job& job, std::uint8_t own) noexcept {
  return static_cast<std::uint8_t>(own | served_request::lanes[lane_number(job)] |
                                   (job.flagged ? served_request::follows_write : 0));
}

/// False if the connection is about to fail.
bool requester::expect(transfer_job& job, std::size_t local_offset, std::size_t size,
                       std::span<const transfer> listed) noexcept {
  if (had_memory(
          [&] { lane_of(job).expected.push_back({&job, local_offset, size, size, {listed}}); })) {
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
    // The ranges of a batch are mostly of one size.
    const std::size_t left = job.exhausted() ? 0
                                             : (job.ranges.front().size - job.offset + header) *
                                                   std::min(job.ranges.size(), range_list::most);
    if (job.framed && written_in_turn_ >= writes_per_turn) {
      pump_soon();
      return false;
    }
    const bool streams = left > 0 && job.ranges.front().size - job.offset >= out.direct_threshold();
    if (lane_of(job).expected.size() == most_unanswered ||
        !reserve_piece(out, streams ? header : header + left))
      return false;
    const auto size =
        streams ? stream_write(job, out, flags_of(job, 0)) : fill_write(job, out, flags_of(job, 0));
    if (!size) return false;
    last = job.exhausted();
    written_in_turn_ += *size;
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
        lane_of(job).expected_bytes >= most_bytes_asked)
      return false;
    if (const short_ranges next(job, SIZE_MAX, false); next) {
      if (!frame_listed_read(job, next.ranges, next.bytes)) return false;
      continue;
    }
    if (!out.reserve(frame_size(size))) return false;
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

bool requester::frame_listed_read(transfer_job& job, std::span<const transfer> ranges,
                                  std::size_t bytes) noexcept {
  link& out = context_.carrier();
  const auto size = static_cast<std::uint32_t>(range_list::wire_size(ranges.size()));
  if (!out.reserve(frame_size(size))) return false;
  range_list::encode(
      start_frame(out.cursor(), {size, frame_type::read, flags_of(job, served_request::listed)}),
      job.id, job.base, ranges);
  out.commit(frame_size(size));
  job.ranges = job.ranges.subspan(ranges.size());
  job.started = job.framed = true;
  return expect(job, 0, bytes, ranges);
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
      next.listed.ranges.empty() ? copy_bytes(job.local.data + next.local_offset, bytes)
                                 : next.listed.scatter(job.local.data, bytes);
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
