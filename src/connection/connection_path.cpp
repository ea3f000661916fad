// The part of `connection_core` that gives up a path, and goes on over the next.

#include "base/failure.hpp"
#include "connection/connection_core.hpp"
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
  if (failover_ && path_is_up_)
    return lose_path({errc::peer_lost, "its queue pair was stopped to end a transfer"});
  // Not `timed_out`, which every later receive would give too, and which invites a retry.
  fail({errc::closed, "it was aborted, because a cancelled transfer could not be ended alone"});
}

void connection_core::replace_path(const error& cause) noexcept {
  failover_ ? lose_path(cause) : fail(cause);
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
  const bool may_pass = cause != errc::protocol && cause != errc::no_device;
  if (!failover_ || !may_pass || path_.peer_has_gone()) return on_peer_lost(cause);
  lose_path(cause);
}

void connection_core::on_peer_lost(const error& cause) noexcept {
  if (closing_ && sender_.end_confirmed()) return finish(errc::closed, ending::orderly);
  fail(cause);
}

void connection_core::lose_path(const error& cause) noexcept {
  if (!is_open() || path_.suspended()) return;
  const duration patience = path_.patience_left();
  path_is_up_ = false;
  if (transfers_) transfers_->bulk.cut();
  path_.suspend();
  if (is_open() && transfers_) transfers_->on_path_lost();
  if (is_open()) sender_.on_path_lost();
  if (is_open()) check_input(receiver_.on_path_lost());
  if (is_open()) failover_->search(cause, patience);
  continue_closing();
}

void connection_core::resume(link_ptr next, std::uint64_t peer_received, std::uint64_t peer_written,
                             bool dialled) noexcept {
  const auto resumed = path_.resume(std::move(next), peer_received, peer_written, dialled);
  if (!resumed) return fail(resumed.error());
  if (transfers_) transfers_->requests.on_peer_received(peer_received);
  if (is_open()) path_.on_room();
}

void connection_core::on_path_restored() noexcept {
  path_is_up_ = true;
  ++stats_.failovers;
  sender_.point_at(carrier());
  on_room();
}

}  // namespace rdmio::detail
