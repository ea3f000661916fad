// The part of `requester` for jobs that the peer's loop serves.

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"
#include "connection/rma/requester.hpp"

namespace rdmio::detail {
namespace {

/// So that input is read, and small operations pass, while a large write leaves.
constexpr std::size_t writes_per_turn = std::size_t{1} << 20;
/// What has been asked for comes even if its read is cancelled, and others' answers wait behind it.
constexpr std::size_t most_bytes_asked = std::size_t{8} << 20;
constexpr std::size_t largest_request = most_bytes_asked / 4;

/// So that the peer can answer some of a write to a GPU while the rest is on its way.
constexpr std::size_t answer_interval = most_staged_writes / 8;

/// The next few ranges of a batch.
struct short_ranges {
  /// As many as a list of at most `room` bytes takes, with their bytes if it `encloses` those.
  /// They have at most `most` bytes.
  short_ranges(const transfer_job& job, std::size_t room, bool encloses,
               std::size_t most = SIZE_MAX) noexcept {
    std::size_t count = 0;
    for (const transfer& each : job.ranges) {
      if (job.offset > 0 || count == range_list::most || each.size > range_list::longest ||
          range_list::wire_size(count + 1) + (encloses ? bytes + each.size : 0) > room ||
          bytes + each.size > most)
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

/// Counts so much of the job as written, and returns the flag for that frame.
std::uint8_t ask_if_due(transfer_job& job, std::size_t bytes, std::size_t ranges,
                        bool last) noexcept {
  if (job.writes_to_gpu()) job.unasked += bytes + ranges * staged_range_charge;
  return last || job.unasked >= answer_interval ? served_request::last_of_write : 0;
}

// Each of the next three writes one frame with the job's next bytes, and returns their number.
// For a job on a GPU, those are at the start of `staged`.

std::size_t fill_write(transfer_job& job, link& out, std::uint8_t flags,
                       byte_view staged) noexcept {
  const std::size_t room = std::min(payload_room(out), max_frame_payload);
  const std::size_t most = staged.empty() ? SIZE_MAX : staged.size();
  const auto start = [&](std::size_t header, std::size_t bytes, std::size_t ranges) {
    flags |= ask_if_due(job, bytes, ranges, job.exhausted());
    return start_frame(out.cursor(),
                       {static_cast<std::uint32_t>(header + bytes), frame_type::write, flags});
  };
  if (const short_ranges next(job, room, true, most); next) {
    const std::size_t table = range_list::wire_size(next.ranges.size());
    local_cursor source{std::exchange(job.ranges, job.ranges.subspan(next.ranges.size()))};
    flags |= served_request::listed;
    std::byte* const payload = start(table, next.bytes, next.ranges.size());
    range_list::encode(payload, job.id, job.base, next.ranges);
    staged.empty() ? source.gather(job.local.data, {payload + table, next.bytes})
                   : copy_bytes(payload + table, staged.first(next.bytes));
    out.commit(frame_size(table + next.bytes));
    return next.bytes;
  }
  constexpr std::size_t header = served_request::write_header_size;
  const transfer piece = job.next_piece(std::min(room - header, most));
  std::byte* const payload = start(header, piece.size, 1);
  served_request{job.id, job.base + piece.remote_offset}.encode(payload, header);
  copy_bytes(payload + header,
             {staged.empty() ? job.local.data + piece.local_offset : staged.data(), piece.size});
  out.commit(frame_size(header + piece.size));
  return piece.size;
}

/// For a long range, straight from its memory. Nothing if there is no room.
std::optional<std::size_t> stream_write(transfer_job& job, link& out, std::uint8_t flags,
                                        byte_view staged) noexcept {
  constexpr std::size_t header = served_request::write_header_size;
  const transfer& range = job.ranges.front();
  const std::size_t size =
      std::min(range.size - job.offset, staged.empty() ? link::max_direct_size : staged.size());
  const bool last = job.offset + size == range.size &&
                    std::ranges::none_of(job.ranges.subspan(1), &transfer::size);
  const std::size_t unasked = job.unasked;
  flags |= served_request::streamed | ask_if_due(job, size, 1, last);
  // Without its fragment this means nothing.
  served_request{job.id, job.base + range.remote_offset + job.offset}.encode(
      start_frame(out.cursor(), {header, frame_type::write, flags}), header);
  out.append(frame_size(header));
  const byte_view bytes(
      staged.empty() ? job.local.data + range.local_offset + job.offset : staged.data(), size);
  if (out.send_directly(bytes, fragment_of_write)) return job.next_piece(size).size;
  job.unasked = unasked;
  return std::nullopt;
}

/// For a whole chunk that lies in a slot.
std::optional<std::size_t> refer_write(transfer_job& job, link& out, std::uint8_t flags,
                                       slot_reference chunk) noexcept {
  constexpr std::size_t longest =
      range_list::wire_size(range_list::most) + slot_reference::wire_size;
  if (!out.reserve(frame_size(longest))) return std::nullopt;
  std::array<transfer, range_list::most> ranges;
  std::size_t count = 0;
  for (std::size_t left = chunk.size; left > 0; left -= ranges[count++].size)
    ranges[count] = job.next_piece(left);
  const std::size_t table =
      count > 1 ? range_list::wire_size(count) : served_request::write_header_size;
  const auto size = static_cast<std::uint32_t>(table + slot_reference::wire_size);
  flags |= served_request::in_slot | (count > 1 ? served_request::listed : 0) |
           ask_if_due(job, chunk.size, count, job.exhausted());
  std::byte* const payload = start_frame(out.cursor(), {size, frame_type::write, flags});
  count > 1 ? range_list::encode(payload, job.id, job.base, std::span(ranges).first(count))
            : served_request{job.id, job.base + ranges[0].remote_offset}.encode(payload, table);
  chunk.encode(payload + table);
  out.commit(frame_size(size));
  return chunk.size;
}

std::optional<std::size_t> write_next(transfer_job& job, link& out, std::uint8_t flags) noexcept {
  constexpr std::size_t header = served_request::write_header_size;
  const std::size_t in_range = job.exhausted() ? 0 : job.ranges.front().size - job.offset;
  const bool is_staged = job.local.on_device && in_range > 0;
  const byte_view staged = is_staged && job.staged ? job.staged->ready() : byte_view();
  if (is_staged && staged.empty()) return std::nullopt;
  if (const auto slot = is_staged ? job.staged->slot() : std::nullopt)
    return refer_write(job, out, flags, *slot);
  const bool streams =
      std::min(in_range, is_staged ? staged.size() : SIZE_MAX) >= out.direct_threshold();
  // The ranges of a batch are mostly of one size.
  const std::size_t left = (in_range + header) * std::min(job.ranges.size(), range_list::most);
  if (!reserve_piece(out, streams ? header : header + left)) return std::nullopt;
  return streams ? stream_write(job, out, flags, staged) : fill_write(job, out, flags, staged);
}

}  // namespace

std::uint8_t requester::flags_of(const transfer_job& job, std::uint8_t own) noexcept {
  return static_cast<std::uint8_t>(own | served_request::lanes[lane_number(job)] |
                                   (job.flagged ? served_request::follows_write : 0));
}

/// False if the connection is about to fail.
bool requester::expect(transfer_job& job, std::size_t local_offset, std::size_t size,
                       std::span<const transfer> listed) noexcept {
  const bool reads = job.what == transfer_kind::read;
  const expected_answer next{&job,     local_offset,
                             size,     job.what == transfer_kind::write ? 0 : size,
                             {listed}, reads && takes_slots(job)};
  if (!had_memory([&] { lane_of(job).expected.push_back(next); })) {
    fail_for_memory();
    return false;
  }
  ++job.in_flight;
  lane_of(job).expected_bytes += size;
  return true;
}

bool requester::takes_slots(const transfer_job& read) const noexcept {
  gpu* const device = gpu_behind(read.local);
  return device != nullptr && !context_.has_card() && context_.direct() != nullptr &&
         context_.started_staging().ring.serves(*device);
}

/// One that has been truncated ends with a frame that has no bytes.
bool requester::frame_write(transfer_job& job) noexcept {
  lane& own = lane_of(job);
  if (job.local.on_device) job.stage(context_);
  for (bool last = false; !last;) {
    if (job.framed && written_in_turn_ >= writes_per_turn) {
      pump_soon();
      return false;
    }
    if (own.expected.size() == most_unanswered ||
        (job.writes_to_gpu() && own.expected_bytes >= most_staged_writes))
      return false;
    const auto size = write_next(job, context_.carrier(), flags_of(job, 0));
    if (!size) return false;
    if (job.staged && *size > 0) job.staged->consume(*size);
    last = job.exhausted();
    written_in_turn_ += *size + served_request::write_header_size;
    if (!std::exchange(job.framed, true)) {
      using enum transfer_job::open_write;
      count_write(job, job.writes_to_gpu() ? to_gpu : by_frames);
      if (job.writes_to_gpu()) own.gpu_window = job.id;
      if (job.is_ordered_write()) last_write_ = &job;
    }
    job.started |= last;
    if ((last || job.unasked >= answer_interval) && !expect(job, 0, std::exchange(job.unasked, 0)))
      return false;
  }
  job.staged.reset();
  return true;
}

bool requester::frame_requests(transfer_job& job) noexcept {
  if (job.local.on_device && !had_memory([this] { context_.staging(); })) {
    fail_for_memory();
    return false;
  }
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
    const std::uint8_t flags = flags_of(job, (job.of_offer ? served_request::of_offer : 0) |
                                                 (takes_slots(job) ? served_request::in_slot : 0));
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
  const std::uint8_t flags =
      flags_of(job, served_request::listed | (takes_slots(job) ? served_request::in_slot : 0));
  range_list::encode(start_frame(out.cursor(), {size, frame_type::read, flags}), job.id, job.base,
                     ranges);
  out.commit(frame_size(size));
  job.ranges = job.ranges.subspan(ranges.size());
  job.started = job.framed = true;
  return expect(job, 0, bytes, ranges);
}

/// Nothing if the peer may not name that slot.
std::optional<arrived_bytes> requester::bytes_of(const expected_answer& next, std::uint8_t flags,
                                                 byte_view payload) const noexcept {
  if ((flags & served_request::in_slot) == 0) return arrived_bytes{payload};
  return next.takes_slots ? context_.started_staging().find_slot(payload) : std::nullopt;
}

void requester::place(expected_answer& next, const arrived_bytes& answered) noexcept {
  transfer_job& job = *next.job;
  std::byte* const base = job.local.data;
  if (job.failure) {
    if (answered.slot) context_.started_staging().ring.release(1U << *answered.slot);
  } else if (job.local.on_device || answered.slot) {
    staged_sink& sink = context_.started_staging().sink;
    job.last_copy = next.listed.ranges.empty()
                        ? sink.add(gpu_behind(job.local), base + next.local_offset, answered)
                        : sink.scatter(gpu_behind(job.local), base, next.listed, answered);
  } else {
    next.listed.ranges.empty() ? copy_bytes(base + next.local_offset, answered.bytes)
                               : next.listed.scatter(base, answered.bytes);
  }
}

bool requester::on_answer(std::uint8_t flags, byte_view payload) noexcept {
  if (out_of_memory_) return true;
  lane& own = lanes_[served_request::lane_of(flags)];
  auto& expected = own.expected;
  if (expected.empty()) return false;
  expected_answer& next = expected.front();
  transfer_job& job = *next.job;
  if ((flags & served_request::refused) != 0) {
    if (job.of_offer || !payload.empty()) return false;
    if (job.notice) void_notice(job);
    cut_short(job, {errc::access_denied,
                    job.flagged ? "the peer has cut off this window, or that of a write "
                                  "before it"
                                : "the peer has cut off this window"});
  } else {
    const auto answered = bytes_of(next, flags, payload);
    if (!answered) return false;
    const byte_view bytes = answered->bytes;
    const bool may_be_part = job.what == transfer_kind::read && !bytes.empty();
    if (may_be_part ? bytes.size() > next.left : bytes.size() != next.left) return false;
    if (job.is_atomic()) {
      job.found = load<std::uint64_t>(bytes.data());
    } else if (job.what == transfer_kind::read) {
      place(next, *answered);
    }
    next.local_offset += bytes.size();
    next.left -= bytes.size();
    if (next.left > 0) return true;
  }
  const std::size_t size = next.size;
  expected.pop_front();
  if (job.last_copy == 0 && !(job.local.on_device && job.what == transfer_kind::read)) {
    end_answer(job, size);
  } else if (had_memory([&] { landing_.push_back({&job, size, job.last_copy}); })) {
    context_.started_staging().wake();
  } else {
    fail_for_memory();
  }
  return true;
}

void requester::end_answer(transfer_job& job, std::size_t size) noexcept {
  lane& own = lane_of(job);
  const bool had_asked_enough = own.expected_bytes > most_bytes_asked / 2;
  own.expected_bytes -= size;
  const bool was_write = job.writes_to_gpu();
  job.piece_done();
  // In batches, so that the frames are packed.
  const bool may_ask = own.expected.size() == most_unanswered / 2 || was_write ||
                       (had_asked_enough && own.expected_bytes <= most_bytes_asked / 2);
  if (may_ask && context_.is_open()) pump();
}

void requester::on_gpu_progress() noexcept {
  // The end of a job may end the connection, which empties the list.
  while (!landing_.empty() &&
         context_.started_staging().sink.has_landed(landing_.front().last_copy)) {
    const landing_answer landed = landing_.front();
    landing_.pop_front();
    end_answer(*landed.job, landed.size);
  }
}

}  // namespace rdmio::detail
