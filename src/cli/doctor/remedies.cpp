#include "cli/doctor/remedies.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>

#include "path/schemes.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

constexpr const char* both_ends_fix = "rdmio doctor  # at both ends, and fix what it finds";

std::string serve_fix(url server) {
  if (server.scheme != url_scheme::shm) server.host = server.host.contains(':') ? "::" : "0.0.0.0";
  return fmt::format("rdmio serve '{}'  # on the server", to_string(server));
}

/// The library says "shm: why; rdma: why; tcp: why".
std::string reason_against(transport_kind kind, const std::string& reasons) {
  const std::string label = std::string(to_string(kind)) + ": ";
  const auto start = reasons.find(label);
  if (start == std::string::npos) return reasons;
  const std::string rest = reasons.substr(start + label.size());
  const auto end = std::min(rest.find("; rdma: "), rest.find("; tcp: "));
  return end != std::string::npos ? rest.substr(0, end) : rest.substr(0, rest.rfind(')'));
}

std::string route_fix(const url& server) {
  const std::string meeting =
      server.scheme == url_scheme::verbs ? fmt::format("TCP port {} be open, ", server.port) : "";
  return fmt::format(
      "ip route get {}  # it must use the card, {}and UDP port 4791 be open for RoCE", server.host,
      meeting);
}

std::optional<std::string> user_fix(const std::string& cause, const url& server) {
  if (!cause.contains("allow_other_users")) return std::nullopt;
  return fmt::format("rdmio doctor '{}?allow_other_users=true'  # and the same in the server's URL",
                     to_string(server));
}

}  // namespace

std::optional<std::string> limit_fix(const error& cause) {
  // A server's lack, and any under auto://, arrives only as text.
  const std::string text = cause.message();
  if (cause.system_errno() == EMFILE || text.contains("ulimit -n"))
    return "sudo prlimit --pid $$ --nofile=65536";
  if (cause != errc::no_resources && !text.contains("locked-memory")) return std::nullopt;
  return "sudo prlimit --pid $$ --memlock=unlimited  # at both ends";
}

std::string remote_fix(const trial& done, const url& server, std::optional<transport_kind> tried) {
  const error& cause = *done.failed;
  if (auto fix = user_fix(cause.message(), server)) return *fix;
  if (cause == errc::access_denied && cause.system_errno() == 0)
    return "rdmio doctor --listen URL  # on the server: are both ends' credentials of one set?";
  if (cause == errc::no_device || cause == errc::access_denied) return both_ends_fix;
  if (auto fix = limit_fix(cause)) return *fix;
  const bool silent = cause == errc::timed_out || cause == errc::peer_lost;
  if (done.step == trial_step::large_message && silent && done.path.kind != transport_kind::shm)
    return "sudo ip link set INTERFACE mtu 1500  # at both ends: their MTUs or a switch's differ";
  if (done.step != trial_step::connecting) {
    return fmt::format(
        "sudo dmesg | tail  # at both ends: the server does not echo, or the path {}",
        cause == errc::protocol ? "corrupts data" : "fails");
  }
  if (cause == errc::rejected)
    return "rdmio doctor OTHER_URL  # the path works, but this server turns the doctor away";
  if (cause == errc::protocol)
    return "sudo ss -lp  # on the server: another program answers at that address";
  if (cause == errc::refused || server.scheme == url_scheme::shm) return serve_fix(server);
  if (!silent && cause != errc::unreachable) return both_ends_fix;
  if (tried == transport_kind::rdma ||
      detail::transport_of(server.scheme).kind == transport_kind::rdma)
    return route_fix(server);
  return fmt::format("ping {}  # check the name and the route, then open TCP port {} on the server",
                     server.host, server.port);
}

finding judge_passed_over(transport_kind kind, const std::string& reasons, const url& server,
                          bool has_device) {
  const std::string reason = reason_against(kind, reasons);
  const std::string text = std::string(to_string(kind)) + ": " + reason;
  if (kind == transport_kind::tcp) return {severity::warning, text, serve_fix(server)};
  if (kind == transport_kind::shm) {
    return {severity::advice, text,
            user_fix(reason, server)
                .value_or(fmt::format("rdmio doctor '{}'  # on the server's host, as its user",
                                      to_string(server)))};
  }
  if (!has_device || reason.starts_with("the server does not offer it"))
    return {severity::warning, text, both_ends_fix};
  return {severity::problem, text,
          limit_fix({errc::unsupported, reason}).value_or(route_fix(server))};
}

}  // namespace rdmio::cli
