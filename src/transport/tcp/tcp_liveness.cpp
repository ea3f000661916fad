#include "transport/tcp/tcp_liveness.hpp"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

namespace rdmio::detail {
namespace {

using std::chrono::milliseconds;

/// TCP_RTO_MAX_MS, from Linux 6.15. Older kernels refuse it.
constexpr int longest_retransmission_option = 44;
constexpr int most_keepalives = 127;
constexpr std::chrono::seconds shortest_with_keepalive(3);

void set(int socket, int level, int option, std::int64_t value) noexcept {
  const auto narrow = static_cast<int>(value);
  ::setsockopt(socket, level, option, &narrow, sizeof narrow);
}

bool has_undelivered(int socket, tcp_info& info) noexcept {
  int undelivered = 0;
  socklen_t size = sizeof info;
  return ::ioctl(socket, SIOCOUTQ, &undelivered) == 0 && undelivered > 0 &&
         ::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) == 0;
}

}  // namespace

tcp_liveness::tcp_liveness(int socket, duration peer_timeout) noexcept
    : socket_(socket), timeout_(peer_timeout), stall_(peer_timeout) {
  const std::int64_t whole_ms = std::chrono::floor<milliseconds>(peer_timeout).count();
  // Keepalive gives up after 70%, which leaves time for the checks if a write stops it just before.
  const auto idle = std::max<std::int64_t>(1, whole_ms * 3 / 10'000);
  const auto interval = std::max<std::int64_t>(1, whole_ms / 10'000);
  set(socket, IPPROTO_TCP, TCP_KEEPIDLE, idle);
  set(socket, IPPROTO_TCP, TCP_KEEPINTVL, interval);
  // Beside our own probes, keepalive is only for the peer's `stall_watch` to hear.
  set(socket, IPPROTO_TCP, TCP_KEEPCNT,
      needs_probes() ? most_keepalives : (whole_ms * 7 / 10'000 - idle) / interval);
  set(socket, SOL_SOCKET, SO_KEEPALIVE, peer_timeout >= shortest_with_keepalive ? 1 : 0);
  // Probes of a closed window would otherwise slow down to one in two minutes.
  set(socket, IPPROTO_TCP, longest_retransmission_option,
      std::clamp<std::int64_t>(whole_ms / 4, 1000, 120'000));
}

tcp_liveness::finding tcp_liveness::check() noexcept {
  tcp_info info{};
  if (!has_undelivered(socket_, info)) {
    was_unanswered_ = false;
    return finding::all_delivered;
  }
  if (info.tcpi_unacked == 0 && info.tcpi_backoff > 0 &&
      stall_.peer_fell_silent({.age = milliseconds(info.tcpi_last_data_sent),
                               .bytes_moved = info.tcpi_bytes_acked + info.tcpi_bytes_received,
                               .segments_in = info.tcpi_segs_in,
                               .probes_sent = info.tcpi_backoff,
                               .probe_unanswered = info.tcpi_probes > 0})) {
    return finding::dead;
  }
  // A live peer may leave one window probe unanswered, because it limits the rate of such answers.
  const bool unanswered =
      info.tcpi_probes >= 2 ||
      (info.tcpi_unacked > 0 && info.tcpi_last_data_sent < info.tcpi_last_ack_recv);
  const milliseconds silence(std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
  // Twice in a row, because the first question after a long quiet may have left only just now.
  const bool twice = std::exchange(was_unanswered_, unanswered) && unanswered;
  return twice && silence >= timeout_ * 3 / 4 ? finding::dead : finding::waiting;
}

std::optional<bool> tcp_liveness::is_silent() noexcept {
  const auto before = std::exchange(segments_in_, std::nullopt);
  tcp_info info{};
  if (!has_undelivered(socket_, info)) return std::nullopt;
  // With room in the peer's window, bytes stay unsent only if there is no route.
  if (info.tcpi_unacked > 0 || info.tcpi_snd_wnd >= info.tcpi_snd_mss)
    segments_in_ = info.tcpi_segs_in;
  return before && before == segments_in_;
}

}  // namespace rdmio::detail
