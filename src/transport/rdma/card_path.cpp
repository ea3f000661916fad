#include "transport/rdma/card_path.hpp"

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "transport/rdma/send_queue.hpp"

namespace rdmio::detail {
namespace {

constexpr std::uint32_t longest_transfer_chain = 64;
/// Messages and probes wait behind what has been posted, so that is kept to what fills any link.
constexpr std::size_t most_bytes_in_flight = std::size_t{4} << 20;
constexpr std::size_t largest_piece = std::size_t{1} << 20;
/// How often a loop looks whether a worker thread has registered what it waits for.
constexpr duration registration_poll = std::chrono::microseconds(250);

}  // namespace

error card_path::unwritable_pages() noexcept {
  return {errc::unsupported, "the kernel does not let a card write to a mapping of a disk file"};
}

registrar& card_path::registrations() const noexcept { return context_.device().registrations(); }

result<void> card_path::wake_if_waiting(result<void> step) noexcept {
  // The link has yet to hear of it. Whoever asks can do so again on the next path.
  if (!step && step.error() == errc::no_device) {
    host_.check_post(step);
    return failure(errc::would_block);
  }
  if (!step && step.error() == errc::would_block && !registering_.running()) {
    registering_.start(context_.home(), registration_poll,
                       continuation::to<&card_path::report_room>(this));
  }
  return step;
}

void card_path::report_room() noexcept {
  if (host_.may_post()) host_.report_room();
}

bool card_path::has_atomics() const noexcept { return context_.device().has_atomics(); }

bool card_path::has_global_atomics() const noexcept {
  return context_.device().has_global_atomics();
}

bool card_path::can_lend(const memory_part& bytes) const noexcept {
  return !bytes.on_device || !registrations().has_refused(*bytes.home);
}

pci_distance card_path::distance_to(const gpu& device) noexcept {
  return context_.device().distance_to(device);
}

/// Beforehand, so that posting needs no memory.
bool card_path::make_tables() noexcept {
  return !ring_.empty() || had_memory([this] { ring_.resize(std::bit_ceil(most_exposures())); });
}

bool card_path::is_inline(const direct_job& job, std::size_t size) const noexcept {
  return job.what == transfer_kind::write && !job.local.on_device &&
         queues_.sends->fits_inline(size);
}

result<void> card_path::prepare(direct_job& job) noexcept {
  auto keyed = wake_if_waiting(find_key(job));
  if (keyed || keyed.error() != errc::would_block) job.tries.clear();
  return keyed;
}

result<void> card_path::find_key(direct_job& job) noexcept {
  if (job.bulk) return use_whole_region(job);
  if (!make_tables()) return failure(out_of_memory());
  if (job.is_atomic()) {
    if (results_) return {};
    auto taken = context_.pool().take(small_class);
    if (!taken) return failure(taken.error());
    results_ = std::move(*taken);
    return {};
  }
  const auto needs_no_key = [&](const transfer& range) { return is_inline(job, range.size); };
  if (std::ranges::all_of(job.ranges, needs_no_key)) return {};
  // On iWARP the answer to a READ is a remote write, for which the peer learns a key. That must
  // open nothing but the bytes that are being read into.
  const bool exposed =
      job.what == transfer_kind::read && traits().read_sink_access == IBV_ACCESS_REMOTE_WRITE;
  if (exposed && !shared_keys_) {
    return failure(errc::unsupported,
                   "on iWARP other peers could reach the destination of a READ (set shared_keys to "
                   "allow that)");
  }
  if (exposed && gpu_behind(job.local) != nullptr)
    return failure(errc::unsupported, "on iWARP each READ would register its GPU memory anew");
  if (job.local.on_device) {
    // Now, so that a driver without dma-bufs refuses the operation and not the connection.
    if (auto usable = use_whole_region(job); !usable) return usable;
  }
  const auto keyed = exposed                     ? failure(errc::no_resources)
                     : job.local.home != nullptr ? use_whole_region(job)
                                                 : register_exactly(job, job.touched);
  if (!keyed && (keyed.error() == errc::would_block || keyed.error() == errc::unsupported))
    return keyed;
  job.piecewise = !keyed;
  if (job.piecewise) job.keyed_end = 0;
  return {};
}

result<void> card_path::use_whole_region(direct_job& job) {
  region& home = *job.local.home;
  registration_ptr all = home.serial() == known_region_ ? known_whole_.lock() : nullptr;
  if (!all) {
    auto found = job.bulk ? registrations().check_affordable(job.local) : result<void>();
    if (found)
      found =
          assign(all, registrations().whole(context_.home(), home, registrar::ordering::relaxed));
    if (!found) return found;
    known_region_ = home.serial();
    known_whole_ = all;
  }
  if (job.what == transfer_kind::read && (all->access() & IBV_ACCESS_LOCAL_WRITE) == 0)
    return failure(unwritable_pages());
  job.local_key = all->memory().local_key();
  job.registration = std::move(all);
  return {};
}

result<void> card_path::register_exactly(direct_job& job, const memory_part& bytes) {
  const unsigned access = job.what == transfer_kind::read ? traits().read_sink_access : 0;
  auto exact = registrations().exactly(context_.home(), bytes, access | IBV_ACCESS_RELAXED_ORDERING,
                                       job.tries);
  if (!exact) return failure(exact.error());
  job.local_key = (*exact)->memory().local_key();
  job.registration = std::move(*exact);
  return {};
}

/// Makes sure that a piecewise job has a key for its next byte.
result<void> card_path::register_next_run(direct_job& job) {
  if (!job.piecewise || job.exhausted()) return {};
  const std::size_t start = job.ranges.front().local_offset + job.offset;
  if (start >= job.keyed_start && start < job.keyed_end) return {};
  job.registration.reset();
  job.keyed_end = 0;
  std::size_t end = job.ranges.front().local_offset;
  for (auto next = job.ranges.begin();
       next != job.ranges.end() && next->local_offset == end && end < start + largest_piece; ++next)
    end += next->size;
  for (std::size_t size = std::min(end - start, largest_piece);; size /= 2) {
    auto made = register_exactly(job, job.local.slice(start, size));
    if (made) {
      job.keyed_start = start;
      job.keyed_end = start + size;
    }
    // What is in flight will give its share of the locked-memory limit back.
    if (made || made.error() != errc::no_resources || in_flight() > 0 || size <= page_size())
      return made;
  }
}

std::uint32_t card_path::free_slots() const noexcept { return queues_.sends->slots().lendable(); }

std::uint64_t card_path::take_slot(posted entry) noexcept {
  queues_.sends->slots().lend();
  bytes_in_flight_ += entry.bytes;
  if (entry.job != nullptr) ++entry.job->in_flight;
  ring_[next_ & (ring_.size() - 1)] = std::move(entry);
  ++stats_.work_requests;
  return work_id{queues_.cq_slot, work_kind::transfer, next_++}.encode();
}

std::byte* card_path::result_slot(std::uint32_t number) const noexcept {
  static_assert(send_slots::lending_limit * sizeof(std::uint64_t) <= capacity_of(small_class));
  return results_->data + number % send_slots::lending_limit * sizeof(std::uint64_t);
}

ibv_send_wr card_path::atomic_request(direct_job& job, ibv_sge& part) {
  const verbs::remote_address word{job.remote.address + job.next_piece(SIZE_MAX).remote_offset,
                                   job.remote.key};
  part = {reinterpret_cast<std::uintptr_t>(result_slot(next_)), sizeof job.found, results_->key};
  const std::uint64_t id = take_slot({.job = &job});
  return job.what == transfer_kind::fetch_add
             ? verbs::fetch_add_request(id, part, word, job.operand, 0)
             : verbs::compare_swap_request(id, part, word, job.operand, job.desired, 0);
}

/// On iWARP a WRITE completes before it has arrived, and a READ behind it only afterwards.
ibv_send_wr card_path::read_behind(direct_job& write, ibv_sge& part) {
  part = context_.device().probe_sink();
  const verbs::remote_address written{write.remote.address + write.last_piece.remote_offset,
                                      write.remote.key};
  return verbs::read_request(take_slot({.job = &write}), part,
                             write.remote_on_device ? written : queues_.probe_target, 0);
}

ibv_send_wr card_path::next_request(direct_job& job, ibv_sge& part, bool& finished) {
  finished = true;
  if (job.is_atomic()) return atomic_request(job, part);
  if (job.exhausted()) return read_behind(job, part);
  const std::size_t keyed = job.keyed_end - (job.ranges.front().local_offset + job.offset);
  const transfer piece = job.last_piece =
      job.next_piece(std::min<std::size_t>({largest_piece, queues_.largest_transfer, keyed}));
  part = {reinterpret_cast<std::uintptr_t>(job.local.data + piece.local_offset),
          static_cast<std::uint32_t>(piece.size), job.local_key};
  const verbs::remote_address there{job.remote.address + piece.remote_offset, job.remote.key};
  const bool reads = job.what == transfer_kind::read;
  finished =
      job.exhausted() && (reads || (traits().completion_means_arrival && !job.remote_on_device));
  if (job.local.on_device) stats_.gpu_direct_bytes += piece.size;
  const std::uint64_t id =
      take_slot({.job = &job, .bytes = part.length, .registration = job.registration});
  if (reads) return verbs::read_request(id, part, there, 0);
  return verbs::write_request(id, {&part, 1}, there,
                              is_inline(job, piece.size) ? unsigned{IBV_SEND_INLINE} : 0);
}

result<bool> card_path::issue(direct_job& job) noexcept {
  const bool signal_all = !traits().completes_in_order;
  result<void> keyed;
  const auto has_room = [&] {
    if (!keyed || !host_.may_post() || free_slots() == 0 ||
        bytes_in_flight_ >= most_bytes_in_flight)
      return false;
    keyed = register_next_run(job);
    return keyed.has_value();
  };
  std::array<ibv_send_wr, longest_transfer_chain> chain;
  std::array<ibv_sge, longest_transfer_chain> parts;
  bool finished = false;
  while (!finished && has_room()) {
    // Half at a time, so that one half can be refilled while the card works on the other.
    const std::size_t longest = std::min<std::size_t>(chain.size(), (most_exposures() + 1) / 2);
    const std::size_t bytes_before = bytes_in_flight_;
    std::size_t count = 0;
    do {
      chain[count] = next_request(job, parts[count], finished);
      if (signal_all) chain[count].send_flags |= IBV_SEND_SIGNALED;
      if (count > 0) chain[count - 1].next = &chain[count];
    } while (++count < longest && !finished && has_room() &&
             bytes_in_flight_ - bytes_before < most_bytes_in_flight / 4);
    chain[count - 1].send_flags |= IBV_SEND_SIGNALED;
    job.started = true;
    ++stats_.doorbells;
    host_.check_post(queues_.pair->post_send(chain.front()));
  }
  if (!keyed && in_flight() == 0) return failure(keyed.error());
  if (finished) job.registration.reset();
  waits_ |= !finished;
  return finished;
}

bool card_path::on_completion(std::uint32_t number) noexcept {
  if (cut_) return false;
  const std::size_t mask = ring_.size() - 1;
  const bool in_order = traits().completes_in_order;
  const posted& reported = ring_[number & mask];
  const bool answered =
      reported.job != nullptr &&
      (in_order || (reported.job->what == transfer_kind::read) == (reported.bytes > 0));
  for (std::uint32_t i = in_order ? oldest_ : number; i != number + 1; ++i)
    ring_[i & mask].done = true;
  while (!cut_ && in_flight() > 0 && ring_[oldest_ & mask].done) {
    const std::uint32_t oldest = oldest_++;
    retire(std::move(ring_[oldest & mask]), oldest);
  }
  return answered;
}

/// A GPU's kernels are sure to see what a card has written only once that card has read the GPU's
/// memory. After a READ, one of the bytes goes back for that to the peer that it came from.
void card_path::flush(direct_job& job, registration_ptr registration) noexcept {
  ibv_sge part{reinterpret_cast<std::uintptr_t>(job.local.data + job.last_piece.local_offset), 1,
               job.local_key};
  ibv_send_wr request =
      job.what == transfer_kind::write
          ? read_behind(job, part)
          : verbs::write_request(take_slot({.job = &job, .registration = std::move(registration)}),
                                 {&part, 1}, queues_.flush_target, 0);
  request.send_flags |= IBV_SEND_SIGNALED;
  ++stats_.doorbells;
  if (host_.may_post()) host_.check_post(queues_.pair->post_send(request));
}

void card_path::retire(posted entry, std::uint32_t number) noexcept {
  queues_.sends->slots().take_back();
  bytes_in_flight_ -= entry.bytes;
  // Also for a job that is cut short, or may yet be: a message on another rail would pass its
  // bytes.
  if (entry.bytes > 0 && entry.job->in_flight == 1 &&
      (entry.job->writes_to_device() ||
       (entry.job->what == transfer_kind::write && !traits().completion_means_arrival)))
    flush(*entry.job, std::move(entry.registration));
  entry.registration.reset();
  if (direct_job* const job = entry.job) {
    if (job->is_atomic()) std::memcpy(&job->found, result_slot(number), sizeof job->found);
    return job->piece_done();
  }
  card_exposure& window = *entry.window;
  if (--window.requests > 0) return;
  window.bound = !window.closing;
  const continuation settled = window.settled;
  settled();
}

void card_path::wake() noexcept {
  if (!host_.may_post()) return;
  post_invalidations();
  // Not for every slot, so that a long batch goes in long chains.
  if (in_flight() > 0 && free_slots() < most_exposures() / 2 &&
      bytes_in_flight_ < most_bytes_in_flight / 2) {
    return;
  }
  waits_ = !awaiting_invalidation_.empty();
  host_.report_room();
}

void card_path::cut(bool orderly) noexcept {
  if (cut_) return;
  // One posted request cannot be taken back, and only destroying the queue pair is sure to stop it.
  // Nor does Soft-iWARP stop answering a READ when its key goes. A peer that is told of the end in
  // good order must still get that, though.
  const bool card_is_busy = in_flight() > 0 || (!orderly && !exposures_.empty());
  if (card_is_busy) host_.stop_card();
  release_windows();
  if (card_is_busy) host_.destroy_pair();
  forget_work();
}

void card_path::release_windows() noexcept {
  exposures_.append(awaiting_invalidation_);
  for (card_exposure* each = exposures_.first(); each != nullptr; each = exposures_.after(*each))
    each->window = {};
  spare_windows_.clear();
}

void card_path::forget_work() noexcept {
  cut_ = true;
  registering_.stop();
  while (!exposures_.empty()) exposures_.pop_front().base.reset();
  ring_.clear();
  results_.reset();
}

}  // namespace rdmio::detail
