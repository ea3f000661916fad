#pragma once

#include <rdmio/clock.hpp>

#include <optional>

#include "transport/tcp/stall_watch.hpp"

namespace rdmio::detail {

/// Tells a cut link from a paused peer by asking whether the peer's kernel still answers.
///
/// Keepalive covers an idle socket, but stops once data waits. TCP_USER_TIMEOUT covers that case,
/// but also kills a peer that is only not reading. So while data waits, this looks at TCP_INFO.
class tcp_liveness {
 public:
  enum class finding { all_delivered, waiting, dead };

  tcp_liveness(int socket, duration peer_timeout) noexcept;

  duration timeout() const noexcept { return timeout_; }
  duration check_interval() const noexcept { return timeout_ / 8; }
  /// Keepalive counts in whole seconds, and must have time to repeat a probe that was lost. With a
  /// shorter timeout the link must send probes of its own.
  bool needs_probes() const noexcept { return timeout_ < std::chrono::seconds(5); }

  finding check() noexcept;
  /// As `link::is_silent`. Nothing if all has been delivered.
  std::optional<bool> is_silent() noexcept;

 private:
  int socket_;
  duration timeout_;
  stall_watch stall_;
  bool was_unanswered_ = false;
  /// At the last `is_silent`, if an answer was owed then.
  std::optional<std::uint32_t> segments_in_;
};

}  // namespace rdmio::detail
