#include "connection/rma/requester.hpp"

#include <cassert>

#include "base/failure.hpp"
#include "connection/rails/striper.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {

using open_write = transfer_job::open_write;

void requester::add(transfer_job& job) noexcept {
  if (job.is_ordered_write()) {
    parts_.output.hold_behind(job.barrier);
    context_.loop()->tie(job.tie);
  }
  list<transfer_job>& queue = lane_of(job).queue;
  queue.push_back(job);
  if (job.local.on_device && job.aimed && !job.direct && !job.striped) job.stage(context_);
  if (!queue.has_one()) return;
  const auto all = issue(job);
  // A failure is met again from the loop, where the job can end.
  if (!all) return pump_soon();
  if (*all) mark_issued(job);
}

void requester::add_first(transfer_job& job) noexcept {
  put_first(job);
  pump_soon();
}

/// But behind a job that has begun as frames, which this one may have to wait for.
void requester::put_first(transfer_job& job) noexcept {
  list<transfer_job>& queue = lane_of(job).queue;
  transfer_job* const begun = !queue.empty() && queue.front().framed ? &queue.pop_front() : nullptr;
  queue.push_front(job);
  if (begun != nullptr) queue.push_front(*begun);
}

void requester::pump() noexcept {
  // By turns, so that a stream of either does not shut the other out.
  first_lane_ = (first_lane_ + 1) % lanes_.size();
  for (std::size_t i = 0; i < lanes_.size(); ++i) pump(lanes_[(first_lane_ + i) % lanes_.size()]);
}

void requester::pump(lane& from) noexcept {
  while (transfer_job* const job = from.queue.first()) {
    const auto all = issue(*job);
    if (!all) {
      fail_alone(*job, all.error());
    } else if (*all) {
      mark_issued(*job);
    } else {
      return;
    }
  }
}

void requester::pump_soon() noexcept {
  pump_later_.next = continuation::to<&requester::next_turn>(this);
  if (!pump_later_.linked()) context_.loop()->make_ready(pump_later_);
}

void requester::fail_for_memory() noexcept {
  out_of_memory_ = true;
  pump_soon();
}

void requester::next_turn() noexcept {
  if (out_of_memory_) return context_.fail(out_of_memory());
  written_in_turn_ = 0;
  pump();
}

result<bool> requester::issue(transfer_job& job) noexcept {
  if (out_of_memory_ || !context_.path_is_up()) return false;
  if (!job.aimed) {
    auto ready = job.aim();
    if (!ready || !*ready) return ready;
    job.aimed = true;
  }
  if (job.striped) return issue_in_slices(job);
  if (job.direct) {
    auto all = issue_directly(job);
    if (all || job.card_only) return all;
    job.direct = false;
    count_write(job, open_write::none);
    context_.note_fallback(all.error());
  }
  if (must_wait_for_writes(job)) return false;
  return job.what == transfer_kind::write ? frame_write(job) : frame_requests(job);
}

result<bool> requester::issue_directly(transfer_job& job) noexcept {
  if (job.is_atomic() && finishing_atomics_) return false;
  if (job.is_atomic() && job.id != test_window_id) {
    if (auto tested = atomics_->passed(); !tested || !*tested) return tested;
  }
  if (must_wait_for_writes(job)) return false;
  auto all = job.bulk ? parts_.bulk.issue(job) : context_.direct()->issue(job);
  job.card_has_touched = job.started;
  if (job.started) count_write(job, job.bulk ? open_write::as_bulk : open_write::by_card);
  return all;
}

bool requester::issue_in_slices(transfer_job& job) noexcept {
  if (must_wait_for_writes(job)) return false;
  job.started = true;
  job.in_flight = 1;
  count_write(job, open_write::in_slices);
  job.striped->owner.add(*job.striped);
  return true;
}

bool requester::must_wait_for_writes(transfer_job& job) noexcept {
  if (job.of_offer || job.is_slice || job.id == test_window_id || job.framed ||
      (job.direct && job.started))
    return false;
  const lane& own = lane_of(job);
  // Rails keep no order among themselves.
  if (own.striped_writes + abandoned_unordered_ > 0) return true;
  // A write to a GPU lands some time after its frames have come, and so does only the next there.
  if (own.gpu_writes > 0 &&
      (job.what != transfer_kind::write || job.id != own.gpu_window || job.direct || job.striped))
    return true;
  if (job.striped)
    return own.card_writes + own.bulk_writes + own.framed_writes + abandoned_writes_ > 0;
  // The card would pass a write that the peer's loop has yet to carry out.
  if (job.direct && own.framed_writes + abandoned_writes_ > 0) return true;
  // A write that the card has may have to be repeated, and neither frames nor an atomic can be.
  if ((!job.direct || job.bulk || job.is_atomic()) && own.card_writes > 0) return true;
  // Bulk data has a queue pair of its own, and on that only writes keep their order.
  if (own.bulk_writes > 0 && (!job.bulk || job.what != transfer_kind::write)) return true;
  if (job.direct || job.independent || !job.follows_own_write) return false;
  // It must not take effect if a write of its own request is refused. The peer can see to that if
  // that write was the last.
  job.flagged = last_write_ != nullptr && last_write_->tie.request == job.tie.request;
  for (const transfer_job* each = issued_.first(); each != nullptr && !job.flagged;
       each = issued_.after(*each)) {
    // Whatever refuses a write to the same window refuses this too.
    if (each->tie.linked() && each->tie.request == job.tie.request && each->id != job.id)
      return true;
  }
  return false;
}

std::size_t& requester::open_writes(const transfer_job& job) noexcept {
  if (job.counted == open_write::abandoned) return abandoned_writes_;
  if (job.counted == open_write::abandoned_unordered) return abandoned_unordered_;
  lane& own = lane_of(job);
  if (job.counted == open_write::in_slices) return own.striped_writes;
  if (job.counted == open_write::to_gpu) return own.gpu_writes;
  if (job.counted == open_write::as_bulk) return own.bulk_writes;
  return job.counted == open_write::by_card ? own.card_writes : own.framed_writes;
}

void requester::count_write(transfer_job& job, open_write way) noexcept {
  if (job.what != transfer_kind::write) return;
  if (job.counted != open_write::none) {
    assert(open_writes(job) > 0);
    --open_writes(job);
  }
  job.counted = way;
  if (way != open_write::none) ++open_writes(job);
}

void requester::mark_issued(transfer_job& job) noexcept {
  job.issued = true;
  issued_.steal(job);
  if (job.what != transfer_kind::write || job.failure || !job.is_ordered_with_frames()) return;
  if (job.direct) job.issued_at = context_.route().written();
  send_notice(job);
}

void requester::send_notice(transfer_job& write) noexcept {
  if (!write.issued || !write.barrier.linked() || write.notice || !write.is_ordered_with_frames())
    return;
  write.notice = parts_.output.send_notice(write.barrier, write.direct ? 0 : message_follows_write);
}

void requester::settle(transfer_job& job) noexcept {
  if (job.notice && (job.framed || !job.failure)) parts_.output.count_notice(*job.notice);
  release_barrier(job);
  if (finishing_atomics_ && !card_has_atomics()) context_.on_atomics_done();
  if (job.counted == open_write::none) return;
  count_write(job, open_write::none);
  for (const lane& each : lanes_) {
    if (!each.queue.empty() && !each.queue.first()->started) pump_soon();
  }
}

void requester::release_barrier(transfer_job& write) noexcept {
  if (last_write_ == &write) last_write_ = nullptr;
  write.tie.unlink();
  if (write.notice) parts_.output.end_notice(write.barrier, false);
  if (write.barrier.linked()) parts_.output.lift(write.barrier);
}

result<void> requester::test_atomics(peer_window& wanted) noexcept {
  if (!atomics_ && !had_memory([&] { atomics_ = std::make_unique<atomics_test>(parts_, wanted); }))
    return failure(out_of_memory());
  if (const auto tested = atomics_->passed(); !tested) return failure(tested.error());
  return {};
}

std::uint64_t requester::found_by(const transfer_job& job) const noexcept {
  return job.direct && job.is_atomic() ? atomics_->corrected(job.found) : job.found;
}

void requester::stop(const error& cause) noexcept {
  pump_later_.unlink();
  landing_.clear();
  for (lane& each : lanes_) {
    each.expected.clear();
    issued_.append(each.queue);
  }
  while (!issued_.empty()) issued_.pop_front().on_failed(cause);
}

}  // namespace rdmio::detail
