// The part of `requester` that reads what the peer's loop answers.

#include "base/failure.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"
#include "connection/rma/requester.hpp"

namespace rdmio::detail {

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
  if (job.last_copy == 0 && (!job.local.on_device || job.what != transfer_kind::read)) {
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
