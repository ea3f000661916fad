// The part of `requester` that asks the peer's loop to serve jobs.

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"
#include "connection/rma/requester.hpp"
#include "connection/rma/write_frames.hpp"

namespace rdmio::detail {
namespace {

/// So that input is read, and small operations pass, while a large write leaves.
constexpr std::size_t writes_per_turn = std::size_t{1} << 20;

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

std::uint8_t requester::request_flags(const transfer_job& job) const noexcept {
  return flags_of(job, (job.of_offer ? served_request::of_offer : 0) |
                           (takes_slots(job) ? served_request::in_slot : 0));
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
    if (const short_ranges next(job, SIZE_MAX, false); next || job.scatters) {
      if (!frame_listed_read(job, next.ranges, next.bytes)) return false;
      continue;
    }
    if (!out.reserve(frame_size(size))) return false;
    const transfer piece = job.next_piece(most_bytes_asked / 4);
    const std::uint8_t flags = request_flags(job);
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
  const std::uint8_t flags = request_flags(job) | served_request::listed;
  range_list::encode(start_frame(out.cursor(), {size, frame_type::read, flags}), job.id, job.base,
                     ranges);
  out.commit(frame_size(size));
  job.ranges = job.ranges.subspan(ranges.size());
  job.started = job.framed = true;
  return expect(job, 0, bytes, ranges);
}

}  // namespace rdmio::detail
