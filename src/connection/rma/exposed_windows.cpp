#include "connection/rma/exposed_windows.hpp"

#include <bit>
#include <random>

#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"
#include "connection/rails/rail_set.hpp"

namespace rdmio::detail {
namespace {

using window_stage = window_state::stage;

constexpr std::size_t largest_shared = std::size_t{1} << 30;

/// Random, so that the name of another connection's window names nothing here.
std::uint64_t first_window_id() {
  std::random_device entropy;
  return (std::uint64_t{entropy()} << 30 ^ entropy()) + 1;
}

/// Atomics keep to the path.
mirrored_bytes for_rails(const window_state& offered) noexcept {
  return {offered.id, offered.bytes, offered.allowed & rights::read_write};
}

}  // namespace

window_state::~window_state() {
  if (on_card) on_card->discard();
  if (table != nullptr) table->cut(*this);
}

scheduler& exposed_windows::loop() const noexcept { return *context_.loop(); }

result<void> exposed_windows::vet(const expose_request& added) const {
  const auto refuse = [](errc code, const std::string& why) {
    return failure(code, "cannot expose: " + why);
  };
  const memory_part& bytes = added.bytes;
  const bool atomic = grants(added.allowed, rights::atomic);
  if (bytes.size == 0) return refuse(errc::invalid_argument, "a window needs at least 1 byte");
  if (added.wants_pages && bytes.size > largest_shared)
    return refuse(errc::too_large, "a window of its own pages has at most 1 GiB");
  if (added.allowed == rights::none || !grants(all_rights, added.allowed))
    return refuse(errc::invalid_argument, "the rights must be read, write or atomic, or several");
  if (added.allowed != rights::read && !bytes.writable)
    return refuse(errc::access_denied, "the memory is read-only, so only rights::read is possible");
  if (gpu_behind(bytes) != nullptr && atomic)
    return refuse(errc::unsupported, "a GPU's memory takes no atomics");
  if (is_dmabuf(bytes) && (atomic || !context_.has_card()))
    return refuse(errc::unsupported, "a dma-buf can only be read and written, and only on RDMA");
  if (is_dmabuf(bytes) && added.allowed == rights::write) {
    return refuse(errc::unsupported,
                  "a dma-buf needs rights::read_write, since only a READ behind a write makes a "
                  "GPU's kernels see it");
  }
  if (atomic && reinterpret_cast<std::uintptr_t>(bytes.data) % sizeof(std::uint64_t) != 0)
    return refuse(errc::invalid_argument, "a window for atomics must start on an 8-byte boundary");
  if (unreleased_ - (test_window_ && test_window_->table != nullptr ? 1 : 0) >= max_windows) {
    return refuse(errc::no_resources, "the connection has its " + std::to_string(max_windows) +
                                          " windows, counting ended ones that the peer has yet to "
                                          "confirm (await `revoke` on some)");
  }
  return {};
}

result<void> exposed_windows::claim_atomics(window_state& added, bool by_card) {
  added.atomics = {};
  added.card_serves_atomics = false;
  if (!grants(added.allowed, rights::atomic)) return {};
  const bool as_processor = !by_card || context_.card()->has_global_atomics();
  auto claim =
      atomic_claim::make(added.bytes, as_processor ? "" : context_.description().transport.device);
  if (!claim) return failure(claim.error());
  added.atomics = std::move(*claim);
  added.card_serves_atomics = by_card && (as_processor || added.atomics.by_card());
  return {};
}

result<void> exposed_windows::prepare_key(window_state& added) {
  const rights by_card =
      added.card_serves_atomics ? added.allowed : added.allowed & rights::read_write;
  if (context_.card() == nullptr || by_card == rights::none ||
      (added.of_message && added.bytes.home == nullptr))
    return {};
  auto prepared = added.of_message
                      ? context_.card()->prepare_message(added.bytes)
                      : context_.card()->prepare_window(added.bytes, by_card, added.tries);
  if (prepared || prepared.error() != errc::would_block) added.tries.clear();
  if (!prepared && gpu_behind(added.bytes) != nullptr && prepared.error() != errc::would_block) {
    // The loop serves it with copies.
    if (added.bytes.size >= least_zero_copy) context_.note_fallback(prepared.error());
    return {};
  }
  if (!prepared) return failure(prepared.error());
  added.on_card = std::move(*prepared);
  added.on_card->settled = {[](void* state) {
                              auto& offered = *static_cast<window_state*>(state);
                              offered.table->on_settled(offered);
                            },
                            &added};
  return {};
}

/// Lets the card serve what it may. The loop serves the rest.
result<void> exposed_windows::give_key(window_state& added) {
  if (const auto open = added.gate.is_open(); !open || !*open)
    return failure(open ? error(errc::would_block) : open.error());
  auto step = claim_atomics(added, context_.tuning().card_atomics);
  if (!step) return step;
  if (added.card_serves_atomics && !test_window_) step = add_test_window();
  if (step) step = prepare_key(added);
  if (step ? added.has_remote_key() || !added.card_serves_atomics
           : step.error() != errc::unsupported || is_dmabuf(added.bytes) ||
                 added.id == test_window_id)
    return step;
  return claim_atomics(added, false);
}

result<void> exposed_windows::give_keys() noexcept {
  for (window_state* after = unkeyed_.first(); after != nullptr && context_.path_is_up();) {
    window_state& next = *std::exchange(after, unkeyed_.after(*after));
    const bool is_new = next.reached == window_stage::queued && next.id != test_window_id;
    const bool has_moved = !is_new && next.card_serves_atomics && !context_.tuning().card_atomics;
    if (auto claimed = or_out_of_memory(
            [&] { return has_moved ? claim_atomics(next, false) : result<void>(); });
        !claimed)
      return claimed;
    auto keyed = or_out_of_memory([&] { return is_new ? give_key(next) : prepare_key(next); });
    if (!keyed && keyed.error() == errc::would_block) continue;
    next.list_hook<window_state>::unlink();
    if (!keyed && is_new) {
      next.on_ended ? cut(next)
                    : next.creator->fail(loop(), in_context("cannot expose", keyed.error()));
      continue;
    }
    // Frames can serve any other window that has got no key.
    if (keyed && next.card_serves_atomics && !next.has_remote_key())
      keyed = failure(errc::unsupported);
    if (!keyed && (next.card_serves_atomics || is_dmabuf(next.bytes))) {
      return failure(worded(errc::no_resources, [&] {
        return "a window cannot get a key for the new queue pair: " + keyed.error().message();
      }));
    }
    next.id == test_window_id ? queued_.push_front(next) : queued_.push_back(next);
  }
  return {};
}

result<void> exposed_windows::give_pages(window_state& added) {
  const std::size_t size = added.bytes.size;
  direct_path* const direct = context_.direct();
  if (direct != nullptr && mapped_ < mapped_window::most &&
      mapped_bytes_ + size <= mapped_window::largest)
    added.on_card = direct->prepare_shared(added.id, size, added.own_pages);
  added.is_mapped = added.on_card != nullptr;
  if (!added.is_mapped) {
    auto made = pages::allocate(size);
    if (!made) return failure(made.error());
    added.own_pages = std::move(*made);
  }
  added.bytes.data = added.own_pages.bytes().data();
  return {};
}

result<void> exposed_windows::enqueue(window_state& added) {
  if (gpu_behind(added.bytes) != nullptr) context_.staging();
  auto keyed = context_.path_is_up() ? give_key(added) : failure(errc::would_block);
  if (!keyed && keyed.error() != errc::would_block) return keyed;
  revocations_.reserve(std::bit_ceil(unreleased_ + 1));
  windows_.emplace(added.id, &added);
  added.table = this;
  added.home = context_.loop();
  context_.loop()->attach(added);
  (keyed ? queued_ : unkeyed_).push_back(added);
  ++unreleased_;
  mapped_ += added.is_mapped ? 1 : 0;
  mapped_bytes_ += added.is_mapped ? added.bytes.size : 0;
  return {};
}

void exposed_windows::on_path_lost() noexcept {
  for (auto next = windows_.begin(); next != windows_.end();) {
    window_state& offered = *next++->second;
    offered.on_card.reset();
    offered.list_hook<window_state>::unlink();
    if (offered.reached <= window_stage::open) unkeyed_.push_back(offered);
    settle(offered);
  }
}

result<void> exposed_windows::add_test_window() {
  test_window_ = std::make_unique<window_state>();
  test_window_->id = test_window_id;
  test_window_->bytes = part_of(std::span(&test_word_, 1));
  test_window_->allowed = rights::atomic;
  auto queued = or_out_of_memory([this] { return enqueue(*test_window_); });
  if (!queued) test_window_.reset();
  return queued;
}

result<void> exposed_windows::submit(expose_request& added) {
  if (auto sound = vet(added); !sound) return sound;
  if (!added.bytes.on_device && !added.wants_pages)
    check_usable(added.bytes.data, added.bytes.size);
  if (next_id_ == 0) next_id_ = first_window_id();
  auto made = std::make_unique<window_state>();
  made->id = next_id_++;
  made->bytes = added.bytes;
  made->share = std::move(added.share);
  made->allowed = added.allowed;
  auto queued = added.wants_pages ? give_pages(*made) : result<void>();
  if (gpu* const device = gpu_behind(made->bytes))
    queued = made->gate.close(*context_.loop(), *device, context_.staging().waker());
  if (queued) queued = or_out_of_memory([&] { return enqueue(*made); });
  if (queued) {
    made->creator = &added;
    added.waiting = true;
    window_access::state(*added.outcome) = std::move(made);
  }
  pump();
  return queued ? queued : failure(in_context("cannot expose", queued.error()));
}

bool exposed_windows::mirror(window_state& added, const mirrored_bytes& original) noexcept {
  added.id = original.id;
  added.bytes = original.bytes;
  added.allowed = original.allowed;
  added.of_message = original.of_message;
  if (const gpu* const device = gpu_behind(added.bytes);
      device != nullptr && context_.card() != nullptr) {
    added.nearer =
        static_cast<std::int8_t>(std::to_underlying(original.from_path) -
                                 std::to_underlying(context_.card()->distance_to(*device)));
  }
  if (unreleased_ >= max_windows || !or_out_of_memory([&] { return enqueue(added); })) return false;
  pump();
  return true;
}

void exposed_windows::for_each_open(const mirror_visitor& visit) const noexcept {
  for (const auto& [id, offered] : windows_) {
    if (offered->reached == window_stage::opening || offered->reached == window_stage::open)
      visit(for_rails(*offered));
  }
}

void exposed_windows::on_mirror_ended(std::uint64_t id) noexcept {
  const auto known = windows_.find(id);
  if (known != windows_.end() && known->second->reached == window_stage::closing)
    on_settled(*known->second);
}

void exposed_windows::withdraw(expose_request& pending, errc why) noexcept {
  window_state& offered = *window_access::state(*pending.outcome);
  // A card that has been told to open it finishes as soon as the transfers before it have.
  if (offered.reached == window_stage::opening) return context_.start_grace(offered.deadline);
  offered.creator = nullptr;
  pending.fail(loop(), why);
}

void exposed_windows::pump() noexcept {
  for (; !revocations_.empty(); revocations_.pop_back()) {
    if (!send_number_frame(context_.carrier(), frame_type::revoke, revocations_.back())) return;
  }
  while (!queued_.empty() && announce(queued_.front())) settle(queued_.pop_front());
}

bool exposed_windows::announce(window_state& queued) noexcept {
  link& out = context_.carrier();
  constexpr std::size_t size = frame_size(window_record::wire_size);
  if (!out.reserve(size) || (queued.on_card && !context_.direct()->may_expose(1))) return false;
  if (queued.on_card) context_.direct()->expose(*queued.on_card);
  // That post may have lost the link.
  if (out.room() < size) return false;
  const std::uint8_t flags = queued.reached == window_stage::queued ? 0 : expose_renews;
  queued.reached = std::max(queued.reached, window_stage::opening);
  gpu* const device = gpu_behind(queued.bytes);
  window_record{queued.id,
                queued.bytes.size,
                queued.on_card ? queued.on_card->place : remote_place{},
                queued.allowed,
                queued.card_serves_atomics,
                is_dmabuf(queued.bytes),
                context_.has_card() && !queued.has_remote_key(),
                queued.on_card && queued.on_card->local_key,
                device != nullptr,
                device != nullptr && context_.started_staging().ring.serves(*device),
                queued.nearer}
      .encode(start_frame(out.cursor(), {window_record::wire_size, frame_type::expose, flags}));
  out.commit(size);
  if (rail_set* const rails = context_.rails(); rails != nullptr && flags == 0)
    rails->mirror(for_rails(queued));
  return true;
}

/// Moves on from opening or closing, now or when the card has.
void exposed_windows::settle(window_state& offered) noexcept {
  if (offered.card_is_busy()) return;
  if (offered.reached == window_stage::closing) {
    if (context_.rails() == nullptr || !context_.rails()->holds(offered.id)) forget(offered);
  } else if (offered.reached == window_stage::opening) {
    offered.reached = window_stage::open;
    offered.deadline.stop();
    if (offered.creator != nullptr) std::exchange(offered.creator, nullptr)->complete(loop());
    if (offered.revoke_once_open || (all_revoked_ && offered.id != test_window_id)) revoke(offered);
  }
}

void exposed_windows::on_settled(window_state& offered) noexcept {
  settle(offered);
  context_.continue_closing();
}

void exposed_windows::revoke(window_state& offered) noexcept {
  if (offered.on_ended && offered.reached == window_stage::queued) return cut(offered);
  offered.revoke_once_open = offered.on_ended.has_value();
  if (offered.reached != window_stage::open) return;
  offered.reached = window_stage::revoking;
  // It may be waiting for a new key.
  offered.list_hook<window_state>::unlink();
  offered.deadline.start(loop(), context_.tuning().grace_period,
                         {[](void* state) {
                            auto& overdue = *static_cast<window_state*>(state);
                            overdue.table->cut(overdue);
                          },
                          &offered});
  revocations_.push_back(offered.id);
  pump();
  if (rail_set* const rails = context_.rails()) rails->revoke(offered.id);
}

void exposed_windows::revoke_all() noexcept {
  if (std::exchange(all_revoked_, true)) return;
  for (const auto& [id, offered] : windows_) {
    if (id != test_window_id) revoke(*offered);
  }
}

bool exposed_windows::on_released(std::uint64_t id) noexcept {
  const auto known = windows_.find(id);
  // A window that has been cut is known only by count.
  if (known == windows_.end()) {
    if (unreleased_ <= windows_.size() - closing_) return false;
    --unreleased_;
    return true;
  }
  window_state& offered = *known->second;
  if (offered.reached != window_stage::revoking) return false;
  --unreleased_;
  ++closing_;
  // A peer that leaves a receive for bulk data unused must still be cut off in time.
  if (offered.has_remote_key()) offered.deadline.stop();
  offered.reached = window_stage::closing;
  if (offered.on_card) offered.on_card->close();
  settle(offered);
  return true;
}

void exposed_windows::cut(window_state& offered) noexcept {
  const bool in_peers_reach = offered.on_card && offered.reached != window_stage::queued;
  if (offered.card_is_busy() || (in_peers_reach && !offered.on_card->ends_at_once()))
    context_.stop_transfers();
  if (offered.table == nullptr) return;
  if (offered.reached == window_stage::queued) --unreleased_;
  if (offered.reached == window_stage::open) revocations_.push_back(offered.id);
  forget(offered);
  pump();
  context_.continue_closing();
}

void exposed_windows::forget(window_state& offered) noexcept {
  if (offered.reached == window_stage::closing) --closing_;
  offered.table = nullptr;
  mapped_ -= offered.is_mapped ? 1 : 0;
  mapped_bytes_ -= offered.is_mapped ? offered.bytes.size : 0;
  if (rail_set* const rails = context_.rails()) rails->cut(offered.id);
  offered.list_hook<window_state>::unlink();
  offered.deadline.stop();
  offered.on_card.reset();
  offered.tries.clear();
  offered.atomics = {};
  offered.gate = {};
  windows_.erase(offered.id);
  if (gpu_behind(offered.bytes) != nullptr) context_.end_copies(offered.id);
  offered.share = {};
  while (!offered.revokers.empty()) offered.revokers.front().complete(loop());
  if (offered.on_ended) (*offered.on_ended)();
}

exposed_bytes exposed_windows::reach(std::uint64_t id, std::uint64_t offset, std::uint64_t size,
                                     rights wanted) const noexcept {
  const auto known = windows_.find(id);
  if (known == windows_.end()) return {};
  const window_state& offered = *known->second;
  const bool allowed = offered.reached != window_stage::queued &&
                       offered.reached != window_stage::closing && !is_dmabuf(offered.bytes) &&
                       grants(offered.allowed, wanted) &&
                       fits_within(offset, size, offered.bytes.size);
  if (!allowed) return {};
  if (wanted == rights::atomic) check_usable(offered.bytes.data + offset, size);
  return {offered.bytes.data + offset, offered.on_card.get(), gpu_behind(offered.bytes)};
}

void exposed_windows::stop(const error& cause) noexcept {
  while (!windows_.empty()) {
    window_state& offered = *windows_.begin()->second;
    forget(offered);
    if (offered.creator != nullptr) offered.creator->fail(loop(), cause);
  }
  revocations_.clear();
}

}  // namespace rdmio::detail
