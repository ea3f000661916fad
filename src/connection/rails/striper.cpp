#include "connection/rails/striper.hpp"

#include <climits>

#include "connection/connection_context.hpp"
#include "connection/gpu/staged_source.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

constexpr unsigned bit(unsigned slot) noexcept { return 1U << slot; }

template <class Visit>
void for_each_slot(unsigned slots, Visit visit) {
  for (; slots != 0; slots &= slots - 1) visit(static_cast<unsigned>(std::countr_zero(slots)));
}

/// Whether the owner's card serves the job, so that it does not depend on the owner's loop.
bool is_served_by_card(const transfer_job& job, const connection_context& context) noexcept {
  return context.has_card() &&
         (job.target != nullptr ? !job.target->keyless : job.remote.address != 0);
}

}  // namespace

striper::striper(one_sided& on_path, striper_events& events) noexcept
    : context_(on_path.context), events_(events) {
  rails_.front().parts = &on_path;
  pump_later_.next = continuation::to<&striper::pump>(this);
}

void striper::attach(unsigned slot, one_sided& on_rail) noexcept {
  rails_[slot] = {&on_rail, {}};
  for (stripe* each = jobs_.first(); each != nullptr; each = jobs_.after(*each))
    each->unfit &= ~bit(slot);
}

void striper::on_path_moved() noexcept {
  const std::size_t queued = rails_.front().load.queued();
  rails_.front().load = {};
  rails_.front().load.add(queued, context_.loop()->now());
}

void striper::add(stripe& job) noexcept {
  jobs_.push_back(job);
  pump_soon();
}

void striper::pump_soon() noexcept {
  if (!pump_later_.linked() && !jobs_.empty() && context_.is_open())
    context_.loop()->make_ready(pump_later_);
}

void striper::pump() noexcept {
  // The end of one job may end others, or the connection.
  for (stripe* next = jobs_.first(); next != nullptr && context_.is_open();)
    next = settle(*next) ? jobs_.first() : jobs_.after(*next);
  if (!context_.is_open()) return;
  const bool handed = had_memory([this] {
    for (stripe* each = jobs_.first(); each != nullptr; each = jobs_.after(*each)) hand_out(*each);
  });
  if (!handed) context_.fail(out_of_memory());
}

/// Returns whether it has called the job.
bool striper::settle(stripe& job) noexcept {
  transfer_job& whole = job.whole;
  if (job.failure && !whole.failure) {
    rails_.front().parts->requests.cut_short(whole, *job.failure);
    return true;
  }
  if (whole.failure && !job.released && !job.is_in_the_way()) {
    job.released = true;
    whole.on_released();
    return true;
  }
  if (job.uncut > 0 || !job.waiting.empty() || !job.out.empty() || !job.unfenced.empty())
    return false;
  whole.direct = !job.copied;
  whole.striped.reset();
  events_.on_job_ended();
  whole.piece_done();
  return true;
}

peer_window* striper::window_on(unsigned slot, const stripe& job) const noexcept {
  const transfer_job& whole = job.whole;
  peer_window* const found =
      rails_[slot].parts->theirs.find(whole.of_offer ? window_for_piece(whole.id) : whole.id);
  // The job has been checked against what the peer said on the path.
  const bool is_alike =
      found != nullptr && found->size == (whole.of_offer ? whole.local.size : whole.target->size) &&
      grants(found->allowed, whole.what == transfer_kind::read ? rights::read : rights::write);
  return is_alike ? found : nullptr;
}

/// One that has yet to show its speed is taken for as fast as the slowest.
double striper::rate_of(unsigned slot) const noexcept {
  if (const double known = rails_[slot].load.rate(); known > 0) return known;
  double least = 0;
  for (const rail& each : rails_) {
    if (each.load.rate() > 0 && (least == 0 || each.load.rate() < least)) least = each.load.rate();
  }
  return least > 0 ? least : 1;
}

/// Those of `slots` whose cards are nearest to the GPUs at both ends. A GPU's own link is no faster
/// than one card, and a way across the host's bridges is much slower.
unsigned striper::nearest(const stripe& job, unsigned slots) const noexcept {
  gpu* const device = gpu_behind(job.whole.local);
  unsigned best = 0;
  int least = INT_MAX;
  for_each_slot(slots, [&](unsigned slot) {
    direct_path* const card = rails_[slot].parts->context.card();
    const peer_window* const window = slot != 0 ? window_on(slot, job) : nullptr;
    const pci_distance here =
        device != nullptr && card != nullptr ? card->distance_to(*device) : pci_distance::further;
    const int distance = std::to_underlying(here) - (window != nullptr ? window->nearer : 0);
    if (distance < least) best = 0;
    least = std::min(least, distance);
    if (distance == least) best |= bit(slot);
  });
  return best;
}

void striper::hand_out(stripe& job) {
  if (job.uncut == 0 && job.waiting.empty()) return;
  unsigned able = context_.path_is_up() ? 1 : 0;
  // A message's windows come with it, but each on its own rail. They are left their shares at
  // first.
  unsigned expected = 0;
  for (unsigned slot = 1; slot < most_rails; ++slot) {
    if (rails_[slot].parts == nullptr || (job.unfit & bit(slot)) != 0) continue;
    if (window_on(slot, job) != nullptr) {
      able |= bit(slot);
    } else if (!job.has_moved_any) {
      expected |= bit(slot);
    }
  }
  // While a nearer rail may be about to get its window, one small slice is all that goes.
  const unsigned near = nearest(job, able | expected);
  const bool is_early =
      (near & able) == 0 || (expected != 0 && job.whole.remote == message_offer::on_gpu);
  if (is_early && !job.out.empty()) return;
  if (!is_early) {
    able &= near;
    expected &= near;
  }
  // A smaller one costs more than it saves.
  const double least_slice = static_cast<double>(stripe::least_size) / 32;
  const time_point now = context_.loop()->now();
  for (std::size_t left = job.left(); left > 0 && able != 0; left = job.left()) {
    double rate = 0;
    auto work = static_cast<double>(left);
    for_each_slot(able | expected, [&](unsigned slot) {
      rate += rate_of(slot);
      work += static_cast<double>(rails_[slot].load.queued());
    });
    // The rail with room that is furthest from its share.
    std::optional<unsigned> chosen;
    double chosen_share = 0;
    bool any_has_share = false;
    for_each_slot(able, [&](unsigned slot) {
      rail_load& load = rails_[slot].load;
      double share = work / rate * rate_of(slot) - static_cast<double>(load.queued());
      if (share < least_slice && load.is_stale(now)) {
        share = least_slice;
        load.start_over();
      }
      any_has_share |= share >= least_slice;
      if (share >= least_slice && load.has_room() && share > chosen_share) {
        chosen = slot;
        chosen_share = share;
      }
    });
    if (!chosen && (any_has_share || (expected != 0 && !job.out.empty()))) return;
    if (!chosen) {
      // The last crumbs go where they are done first.
      const auto finish = [&](unsigned slot) {
        return static_cast<double>(rails_[slot].load.queued() + left) / rate_of(slot);
      };
      for_each_slot(able, [&](unsigned slot) {
        if (!chosen || finish(slot) < finish(*chosen)) chosen = slot;
      });
      if (!rails_[*chosen].load.has_room()) return;
      chosen_share = static_cast<double>(left);
    }
    if (is_early) chosen_share = least_slice;
    if (job.waiting.empty())
      job.cut(
          std::min(static_cast<std::size_t>(chosen_share), rails_[*chosen].load.largest_slice()));
    const std::size_t size = job.waiting.front().bytes;
    if (give(job, *chosen)) {
      rails_[*chosen].load.add(size, now);
      if (is_early) return;
    } else {
      able &= ~bit(*chosen);
    }
  }
}

/// Gives the rail the first slice that waits, unless it is not ready or not fit for it.
bool striper::give(stripe& job, unsigned slot) noexcept {
  const transfer_job& whole = job.whole;
  slice& next = job.waiting.front();
  next.slot = slot;
  next.on = rails_[slot].parts;
  next.target = slot == 0 ? whole.target : window_on(slot, job);
  if (slot != 0 && next.target == nullptr) return false;
  next.id = slot == 0 ? whole.id : next.target->id;
  next.of_offer = slot == 0 && whole.of_offer;
  const auto ready = next.aim();
  if (!ready && slot == 0) {
    job.failure = ready.error();
    pump_soon();
  }
  const bool needs_loop = ready && *ready && (!next.direct || next.bulk);
  if (slot != 0 && (!ready || (needs_loop && is_served_by_card(whole, context_)))) {
    job.unfit |= bit(slot);
    // It may have been the only one that was near enough.
    pump_soon();
  }
  if (!ready || !*ready || (job.unfit & bit(slot)) != 0) {
    take_back(next);
    return false;
  }
  next.aimed = true;
  if (slot != 0) ++next.target->users;
  job.out.steal(next);
  next.on->requests.add(next);
  return true;
}

void striper::take_back(slice& failed) noexcept {
  failed.rewind();
  failed.forget_aim();
  failed.tries.clear();
  failed.staged.reset();
  failed.last_copy = failed.unasked = 0;
  failed.framed = failed.interrupted = false;
  failed.interruptions = 0;
  failed.counted = transfer_job::open_write::none;
  failed.issued_at.reset();
  failed.failure.reset();
}

void striper::on_slice_ended(slice& ended, bool lost) noexcept {
  stripe& job = ended.home;
  rail_load& load = rails_[ended.slot].load;
  pump_soon();
  if (!ended.failure) {
    const std::unique_ptr<slice> done(&ended);
    load.finish(ended.bytes, context_.loop()->now());
    job.has_moved_any = true;
    job.copied |= !ended.direct;
    return events_.on_moved(ended.slot, ended.bytes);
  }
  load.drop(ended.bytes);
  if (lost && ended.may_land()) return job.unfenced.steal(ended);
  if (ended.slot == 0 && !job.failure) job.failure = ended.failure;
  if (ended.slot != 0) job.unfit |= bit(ended.slot);
  take_back(ended);
  job.waiting.steal(ended);
  if (job.whole.failure) job.drop_rest();
}

void striper::on_fenced(unsigned slot) noexcept {
  for (stripe* job = jobs_.first(); job != nullptr; job = jobs_.after(*job)) {
    for (slice* next = job->unfenced.first(); next != nullptr;) {
      slice& each = *std::exchange(next, job->unfenced.after(*next));
      if (each.slot != slot) continue;
      take_back(each);
      job->waiting.steal(each);
    }
    if (job->whole.failure) job->drop_rest();
  }
  pump_soon();
}

void striper::cut_short(stripe& job) noexcept {
  job.drop_rest();
  for (slice* next = job.out.first(); next != nullptr;) {
    slice& each = *std::exchange(next, job.out.after(*next));
    each.on->requests.cut_short(each, *job.whole.failure);
    if (each.has_ended()) each.on_done();
  }
  job.released = !job.is_in_the_way();
  pump_soon();
}

void striper::stop_cancelled() noexcept {
  unsigned slots = 0;
  for (const stripe* job = jobs_.first(); job != nullptr; job = jobs_.after(*job)) {
    if (!job->whole.withdrawn) continue;
    for (const slice* each = job->out.first(); each != nullptr; each = job->out.after(*each))
      slots |= each->is_in_the_way() ? bit(each->slot) : 0;
  }
  for_each_slot(slots & ~1U, [this](unsigned slot) { events_.stop_rail(slot); });
}

}  // namespace rdmio::detail
