// The part of `tcp_link` that finds a dead peer, and makes way for another link.

#include "base/failure.hpp"
#include "base/text.hpp"
#include "transport/tcp/tcp_link.hpp"

namespace rdmio::detail {

/// It may have lost a part of a frame, so no other link can go on from here.
void tcp_link::lack_memory(const char* what) noexcept {
  capabilities_.replay = false;
  lose({errc::no_resources, what});
}

void tcp_link::lose_to(int number) noexcept {
  gave_up_ |= number == ETIMEDOUT || number == EHOSTUNREACH || number == ENETUNREACH;
  if (number == ENOMEM || number == ENOBUFS)
    return lose(error::from_errno(number, "the socket has failed"));
  lose({errc::peer_lost, text_of(error::from_errno(number, "the peer has died or the link is cut")),
        number});
}

void tcp_link::check_peer_later() noexcept {
  if (liveness_timer_.running()) return;
  liveness_timer_.start(loop(), liveness_.check_interval(),
                        continuation::to<&tcp_link::check_peer>(this));
}

void tcp_link::check_peer() noexcept {
  switch (liveness_.check()) {
    case tcp_liveness::finding::dead:
      gave_up_ = true;
      return lose(worded(
          errc::peer_lost,
          [this] {
            return "the peer's host has not answered within peer_timeout (" +
                   format_duration(liveness_.timeout()) + "): the link is cut or the host is down";
          },
          ETIMEDOUT));
    case tcp_liveness::finding::waiting: return check_peer_later();
    case tcp_liveness::finding::all_delivered:
      if (liveness_.needs_probes() && usable()) events().on_receipt_due();
  }
}

bool tcp_link::is_silent(bool waiting) noexcept {
  // That timer runs from a write until it has been delivered.
  const auto silent = usable() && liveness_timer_.running() ? liveness_.is_silent() : std::nullopt;
  if (!silent && waiting && usable()) events().on_receipt_due();
  if (!silent.value_or(false)) {
    silent_since_.reset();
  } else if (!silent_since_) {
    silent_since_ = loop().now();
  }
  return silent_since_.has_value();
}

duration tcp_link::patience_left() const noexcept {
  if (gave_up_) return {};
  const duration spent = silent_since_ ? loop().now() - *silent_since_ : duration();
  return std::max(liveness_.timeout() / 2 - spent, duration());
}

void tcp_link::keep_for_replay() noexcept {
  if (!had_memory([this] { sent_ = std::make_unique<replay_log>(pool_, bytes_sent_); }))
    lack_memory("no memory for a socket's output");
}

void tcp_link::align_counts(std::uint64_t received) noexcept {
  bytes_sent_ += -bytes_written() % 8;
  bytes_received_ += -received % 8;
}

void tcp_link::confirm(std::uint64_t bytes) noexcept {
  if (sent_) sent_->confirm(bytes);
}

link_remains tcp_link::suspend() noexcept {
  lose(errc::closed);
  drain_input();
  if (closed()) return {};
  link_remains left;
  had_memory([&] {
    std::vector<std::byte> frames = sent_ ? sent_->unconfirmed() : std::vector<std::byte>();
    frames.insert(frames.end(), unsent().begin(), unsent().end());
    left.unconfirmed = std::move(frames);
  });
  // So that the kernel does not go on sending over a link that is cut.
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  close();
  return left;
}

}  // namespace rdmio::detail
