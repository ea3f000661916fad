#include "connection/rma/user_transfer.hpp"

#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "base/text.hpp"
#include "connection/connection_core.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

/// The local bytes that the ranges name.
struct extent {
  std::size_t first = SIZE_MAX;
  std::size_t end = 0;
  std::size_t total = 0;
};

std::unexpected<error> refuse_order(const transfer_order& order, errc code,
                                    const std::string& why) {
  constexpr std::array names{"read", "write", "fetch_add", "compare_swap"};
  return failure(code,
                 std::string("cannot ") + names[static_cast<std::size_t>(order.what)] + ": " + why);
}

std::string describe(std::size_t size, std::uint64_t offset) {
  return format_size(size) + " at offset " + std::to_string(offset);
}

result<void> check_target(const transfer_order& order, const peer_window* target) {
  const remote_window& named = order.remote;
  if (target == nullptr || target->id == test_window_id) {
    return refuse_order(order, errc::access_denied,
                        "the peer has revoked this window, or never offered it on this connection");
  }
  if (!fits_within(window_access::offset(named), named.size(), target->size))
    return refuse_order(order, errc::access_denied,
                        "the window reaches past what the peer offered");
  const auto [needed, name] = order.what == transfer_kind::read ? std::pair(rights::read, "read")
                              : order.what == transfer_kind::write
                                  ? std::pair(rights::write, "write")
                                  : std::pair(rights::atomic, "atomic");
  if (!grants(target->allowed & named.rights(), needed))
    return refuse_order(order, errc::access_denied,
                        std::string("the window lacks rights::") + name);
  return {};
}

result<extent> check_ranges(const transfer_order& order) {
  const bool atomic = order.what >= transfer_kind::fetch_add;
  const auto ranges = order.batched ? order.batch : std::span(&order.single, 1);
  extent named;
  for (const transfer& range : ranges) {
    const auto which = [&] {
      return order.batched ? "range " + std::to_string(&range - ranges.data()) + ": " : "";
    };
    if (!fits_within(range.remote_offset, range.size, order.remote.size())) {
      return refuse_order(order, errc::access_denied,
                          which() + describe(range.size, range.remote_offset) +
                              " is outside the window of " + format_size(order.remote.size()));
    }
    if (!atomic && !fits_within(range.local_offset, range.size, order.local.size)) {
      return refuse_order(order, errc::invalid_argument,
                          which() + describe(range.size, range.local_offset) +
                              " is outside the local view of " + format_size(order.local.size));
    }
    if (range.size == 0) continue;
    named = {std::min(named.first, range.local_offset),
             std::max(named.end, range.local_offset + range.size), named.total + range.size};
  }
  if (atomic && (window_access::offset(order.remote) + order.single.remote_offset) % 8 != 0)
    return refuse_order(order, errc::invalid_argument, "the word is not on an 8-byte boundary");
  return named;
}

result<extent> check_order(const transfer_order& order, const peer_window* target, bool by_card) {
  if (const auto allowed = check_target(order, target); !allowed) return failure(allowed.error());
  if (order.what == transfer_kind::read && !order.local.writable && order.local.size > 0)
    return refuse_order(order, errc::invalid_argument, "the local memory is read-only");
  if (order.local.on_device && !by_card)
    return refuse_order(order, errc::unsupported, "a dma-buf works only on RDMA");
  if (order.local.on_device && target->keyless) {
    return refuse_order(
        order, errc::unsupported,
        "a dma-buf needs a window that the peer's card serves (set shared_keys there)");
  }
  return check_ranges(order);
}

}  // namespace

user_transfer::user_transfer(connection_core& owner, transfer_request& asking,
                             peer_window& target) noexcept
    : core_(owner), request_(&asking), target_(target) {
  const transfer_order& order = asking.order;
  what = order.what;
  local = order.local;
  operand = order.operand;
  desired = order.desired;
  id = target.id;
  base = window_access::offset(order.remote);
  remote = {target.place.address + base, target.place.key};
  direct = owner.card() != nullptr && !target.keyless;
  card_only = target.card_only || local.on_device || is_atomic();
  set_range(order.single);
  if (order.batched) ranges = order.batch;
}

result<void> user_transfer::submit(connection_core& owner, transfer_request& added,
                                   request_id starter) {
  if (auto cause = owner.output().barring(starter)) return failure(std::move(*cause));
  if (added.order.batched) added.order.batch = added.ranges;
  one_sided& parts = owner.transfers();
  peer_window* const target = parts.theirs.find(window_access::id(added.order.remote));
  const auto named = check_order(added.order, target, owner.card() != nullptr);
  if (!named) return failure(named.error());
  if (named->total == 0) return {};

  auto job = std::make_unique<user_transfer>(owner, added, *target);
  job->bytes_ = named->total;
  job->tie.request = starter;
  job->tie.connection = &owner;
  if (!job->is_atomic()) job->touched = job->local.slice(named->first, named->end - named->first);
  if (!job->local.on_device) check_usable(job->touched.data, job->touched.size);
  auto ready = job->is_atomic() ? job->choose_atomic_path() : result<void>();
  if (ready && job->direct) ready = owner.card()->prepare(*job);
  if (!ready) {
    if (job->card_only)
      return refuse_order(added.order, ready.error().kind(), ready.error().message());
    job->direct = false;
    if (ready.error() != errc::unsupported) owner.note_fallback(ready.error());
  }
  ++target->users;
  added.waiting = true;
  added.job = job.release();
  parts.requests.add(*added.job);
  return {};
}

result<void> user_transfer::choose_atomic_path() {
  direct = direct && target_.card_atomics;
  one_sided& parts = core_.transfers();
  return direct ? parts.requests.test_atomics(parts.theirs.find(test_window_id)) : result<void>();
}

void user_transfer::withdraw(errc why) noexcept {
  if (!issued && !cancelled_) {
    cancelled_ = why;
    requester& requests = core_.started_transfers().requests;
    if (barrier.linked()) {
      request_->unreported.request = tie.request;
      core_.output().bar(request_->unreported);
      requests.drop_behind(*this, why);
    }
    requests.truncate(*this);
    if (issued && in_flight == 0) return on_done();
  }
  if (card_has_touched && !is_atomic()) return core_.start_grace(grace_);
  std::exchange(request_, nullptr)->fail(*core_.loop(), why);
  if (what == transfer_kind::read) local.data = nullptr;
}

void user_transfer::on_write_cancelled(request_id starter, const error& cause) noexcept {
  if (starter != tie.request) return;
  cancelled_ = cause;
  core_.started_transfers().requests.truncate(*this);
  on_done();
}

void user_transfer::count() const noexcept {
  connection_stats& stats = core_.counters();
  ++(is_atomic() ? stats.atomics : what == transfer_kind::read ? stats.reads : stats.writes);
  if (!is_atomic())
    (what == transfer_kind::read ? stats.bytes_read : stats.bytes_written) += bytes_;
}

void user_transfer::on_done() noexcept {
  connection_core& owner = core_;
  one_sided& parts = owner.started_transfers();
  if (!cancelled_) count();
  if (request_ != nullptr && cancelled_) {
    request_->fail(*owner.loop(), *cancelled_);
  } else if (request_ != nullptr) {
    *request_->outcome = parts.requests.found_by(*this);
    request_->complete(*owner.loop());
  }
  parts.theirs.leave(target_);
  delete this;
  owner.continue_closing();
}

void user_transfer::on_failed(const error& cause) noexcept {
  if (request_ != nullptr) request_->fail(*core_.loop(), cause);
  delete this;
}

}  // namespace rdmio::detail
