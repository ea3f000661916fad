// The part of `connection_core` that gives up a path, and goes on over the next.

#include "base/failure.hpp"
#include "connection/connection_core.hpp"
#include "connection/failover/silence_watch.hpp"
#include "connection/rails/rail_set.hpp"
#include "connection/rma/one_sided.hpp"

namespace rdmio::detail {

/// An atomic that the card has when it is stopped cannot be repeated, and may be another request's.
void connection_core::on_grace_ended() noexcept {
  if (!path_is_up_ || !transfers_ || transfers_->requests.finish_atomics()) return stop_transfers();
  if (transfers_->stop_timer.running()) return;
  transfers_->stop_timer.start(*loop_, wait_for_atomics(),
                               continuation::to<&connection_core::stop_transfers>(this));
}

void connection_core::on_atomics_done() noexcept {
  transfers_->stop_timer.start(*loop_, duration::zero(),
                               continuation::to<&connection_core::stop_transfers>(this));
}

void connection_core::stop_transfers() noexcept {
  if (failover_ && !is_rail_ && path_.suspended()) return release_transfers();
  if (failover_ && !is_rail_)
    return lose_path({errc::peer_lost, "its queue pair was stopped to end a transfer"});
  // Not `timed_out`, which every later receive would give too, and which invites a retry.
  fail({errc::closed, "it was aborted, because a cancelled transfer could not be ended alone"});
}

void connection_core::replace_path(const error& cause) noexcept {
  failover_ && !is_rail_ ? lose_path(cause) : fail(cause);
}

result<bool> connection_core::dial_for_bulk() noexcept {
  if (!failover_) return failure(errc::unsupported, "the peer takes no further queue pairs");
  return failover_->dial_for_bulk();
}

void connection_core::on_bulk_dialled(result<link_ptr> opened) noexcept {
  bulk().on_dialled(std::move(opened));
}

void connection_core::on_bulk_join(link_ptr opened, const join_record& answer) noexcept {
  had_memory([&] { transfers().bulk.on_joined(std::move(opened), encode(answer)); });
}

void connection_core::on_lost(error cause) noexcept {
  // Only a search can tell a peer that has gone from one that has lost a card.
  const bool may_pass =
      cause != errc::protocol && path_.newest().can().replay &&
      (has_alternatives() || (cause != errc::no_device && !path_.peer_has_gone()));
  if (!failover_ || is_rail_ || !may_pass) return on_peer_lost(cause);
  lose_path(cause);
}

void connection_core::on_peer_lost(const error& cause) noexcept {
  if (closing_ && sender_.end_confirmed()) return finish(errc::closed, ending::orderly);
  fail(cause);
}

void connection_core::lose_path(const error& cause) noexcept {
  if (is_rail_) return fail(cause);
  if (!is_open() || path_.suspended()) return;
  const duration patience = path_.patience_left();
  path_is_up_ = false;
  if (transfers_) transfers_->bulk.cut();
  path_.suspend();
  release_transfers();
  if (is_open()) failover_->search(cause, patience);
}

/// While the path is suspended: takes back what its card had, and ends what has been cancelled.
void connection_core::release_transfers() noexcept {
  if (is_open() && rails_) rails_->stripes().stop_cancelled();
  if (is_open() && transfers_) transfers_->on_path_lost();
  if (is_open()) sender_.on_path_lost();
  if (is_open()) check_input(receiver_.on_path_lost());
  // Only now, or another rail would be given the slices of a cancelled receive.
  if (is_open() && rails_) rails_->stripes().pump();
  continue_closing();
}

bool connection_core::has_alternatives() const noexcept {
  return is_rail_ || (failover_ && failover_->has_alternatives());
}

bool connection_core::waits_for_peer() const noexcept {
  return !sender_.rendezvous().idle() || (transfers_ && !transfers_->requests.idle());
}

void connection_core::on_routes_changed() noexcept {
  watch_path();
  if (rails_) rails_->on_routes_changed();
}

void connection_core::watch_path() noexcept {
  path_.newest().set_has_alternatives(has_alternatives());
  if (!has_alternatives()) return silence_.reset();
  if (!silence_) had_memory([this] { silence_ = std::make_unique<silence_watch>(*this); });
}

void connection_core::resume(link_ptr next, const join_record& said, const error& cause,
                             bool moved) noexcept {
  const auto resumed =
      path_.resume(std::move(next), said.received, said.written, failover_->is_client());
  if (!resumed) return fail(resumed.error());
  const link& taken = path_.newest();
  watch_path();
  if (silence_ && !moved && cause.system_errno() == ETIMEDOUT) silence_->be_more_patient();
  if (moved) {
    has_card_ = taken.direct() != nullptr;
    // Those of another card are neither tested nor claimed.
    tuning_.card_atomics = false;
    const bool described = had_memory([&] {
      description_.transport.kind = taken.description().transport.kind;
      description_.transport.device = taken.description().transport.device;
      description_.transport.reason =
          failover_->route().own->fallback ? "rdma: " + cause.message() : "";
    });
    if (!described) return fail(out_of_memory());
    if (rails_) rails_->on_path_moved();
  }
  if (transfers_) transfers_->requests.on_peer_received(said.received);
  if (is_open()) path_.on_room();
}

void connection_core::on_path_restored() noexcept {
  path_is_up_ = true;
  ++stats_.failovers;
  sender_.point_at(carrier());
  on_room();
}

}  // namespace rdmio::detail
