// The part of `requester` for jobs that are cancelled, refused or interrupted.

#include "base/failure.hpp"
#include "connection/gpu/staged_source.hpp"
#include "connection/rails/striper.hpp"
#include "connection/rma/one_sided.hpp"
#include "connection/rma/requester.hpp"

namespace rdmio::detail {

void requester::cut_short(transfer_job& job, const error& cause) noexcept {
  if (job.failure) return;
  job.failure = cause;
  if (job.is_striping()) job.striped->owner.cut_short(*job.striped);
  job.on_cut_short();
  if (job.barrier.linked()) drop_behind(job);
  truncate(job);
}

void requester::fail_alone(transfer_job& job, const error& cause) noexcept {
  cut_short(job, cause);
  if (job.has_ended()) job.on_done();
}

void requester::truncate(transfer_job& job) noexcept {
  job.tie.unlink();
  job.staged.reset();
  // A message would pass the slices on other rails, and bytes on their way to a GPU.
  if ((!job.is_striping() || job.striped->released) && !job.may_land_late()) release_barrier(job);
  // Even for an independent one, since nothing else will tell the program when it has ended.
  if (job.may_land_late() && !job.is_slice && !job.barrier.linked())
    parts_.output.hold_behind(job.barrier);
  if (job.is_striping() || job.may_land_late()) {
    count_write(job, transfer_job::open_write::abandoned_unordered);
  } else if (job.framed) {
    count_write(job, transfer_job::open_write::abandoned);
  }
  if (job.issued) return;
  job.ranges = {};
  // A write that has begun as frames must still ask for its answer, which later jobs wait for.
  if (!job.framed || job.what != transfer_kind::write) mark_issued(job);
  // Not now: the jobs behind it may be about to be cancelled with it.
  pump_soon();
}

void requester::drop_behind(transfer_job& write) noexcept {
  const request_id starter = write.tie.request;
  const error cause = dropped_with_write(write.failure->kind());
  parts_.output.drop_behind(write.barrier, starter, cause);
  const list<transfer_job>& queue = ordered().queue;
  for (transfer_job* next = write.issued ? queue.first() : queue.after(write); next != nullptr;) {
    transfer_job& each = *std::exchange(next, queue.after(*next));
    if (each.tie.request != starter || each.failure) continue;
    each.failure = cause;
    each.on_cut_short();
    truncate(each);
    if (each.has_ended()) each.on_done();
  }
  context_.loop()->drop_ties(write.tie);
}

void requester::void_notice(transfer_job& write) noexcept {
  write.notice.reset();
  parts_.output.end_notice(write.barrier, true);
}

void requester::repeat_with_frames(transfer_job& job) noexcept {
  job.unlink();
  job.rewind();
  job.direct = false;
  add(job);
}

bool requester::card_has_atomics() const noexcept {
  for (const transfer_job* each = issued_.first(); each != nullptr; each = issued_.after(*each)) {
    if (each->is_atomic() && each->direct && each->in_flight > 0) return true;
  }
  return false;
}

bool requester::finish_atomics() noexcept {
  finishing_atomics_ = true;
  return !card_has_atomics();
}

void requester::on_path_lost() noexcept {
  finishing_atomics_ = false;
  // Each goes back before those that wait, in the order in which it was issued.
  for (transfer_job* next = issued_.empty() ? nullptr : &issued_.back(); next != nullptr;) {
    transfer_job& job = *std::exchange(next, issued_.before(*next));
    if (job.framed || job.is_striping()) continue;
    job.unlink();
    job.issued = false;
    put_first(job);
  }
  for (lane& each : lanes_) {
    for (auto* job = each.queue.first(); job != nullptr; job = each.queue.after(*job))
      take_back(*job);
  }
  // Now that the card has nothing, ending one job may end others.
  for (lane& each : lanes_) {
    for (transfer_job* job = each.queue.first(); job != nullptr;) {
      std::optional<error> cause = job->failure;
      if (!cause && std::exchange(job->interrupted, false)) cause = job->on_interrupted();
      if (!cause || job->framed) {
        job = each.queue.after(*job);
        continue;
      }
      transfer_job* const previous = each.queue.before(*job);
      // One that had failed before has been put back with the others.
      job->failure ? truncate(*job) : cut_short(*job, *cause);
      job->on_done();
      job = previous != nullptr ? each.queue.after(*previous) : each.queue.first();
    }
  }
}

void requester::take_back(transfer_job& job) noexcept {
  if (job.framed) return;
  job.forget_aim();
  if (!job.card_has_touched) return;
  job.interrupted = true;
  job.interruptions = static_cast<std::uint8_t>(std::min(job.interruptions + 1, UINT8_MAX));
  job.rewind();
  count_write(job, transfer_job::open_write::none);
  if (job.notice) context_.route().flag_frame(job.notice->position, message_is_void);
}

void requester::on_peer_received(std::uint64_t bytes) noexcept {
  for (lane& each : lanes_) {
    for (transfer_job* next = each.queue.first(); next != nullptr;) {
      transfer_job& job = *std::exchange(next, each.queue.after(*next));
      if (!job.issued_at) continue;
      // Repeating a write that has landed could change bytes that the peer has been told of.
      const bool landed = bytes > *std::exchange(job.issued_at, {});
      if (job.notice && bytes <= job.notice->position) void_notice(job);
      if (landed) job.on_done();
    }
  }
}

}  // namespace rdmio::detail
