#include "connection/rma/requester.hpp"

#include "base/failure.hpp"
#include "connection/connection_core.hpp"

namespace rdmio::detail {

namespace {

error broken_atomics() {
  return {errc::unsupported,
          "this card's atomics give wrong results (set card_atomics=false at the window's owner)"};
}

}  // namespace

void requester::add(transfer_job& job) noexcept {
  const bool first = queue_.empty();
  queue_.push_back(job);
  if (first) pump();
  if (job.issued || job.what != transfer_kind::write) return;
  core_.output().hold_behind(job.barrier);
  core_.loop()->tie(job.tie);
}

void requester::pump() noexcept {
  while (!queue_.empty() && issue(queue_.front())) mark_issued(queue_.front());
}

void requester::mark_issued(transfer_job& job) noexcept {
  job.issued = true;
  job.unlink();
  issued_.push_back(job);
  if (!job.barrier.linked()) return;
  core_.output().lift(job.barrier);
  job.tie.unlink();
}

void requester::truncate(transfer_job& job) noexcept {
  if (job.framed && !job.exhausted()) {
    // Only a frame with a byte can ask for the answer, which a later job of the card waits for.
    const transfer next = job.next_piece(1);
    job.local.data = &job.last_byte;
    job.offset = 0;
    job.set_range({0, next.remote_offset, 1});
  } else {
    job.ranges = {};
    mark_issued(job);
  }
  // Not now: the jobs behind it may be about to be cancelled with it.
  pump_soon();
}

void requester::drop_behind(transfer_job& write, errc why) noexcept {
  const request_id starter = write.tie.request;
  const error cause = dropped_with_write(why);
  core_.output().drop_behind(write.barrier, starter, cause);
  for (transfer_job* next = queue_.after(write); next != nullptr;)
    std::exchange(next, queue_.after(*next))->on_write_cancelled(starter, cause);
  core_.loop()->drop_ties(write.tie);
}

void requester::repeat_with_frames(transfer_job& job) noexcept {
  job.unlink();
  job.direct = job.issued = false;
  job.in_flight = job.offset = 0;
  job.set_range(job.single);
  add(job);
}

void requester::pump_soon() noexcept {
  pump_later_.next = {[](void* self) {
                        auto& due = *static_cast<requester*>(self);
                        due.fatal_ ? due.core_.fail(*due.fatal_) : due.pump();
                      },
                      this};
  if (!pump_later_.linked()) core_.loop()->make_ready(pump_later_);
}

void requester::give_up_on_card(transfer_job& job, const error& cause) noexcept {
  if (job.card_only) {
    // From the loop, since whoever called may still be using the connection.
    fatal_ = cause;
    return pump_soon();
  }
  job.direct = false;
  core_.note_fallback(cause);
}

bool requester::issue(transfer_job& job) noexcept {
  if (job.direct && job.is_atomic() && job.id != test_window_id) {
    if (atomics_ == atomics_state::broken) give_up_on_card(job, broken_atomics());
    if (atomics_ == atomics_state::testing) return false;
  }
  // The card would pass a write that the peer's loop has yet to carry out.
  if (fatal_ || (job.direct && framed_writes_ > 0)) return false;
  if (job.direct) {
    const auto all = core_.carrier().direct()->issue(job);
    job.card_has_touched = job.started;
    if (all) return *all;
    give_up_on_card(job, all.error());
    if (fatal_) return false;
  }
  return job.what == transfer_kind::write ? frame_write(job) : frame_requests(job);
}

/// False if the connection is about to fail.
bool requester::expect(transfer_job& job, std::size_t local_offset, std::size_t size) noexcept {
  if (had_memory([&] { expected_.push_back({&job, local_offset, size}); })) {
    ++job.in_flight;
    return true;
  }
  fatal_ = out_of_memory();
  pump_soon();
  return false;
}

bool requester::frame_write(transfer_job& job) noexcept {
  link& out = core_.carrier();
  constexpr std::size_t header = served_request::write_header_size;
  while (!job.exhausted()) {
    const std::size_t left = job.ranges.front().size - job.offset;
    if (expected_.size() == most_unanswered || !reserve_piece(out, header + left)) return false;
    const transfer piece = job.next_piece(std::min(payload_room(out), max_frame_payload) - header);
    const bool last = job.exhausted();
    std::byte* const payload = start_frame(
        out.cursor(), {static_cast<std::uint32_t>(header + piece.size), frame_type::write,
                       last ? served_request::last_of_write : std::uint8_t{0}});
    served_request{job.id, job.base + piece.remote_offset}.encode(payload, header);
    std::memcpy(payload + header, job.local.data + piece.local_offset, piece.size);
    out.commit(frame_size(header + piece.size));
    job.started = job.framed = true;
    // Now, since a request that is being destroyed may have lost its bytes already.
    if (!last) job.last_byte = job.local.data[job.ranges.front().local_offset + job.offset];
  }
  if (!expect(job, 0, 0)) return false;
  ++framed_writes_;
  return true;
}

bool requester::frame_requests(transfer_job& job) noexcept {
  link& out = core_.carrier();
  constexpr std::size_t size = served_request::wire_size;
  const frame_type type = !job.is_atomic()                       ? frame_type::read
                          : job.what == transfer_kind::fetch_add ? frame_type::fetch_add
                                                                 : frame_type::compare_swap;
  while (!job.exhausted()) {
    if (expected_.size() == most_unanswered || !out.reserve(frame_size(size))) return false;
    const transfer piece = job.next_piece(SIZE_MAX);
    const std::uint8_t flags = job.of_offer ? served_request::of_offer : 0;
    served_request{job.id, job.base + piece.remote_offset,
                   job.is_atomic() ? job.operand : piece.size, job.desired}
        .encode(start_frame(out.cursor(), {size, type, flags}), size);
    out.commit(frame_size(size));
    job.started = true;
    if (!expect(job, piece.local_offset, piece.size)) return false;
  }
  return true;
}

bool requester::on_answer(byte_view bytes) noexcept {
  if (fatal_) return true;
  if (expected_.empty()) return false;
  expected_answer& next = expected_.front();
  transfer_job& job = *next.job;
  const bool may_be_part = job.what == transfer_kind::read && !bytes.empty();
  if (may_be_part ? bytes.size() > next.left : bytes.size() != next.left) return false;
  if (job.is_atomic()) {
    job.found = load<std::uint64_t>(bytes.data());
  } else if (job.local.data != nullptr) {
    copy_bytes(job.local.data + next.local_offset, bytes);
  }
  next.local_offset += bytes.size();
  next.left -= bytes.size();
  if (next.left > 0) return true;
  expected_.pop_front();
  const bool card_may_go_on = job.what == transfer_kind::write && --framed_writes_ == 0;
  job.piece_done();
  // In batches, so that the frames are packed.
  if ((card_may_go_on || expected_.size() == most_unanswered / 2) && core_.is_open()) pump();
  return true;
}

// Some cards give an atomic's result in the wrong byte order, and some add wrongly.

result<void> requester::test_atomics(const peer_window* target) {
  if (atomics_ == atomics_state::broken) return failure(broken_atomics());
  if (atomics_ != atomics_state::untested) return {};
  if (target == nullptr || !core_.card()->has_atomics())
    return failure(protocol_violation("offered its card's atomics to an end that cannot use them"));
  tests_ = std::make_unique<std::array<atomics_test, 2>>();
  for (atomics_test& test : *tests_) {
    test.tester = this;
    test.what = transfer_kind::fetch_add;
    test.operand = 1;
    test.remote = target->place;
    test.direct = true;
    test.set_range({0, 0, sizeof test_word});
    if (auto ready = core_.card()->prepare(test); !ready) return ready;
  }
  atomics_ = atomics_state::testing;
  for (atomics_test& test : *tests_) add(test);
  return {};
}

void requester::atomics_test::on_done() noexcept {
  unlink();
  if (this == &tester->tests_->back()) tester->judge_atomics();
}

void requester::judge_atomics() noexcept {
  const auto found = [this](auto convert) {
    return convert(tests_->front().found) == test_word &&
           convert(tests_->back().found) == test_word + 1;
  };
  atomics_ = found(std::identity())                ? atomics_state::sound
             : found(std::byteswap<std::uint64_t>) ? atomics_state::swapped
                                                   : atomics_state::broken;
  pump();
  core_.continue_closing();
}

std::uint64_t requester::found_by(const transfer_job& job) const noexcept {
  return job.direct && atomics_ == atomics_state::swapped ? std::byteswap(job.found) : job.found;
}

void requester::stop(const error& cause) noexcept {
  expected_.clear();
  pump_later_.unlink();
  issued_.append(queue_);
  while (!issued_.empty()) issued_.pop_front().on_failed(cause);
}

}  // namespace rdmio::detail
