#include "connection/transfers/fetcher.hpp"

#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "connection/connection_core.hpp"
#include "connection/transfers/one_sided.hpp"
#include "memory/buffer_pool.hpp"

namespace rdmio::detail {
namespace {

/// How long an offer waits for a program that receives into its own memory, before it is fetched to
/// where it will have to be copied from.
constexpr duration wait_for_destination = std::chrono::milliseconds(1);

bool brings_memory(const receive_request* asking) noexcept {
  return asking != nullptr && asking->what == receive_request::kind::message_into;
}

}  // namespace

fetcher::fetcher(connection_core& owner, receiver& input)
    : core_(owner), input_(input), behind_(behind_ends_, heap_pool::of(*owner.loop())) {
  hand_on_later_.next = {[](void* self) { static_cast<fetcher*>(self)->hand_on(); }, this};
}

void fetcher::add(const message_offer& offer, byte_view enclosed, bool announced) {
  auto made = std::make_unique<parcel>();
  made->home = this;
  made->number = offers_++;
  made->size = offer.message_size();
  made->offer = offer;
  made->announced = announced;
  made->jobs = std::vector<piece_job>(offer.count);
  made->enclosed.assign(enclosed.begin(), enclosed.end());
  // So that nothing later can run out of memory half way.
  core_.transfers();
  parcels_.push_back(*made.release());
  ++count_;
}

bool fetcher::add_behind(const queued_message& whole) noexcept {
  queued_message* const entry = behind_.push();
  if (entry == nullptr) return false;
  *entry = whole;
  parcel& last = parcels_.back();
  ++last.followers;
  last.largest_follower = std::max<std::size_t>(last.largest_follower, whole.size);
  return true;
}

/// The receive that will get what comes after `passed` and its followers, or null if that is not
/// certain.
receive_request* fetcher::skip(receive_request* asking, const parcel& passed) const noexcept {
  for (std::size_t i = 0; i <= passed.followers && asking != nullptr; ++i) {
    const std::size_t size = i == 0 ? passed.size : passed.largest_follower;
    const bool takes_one = asking->what == receive_request::kind::message ||
                           (brings_memory(asking) && asking->into.size() >= size);
    asking = takes_one ? input_.pending_.after(*asking) : nullptr;
  }
  return asking;
}

bool fetcher::should_wait(const receive_request* asking, const parcel& offered) const noexcept {
  if (input_.discarding_) return false;
  // One that is too small fails when its turn comes, and the next may do.
  if (brings_memory(asking)) return asking->into.size() < offered.size;
  return asking == nullptr && input_.receives_into_;
}

void fetcher::plan() noexcept {
  receive_request* asking = input_.pending().first();
  for (parcel* each = parcels_.first(); each != nullptr; each = parcels_.after(*each)) {
    if (!each->started) {
      if (should_wait(asking, *each)) {
        if (each == parcels_.first() && !patience_.running()) {
          patience_.start(*core_.loop(), wait_for_destination,
                          continuation::to<&fetcher::stop_waiting>(this));
        }
        return;
      }
      patience_.stop();
      if (!start(*each, asking)) return core_.fail(input_.problem());
    }
    asking = skip(asking, *each);
  }
}

void fetcher::stop_waiting() noexcept {
  input_.receives_into_ = false;
  plan();
}

bool fetcher::start(parcel& offered, receive_request* asking) noexcept {
  offered.started = true;
  loop_core& loop = *core_.loop();
  if (input_.discarding_) {
    if (!hand_on_later_.linked()) loop.make_ready(hand_on_later_);
    return true;
  }
  // Registering ordinary memory for one message costs a card more than copying it.
  const bool by_card = core_.card() != nullptr;
  if (brings_memory(asking) && !fills(*asking) && (asking->home_region != nullptr || !by_card)) {
    offered.borrower = asking;
    fetch(offered, {asking->into.data(), offered.size, asking->home_region, true});
    return true;
  }
  if (offered.announced) input_.claim_.seize(offered.size);
  if (by_card) {
    had_memory([&] {
      offered.storage = buffer_pool::for_messages(loop).take(offered.size).value_or(nullptr);
    });
  }
  if (!offered.storage) offered.storage = input_.pool_.take(offered.size);
  if (!offered.storage) return input_.lack_memory(offered.size);
  fetch(offered, {offered.storage->data, offered.size, offered.storage->area, true});
  return true;
}

void fetcher::fetch(parcel& offered, const memory_part& into) noexcept {
  direct_path* const path = core_.carrier().direct();
  offered.unfinished = offered.offer.count;
  check_usable(into.data, into.size);
  byte_view enclosed = offered.enclosed;
  std::size_t filled = 0;
  for (std::size_t index = 0; index < offered.jobs.size(); ++index) {
    const message_offer::piece& piece = offered.offer.pieces[index];
    copy_bytes(into.data + filled, enclosed.first(piece.gap));
    enclosed = enclosed.subspan(piece.gap);
    piece_job& job = offered.jobs[index];
    job.owner = &offered;
    job.local = job.touched = into.slice(filled + piece.gap, piece.size);
    job.remote = piece.place;
    job.id = message_offer::piece_id(offered.number, index);
    job.of_offer = true;
    job.offer = offered.number;
    job.set_range({0, 0, piece.size});
    const auto ready = path->prepare(job);
    job.direct = ready.has_value();
    if (!ready) core_.note_fallback(ready.error());
    core_.started_transfers().requests.add(job);
    filled += piece.gap + piece.size;
  }
  copy_bytes(into.data + filled, enclosed);
}

void fetcher::piece_job::on_done() noexcept {
  unlink();
  registration.reset();
  owner->copied |= !direct;
  if (--owner->unfinished == 0) owner->home->hand_on();
}

void fetcher::piece_job::on_recalled() noexcept {
  owner->home->core_.started_transfers().requests.repeat_with_frames(*this);
}

void fetcher::hand_on() noexcept {
  while (!empty() && parcels_.front().started && parcels_.front().unfinished == 0) {
    const std::unique_ptr<parcel> whole(&parcels_.pop_front());
    --count_;
    if (!hand_on(*whole)) return core_.fail(input_.problem());
    input_.control_.post(frame_type::fetched, whole->number + 1);
    // Before the next, whose borrower must be first in line by then.
    input_.serve();
  }
  input_.update_fast_path();
  if (grace_.running()) end_grace_if_served();
  if (!empty()) plan();
  core_.continue_closing();
}

bool fetcher::hand_on(parcel& whole) noexcept {
  if (whole.announced) input_.claim_.drop();
  if (!take_from_borrower(whole)) return false;
  if (!whole.copied && (whole.storage || whole.borrower != nullptr))
    ++core_.counters().zero_copy_receives;
  bool taken =
      input_.take_whole(std::move(whole.storage), whole.size, whole.announced, whole.borrower);
  for (; taken && whole.followers > 0; --whole.followers) {
    const queued_message next = behind_.front();
    behind_.pop();
    taken = input_.enqueue(next);
  }
  return taken;
}

/// Since the fetch began, a receive before its borrower may have been cancelled, or have given its
/// message back. This message is then not the borrower's after all.
bool fetcher::take_from_borrower(parcel& whole) noexcept {
  if (whole.borrower == nullptr ||
      (!input_.has_message() && input_.pending().first() == whole.borrower))
    return true;
  return move_to_own_memory(whole) || input_.lack_memory(whole.size);
}

bool fetcher::move_to_own_memory(parcel& borrowed) noexcept {
  borrowed.storage = input_.pool_.take(borrowed.size);
  if (!borrowed.storage) return false;
  const std::span left = std::exchange(borrowed.borrower, nullptr)->into.first(borrowed.size);
  copy_bytes(borrowed.storage->data, left);
  for (piece_job& job : borrowed.jobs)
    job.local =
        job.touched = {borrowed.storage->data + (job.local.data - left.data()), job.local.size};
  borrowed.copied = true;
  return true;
}

fetcher::parcel* fetcher::filling(const receive_request& asking) const noexcept {
  parcel* each = parcels_.first();
  while (each != nullptr && each->borrower != &asking) each = parcels_.after(*each);
  return each;
}

bool fetcher::hurry(receive_request& asking) noexcept {
  parcel* const borrowed = filling(asking);
  if (borrowed == nullptr) return false;
  const bool by_card =
      core_.card() != nullptr && std::ranges::any_of(borrowed->jobs, [](const piece_job& job) {
        return job.direct || job.card_has_touched;
      });
  if (!by_card && move_to_own_memory(*borrowed)) {
    if (borrowed->announced) input_.claim_.seize(borrowed->size);
    return false;
  }
  asking.hurried = true;
  core_.start_grace(grace_);
  return true;
}

void fetcher::end_grace_if_served() noexcept {
  const receive_request* each = input_.pending().first();
  while (each != nullptr && !each->hurried) each = input_.pending_.after(*each);
  grace_.stop();
  // The card is making progress, so the next has its whole time.
  if (each != nullptr) core_.start_grace(grace_);
}

void fetcher::stop() noexcept {
  while (!empty()) const std::unique_ptr<parcel> dropped(&parcels_.pop_front());
  count_ = 0;
  behind_.clear();
  patience_.stop();
  grace_.stop();
  hand_on_later_.unlink();
}

}  // namespace rdmio::detail
