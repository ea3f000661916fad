#include "connection/rma/user_transfer.hpp"

#include "base/failure.hpp"
#include "base/sanitizer.hpp"
#include "base/text.hpp"
#include "connection/connection_context.hpp"
#include "connection/gpu/gpu_staging.hpp"
#include "connection/rails/stripe.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {
namespace {

/// A job that only a card can do may be what fails each path.
constexpr int most_interruptions = 8;
/// Each range of bulk data takes a frame and two requests, which cost more than a smaller copy.
constexpr std::size_t least_bulk_range = std::size_t{4} << 10;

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
  if (is_dmabuf(order.local) && !by_card)
    return refuse_order(order, errc::unsupported,
                        "a dma-buf works only on RDMA, without encryption");
  if (is_dmabuf(order.local) && target->keyless) {
    return refuse_order(
        order, errc::unsupported,
        "a dma-buf needs a window that the peer's card serves (set shared_keys there)");
  }
  return check_ranges(order);
}

}  // namespace

user_transfer::user_transfer(one_sided& parts, transfer_request& asking,
                             peer_window& window) noexcept
    : context_(parts.context), parts_(parts), request_(&asking) {
  const transfer_order& order = asking.order;
  what = order.what;
  local = order.local;
  operand = order.operand;
  desired = order.desired;
  target = &window;
  id = window.id;
  base = window_access::offset(order.remote);
  independent = order.independent;
  remote_on_device = window.card_only || window.on_gpu;
  set_range(order.single);
  if (order.batched) ranges = all_ranges = order.batch;
}

result<void> user_transfer::submit(one_sided& parts, transfer_request& added, request_id starter) {
  const connection_context& owner = parts.context;
  if (auto cause = parts.output.barring(starter)) return detail::failure(std::move(*cause));
  if (added.order.batched) added.order.batch = added.ranges;
  peer_window* const target = parts.theirs.find(window_access::id(added.order.remote));
  const auto named = check_order(added.order, target, owner.has_card());
  if (!named) return detail::failure(named.error());
  if (named->total == 0) return {};

  auto job = std::make_unique<user_transfer>(parts, added, *target);
  job->bytes_ = named->total;
  // Registering ordinary memory for one transfer costs more than the copy that it would save.
  job->worth_bulk = !job->is_atomic() && job->local.home != nullptr &&
                    (named->total >= owner.tuning().zero_copy_threshold || job->local.on_device ||
                     target->on_gpu) &&
                    named->total / job->all_ranges.size() >= least_bulk_range;
  job->tie.request = job->barrier.starter = starter;
  job->tie.connection = added.connection;
  job->follows_own_write = owner.loop()->has_waiting_write(starter);
  if (!job->is_atomic()) job->touched = job->local.slice(named->first, named->end - named->first);
  if (!job->local.on_device) check_usable(job->touched.data, job->touched.size);
  if (gpu* const device = gpu_behind(job->local)) {
    parts.context.staging();
    const auto closed = job->gate_.close(
        *owner.loop(), *device, continuation::to<&user_transfer::on_gate_changed>(job.get()));
    if (!closed) return refuse_order(added.order, closed.error().kind(), closed.error().message());
  }
  const auto aimed = owner.path_is_up() ? job->aim() : false;
  if (!aimed) return refuse_order(added.order, aimed.error().kind(), aimed.error().message());
  job->aimed = *aimed;
  ++target->users;
  added.waiting = true;
  added.job = job.release();
  parts.requests.add(*added.job);
  return {};
}

void user_transfer::on_gate_changed() noexcept {
  parts_.requests.pump_soon();
  if (aimed || failure || !context_.path_is_up()) return;
  aimed = aim().value_or(false);
  if (aimed && !direct && !striped) stage(context_);
}

void user_transfer::fail_request() noexcept {
  transfer_request& failed = *std::exchange(request_, nullptr);
  failed.job = nullptr;
  failed.fail(*context_.loop(), *failure);
  if (gpu_behind(local) != nullptr) context_.started_staging().hold_back(failed, failed.waiting);
}

result<bool> user_transfer::aim() noexcept {
  if (auto open = gate_.is_open(); !open || !*open) return open;
  if (aim_at_rails(context_, bytes_)) return true;
  return aim_at_window(context_);
}

bool user_transfer::card_has_memory() const noexcept {
  if (is_striping()) return !striped->released;
  return direct && in_flight > 0 && !is_atomic();
}

void user_transfer::withdraw(errc why) noexcept {
  // What the card has been given whole may still succeed.
  if (!card_has_memory() || !issued || striped) parts_.requests.cut_short(*this, why);
  if (has_ended()) return on_done();
  if (request_ == nullptr) return;
  cancelled_ = why;
  withdrawn = true;
  const bool needs_peer = bulk || (striped && (!context_.has_card() || target->keyless));
  context_.start_grace(grace_, needs_peer ? bulk_channel::wait_for_peer : duration::max());
}

void user_transfer::on_cut_short() noexcept {
  if (is_ordered_write()) {
    request_->unreported.request = tie.request;
    parts_.output.bar(request_->unreported);
  }
  if (!card_has_memory()) fail_request();
}

void user_transfer::on_released() noexcept {
  grace_.stop();
  if (!may_land_late()) parts_.requests.release_barrier(*this);
  fail_request();
}

std::optional<error> user_transfer::on_interrupted() noexcept {
  if (cancelled_ != errc{}) return cancelled_;
  if (is_atomic()) {
    return error(errc::io_error,
                 "the queue pair stopped during this atomic, so it may or may not have been done");
  }
  if (interruptions < most_interruptions) return std::nullopt;
  return error(errc::io_error, "each queue pair that was given this transfer has stopped");
}

void user_transfer::count() const noexcept {
  connection_stats& stats = context_.counters();
  ++(is_atomic() ? stats.atomics : what == transfer_kind::read ? stats.reads : stats.writes);
  if (!is_atomic())
    (what == transfer_kind::read ? stats.bytes_read : stats.bytes_written) += bytes_;
}

void user_transfer::on_done() noexcept {
  connection_context& owner = context_;
  one_sided& parts = parts_;
  parts.requests.settle(*this);
  if (!failure) count();
  if (request_ != nullptr && failure) {
    fail_request();
  } else if (request_ != nullptr) {
    *request_->outcome = parts.requests.found_by(*this);
    request_->complete(*owner.loop());
  }
  parts.theirs.leave(*target);
  delete this;
  owner.continue_closing();
}

void user_transfer::on_failed(const error& cause) noexcept {
  if (request_ != nullptr) request_->fail(*context_.loop(), cause);
  delete this;
}

}  // namespace rdmio::detail
