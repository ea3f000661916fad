#include "connection/rendezvous/rendezvous_receiver.hpp"

#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_receives.hpp"
#include "connection/gpu/gpu_sends.hpp"
#include "connection/gpu/message_runs.hpp"
#include "connection/rails/stripe.hpp"
#include "connection/rma/bulk_channel.hpp"
#include "memory/buffer_pool.hpp"

namespace rdmio::detail {
namespace {

/// How long an offer waits for a program that receives into its own memory, before it is fetched to
/// where it will have to be copied from.
constexpr duration wait_for_destination = std::chrono::milliseconds(1);
constexpr duration early_review_interval = std::chrono::milliseconds(250);

bool brings_memory(const receive_request* asking) noexcept {
  return asking != nullptr && (asking->what == receive_request::kind::message_into ||
                               asking->what == receive_request::kind::into_device);
}

}  // namespace

rendezvous_receiver::rendezvous_receiver(connection_context& owner, rendezvous_events& input)
    : context_(owner),
      input_(input),
      pool_(heap_pool::of(*owner.loop())),
      requester_(owner.requests()),
      behind_(behind_ends_, pool_),
      early_claim_(*owner.loop(), {}, {}) {
  hand_on_later_.next = {[](void* self) { static_cast<rendezvous_receiver*>(self)->hand_on(); },
                         this};
}

rendezvous_receiver::rendezvous_request::rendezvous_request(rendezvous_receiver& owner,
                                                            const terms& how)
    : terms(how),
      home(&owner),
      claim(*owner.context_.loop(), {}, continuation::to<&rendezvous_request::keep_claim>(this)) {}

void rendezvous_receiver::add(const message_offer& offer, byte_view enclosed, const terms& how,
                              reassembly_claim& claim) {
  auto made = std::make_unique<rendezvous_request>(*this, how);
  made->number = offers_++;
  made->size = offer.message_size();
  made->offer = offer;
  made->claim.take_over(claim);
  made->jobs = std::vector<piece_job>(offer.count);
  made->enclosed.assign(enclosed.begin(), enclosed.end());
  requests_.push_back(*made.release());
  ++count_;
}

bool rendezvous_receiver::add_behind(const queued_message& whole) noexcept {
  queued_message* const entry = behind_.push();
  if (entry == nullptr) return false;
  *entry = whole;
  rendezvous_request& last = requests_.back();
  ++last.followers;
  last.largest_follower = std::max<std::size_t>(last.largest_follower, whole.size);
  return true;
}

/// The receive that will get what comes after `passed` and its followers, or null if that is not
/// certain.
receive_request* rendezvous_receiver::skip(receive_request* asking,
                                           const rendezvous_request& passed) const noexcept {
  for (std::size_t i = 0; i <= passed.followers && asking != nullptr; ++i) {
    const std::size_t size = i == 0 ? passed.size : passed.largest_follower;
    const bool takes_one = asking->what == receive_request::kind::message ||
                           (brings_memory(asking) && asking->into.size() >= size);
    asking = takes_one ? input_.waiting_receives().after(*asking) : nullptr;
  }
  return asking;
}

bool rendezvous_receiver::should_wait(const receive_request* asking,
                                      const rendezvous_request& offered) const noexcept {
  if (input_.is_discarding()) return false;
  // One that is too small fails when its turn comes, and the next may do.
  if (brings_memory(asking) && asking->into.size() < offered.size) return true;
  return (asking == nullptr || !input_.may_fill(*asking)) && input_.expects_destination();
}

bool rendezvous_receiver::all_are_awaited() const noexcept {
  receive_request* asking = input_.waiting_receives().first();
  for (const rendezvous_request* each = requests_.first(); each != nullptr;
       each = requests_.after(*each)) {
    if (asking == nullptr) return false;
    asking = skip(asking, *each);
  }
  return true;
}

void rendezvous_receiver::plan() noexcept {
  receive_request* asking = input_.waiting_receives().first();
  for (rendezvous_request* each = requests_.first(); each != nullptr;
       each = requests_.after(*each)) {
    if (!each->started) {
      if (should_wait(asking, *each)) {
        if (each == requests_.first() && !patience_.running()) {
          patience_.start(*context_.loop(), wait_for_destination,
                          continuation::to<&rendezvous_receiver::stop_waiting>(this));
        }
        return;
      }
      patience_.stop();
      if (!start(*each, asking)) return input_.on_no_memory(each->size);
    }
    asking = skip(asking, *each);
  }
}

void rendezvous_receiver::stop_waiting() noexcept {
  input_.on_no_destination();
  plan();
}

bool rendezvous_receiver::start(rendezvous_request& offered, receive_request* asking) noexcept {
  offered.started = true;
  loop_core& loop = *context_.loop();
  if (input_.is_discarding()) {
    if (!hand_on_later_.linked()) loop.make_ready(hand_on_later_);
    return true;
  }
  // Registering ordinary memory for one message costs a card more than copying it.
  const bool by_card = context_.card() != nullptr && offered.keys_work;
  const bool on_gpu = asking != nullptr && asking->what == receive_request::kind::into_device;
  if (brings_memory(asking) && !fills(*asking) && (asking->home_region != nullptr || !by_card) &&
      input_.may_fill(*asking) && can_scatter(offered, runs_of(*asking))) {
    offered.borrower = asking;
    fetch(offered, {asking->into.data(), offered.size, asking->home_region, true, on_gpu});
    return true;
  }
  if (offered.announced && !offered.claim.held()) offered.keep_claim();
  if (by_card) {
    had_memory([&] {
      offered.storage = buffer_pool::for_messages(loop).take(offered.size).value_or(nullptr);
    });
  }
  if (!offered.storage) offered.storage = pool_.take(offered.size);
  if (!offered.storage) return false;
  fetch(offered, {offered.storage->data, offered.size, offered.storage->area, true});
  return true;
}

/// Only frames on shm do. Otherwise the message is fetched whole, and scattered from there.
bool rendezvous_receiver::can_scatter(rendezvous_request& offered,
                                      std::span<const transfer> runs) const noexcept {
  if (runs.empty()) return true;
  return context_.direct() != nullptr && !context_.has_card() &&
         offered.offer.pieces[0].size == offered.size && had_memory([&] {
           offered.runs = runs_within(runs, 0, offered.size, range_list::longest);
         });
}

void rendezvous_receiver::fetch(rendezvous_request& offered, const memory_part& into) noexcept {
  offered.unfinished = offered.offer.count;
  if (!into.on_device) check_usable(into.data, into.size);
  const auto place = [&](std::size_t offset, byte_view bytes) {
    if (!into.on_device) return copy_bytes(into.data + offset, bytes);
    if (!bytes.empty()) input_.fill_on_gpu(*offered.borrower, offset, bytes);
  };
  byte_view enclosed = offered.enclosed;
  std::size_t filled = 0;
  for (std::size_t index = 0; index < offered.jobs.size(); ++index) {
    const message_offer::piece& piece = offered.offer.pieces[index];
    place(filled, enclosed.first(piece.gap));
    enclosed = enclosed.subspan(piece.gap);
    piece_job& job = offered.jobs[index];
    job.owner = &offered;
    job.local = job.touched = into.slice(filled + piece.gap, piece.size);
    job.remote = piece.place;
    job.id = message_offer::piece_id(offered.number, index);
    job.of_offer = true;
    job.offer = offered.number;
    job.set_range({0, 0, piece.size});
    job.scatters = !offered.runs.empty();
    if (job.scatters) job.ranges = job.all_ranges = offered.runs;
    job.aimed = job.aim().value_or(false);
    requester_.add(job);
    filled += piece.gap + piece.size;
  }
  place(filled, enclosed);
}

result<bool> rendezvous_receiver::piece_job::aim() noexcept {
  connection_context& context = owner->home->context_;
  if (scatters) return true;
  worth_bulk = local.home != nullptr;
  if (aim_at_rails(context, local.size)) return true;
  return aim_at_offer(context, keys_work());
}

bool rendezvous_receiver::piece_job::keys_work() const noexcept { return owner->keys_work; }

bool rendezvous_receiver::piece_job::card_has_memory() const noexcept {
  if (striped) return striped->is_in_the_way();
  return owner->home->context_.card() != nullptr && (direct || card_has_touched);
}

void rendezvous_receiver::piece_job::on_done() noexcept {
  unlink();
  registration.reset();
  owner->copied |= !direct;
  if (--owner->unfinished == 0) owner->home->hand_on();
}

void rendezvous_receiver::piece_job::on_recalled() noexcept {
  owner->home->requester_.repeat_with_frames(*this);
}

void rendezvous_receiver::review_early_claim() noexcept {
  if (!input_.has_queued()) early_claim_.drop();
  // Receiving a queued message is too quick a path to tell us.
  if (early_claim_.held() && !early_review_.running()) {
    early_review_.start(*context_.loop(), early_review_interval,
                        continuation::to<&rendezvous_receiver::review_early_claim>(this));
  }
}

void rendezvous_receiver::hand_on() noexcept {
  while (!empty() && requests_.front().started && requests_.front().unfinished == 0) {
    const std::unique_ptr<rendezvous_request> whole(&requests_.pop_front());
    --count_;
    if (!hand_on(*whole)) return input_.on_no_memory(whole->size);
    // It serves receives, since the next one's borrower must be first in line when that is whole.
    input_.on_fetched(whole->number + 1);
  }
  review_early_claim();
  input_.on_offers_taken();
  if (grace_.running()) end_grace_if_served();
  if (!empty()) plan();
  context_.continue_closing();
}

bool rendezvous_receiver::hand_on(rendezvous_request& whole) noexcept {
  if (whole.early) {
    early_claim_.drop();
    early_claim_.take_over(whole.claim);
  }
  whole.claim.drop();
  if (!take_from_borrower(whole)) return false;
  if (!whole.copied && (whole.storage || whole.borrower != nullptr))
    ++context_.counters().zero_copy_receives;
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
bool rendezvous_receiver::take_from_borrower(rendezvous_request& whole) noexcept {
  if (whole.borrower == nullptr ||
      (!input_.has_queued() && input_.waiting_receives().first() == whole.borrower))
    return true;
  return move_to_own_memory(whole);
}

bool rendezvous_receiver::move_to_own_memory(rendezvous_request& borrowed) noexcept {
  borrowed.storage = pool_.take(borrowed.size);
  if (!borrowed.storage) return false;
  const std::span left = borrowed.borrower->into.first(borrowed.size);
  if (!copy_part(*context_.loop(), borrowed.storage->data, left, borrowed.borrower->home_region,
                 borrowed.runs)) {
    borrowed.storage.reset();
    return false;
  }
  borrowed.borrower = nullptr;
  for (transfer& each : borrowed.runs) each.local_offset = each.remote_offset;
  for (piece_job& job : borrowed.jobs) {
    job.local =
        job.touched = {borrowed.storage->data + (job.local.data - left.data()), job.local.size};
    job.withdrawn = job.worth_bulk = false;
    if (job.striped) job.striped->follow_local();
  }
  borrowed.copied = true;
  borrowed.cancelled = {};
  return true;
}

rendezvous_receiver::rendezvous_request* rendezvous_receiver::filling(
    const receive_request& asking) const noexcept {
  rendezvous_request* each = requests_.first();
  while (each != nullptr && each->borrower != &asking) each = requests_.after(*each);
  return each;
}

bool rendezvous_receiver::cancel(receive_request& asking, errc why) noexcept {
  rendezvous_request* const borrowed = filling(asking);
  if (borrowed == nullptr) return false;
  const bool by_card = std::ranges::any_of(borrowed->jobs, &piece_job::card_has_memory);
  if (!by_card && move_to_own_memory(*borrowed)) {
    if (borrowed->announced) borrowed->keep_claim();
    return false;
  }
  borrowed->cancelled = why;
  for (piece_job& job : borrowed->jobs) job.withdrawn = true;
  start_grace(*borrowed);
  return true;
}

void rendezvous_receiver::forget_keys() noexcept {
  grace_.stop();
  for (rendezvous_request* each = requests_.first(); each != nullptr; each = requests_.after(*each))
    each->keys_work = false;
}

std::pair<receive_request*, errc> rendezvous_receiver::take_cancelled() noexcept {
  for (rendezvous_request* each = requests_.first(); each != nullptr;
       each = requests_.after(*each)) {
    if (each->cancelled != errc{}) return {each->borrower, std::exchange(each->cancelled, {})};
  }
  return {};
}

void rendezvous_receiver::end_grace_if_served() noexcept {
  const rendezvous_request* each = requests_.first();
  while (each != nullptr && each->cancelled == errc{}) each = requests_.after(*each);
  grace_.stop();
  // The card is making progress, so the next has its whole time.
  if (each != nullptr) start_grace(*each);
}

void rendezvous_receiver::start_grace(const rendezvous_request& cancelled) noexcept {
  const bool needs_peer = std::ranges::any_of(cancelled.jobs, [](const piece_job& job) {
    return job.bulk || (job.striped && job.remote.address == 0);
  });
  context_.start_grace(grace_, needs_peer ? bulk_channel::wait_for_peer : duration::max());
}

void rendezvous_receiver::stop() noexcept {
  while (!empty()) const std::unique_ptr<rendezvous_request> dropped(&requests_.pop_front());
  count_ = 0;
  behind_.clear();
  early_claim_.drop();
  early_review_.stop();
  patience_.stop();
  grace_.stop();
  hand_on_later_.unlink();
}

}  // namespace rdmio::detail
