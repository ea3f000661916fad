#include "cli/doctor/trials.hpp"

#include <rdmio/rdmio.hpp>

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "cli/byte_block.hpp"
#include "cli/client.hpp"
#include "cli/console.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// The first fits any MTU, and the second none.
constexpr std::size_t small_trial = 64;
constexpr std::size_t large_trial = std::size_t{1} << 20;

enum class trial_step { connecting, small_message, large_message };

struct trial {
  /// The last that was begun.
  trial_step step = trial_step::connecting;
  std::optional<error> failed;
  transport_info path;
  std::size_t size = 0;
};

task<result<void>> echo_once(connection& peer, std::span<const std::byte> request) {
  const auto sent = co_await peer.send(request);
  if (!sent) co_return sent;
  const auto reply = co_await peer.receive();
  if (!reply) co_return failure(reply.error());
  co_return verify_echo(request, reply->bytes());
}

task<> echo_for_trial(listener& entrance) {
  auto peer = co_await entrance.accept();
  if (!peer) co_return;
  while (auto request = co_await peer->receive()) co_await peer->send(request->bytes());
  co_await peer->close();
}

trial run_trial(loop& owner, const std::string& address, duration timeout) {
  trial done;
  auto peer = owner.run(connect(owner, address, {.timeout = timeout}));
  if (!peer) {
    done.failed = peer.error();
    return done;
  }
  done.path = peer->transport();
  for (const trial_step step : {trial_step::small_message, trial_step::large_message}) {
    done.step = step;
    done.size = std::min(step == trial_step::small_message ? small_trial : large_trial,
                         peer->max_message_size());
    const byte_block request(done.size);
    fill_varied(request.span(), done.size);
    const auto echoed = owner.run(echo_once(*peer, request.span()).timeout(timeout));
    if (!echoed) {
      done.failed = echoed.error();
      return done;
    }
  }
  // The replies have proved delivery, so how the connection ends changes nothing.
  (void)owner.run(peer->close().timeout(timeout));
  return done;
}

std::string what_happened(const trial& done) {
  if (!done.failed) {
    return fmt::format("a small message and one of {} came back intact over {}",
                       format_size(done.size), describe(done.path));
  }
  if (done.step == trial_step::connecting) return done.failed->message();
  return fmt::format("{} of {} did not come back: {}",
                     done.step == trial_step::small_message ? "it connects, but a message"
                                                            : "a small message works, but one",
                     format_size(done.size), done.failed->message());
}

std::optional<std::string> limit_fix(const error& cause) {
  // A server's lack of it arrives as a refusal.
  if (cause != errc::no_resources && !cause.message().contains("locked-memory"))
    return std::nullopt;
  return "sudo prlimit --pid $$ --memlock=unlimited --nofile=65536  # at both ends";
}

std::string serve_fix(url server) {
  if (server.scheme != url_scheme::shm) server.host = server.host.contains(':') ? "::" : "0.0.0.0";
  return fmt::format("rdmio serve '{}'  # on the server", to_string(server));
}

std::string remote_fix(const trial& done, const url& server, bool over_rdma) {
  const error& cause = *done.failed;
  if (cause == errc::no_device || cause == errc::access_denied)
    return "rdmio doctor  # at both ends, and fix what it finds";
  if (auto fix = limit_fix(cause)) return *fix;
  const bool silent = cause == errc::timed_out || cause == errc::peer_lost;
  if (done.step == trial_step::large_message && silent && done.path.kind != transport_kind::shm) {
    return "sudo ip link set INTERFACE mtu 1500  # at both ends: their MTUs or a switch's differ";
  }
  if (done.step != trial_step::connecting || !(silent || cause == errc::unreachable))
    return serve_fix(server);
  if (server.scheme == url_scheme::shm) return serve_fix(server);
  if (over_rdma) {
    return fmt::format(
        "ip route get {}  # it must use the card, and UDP port 4791 be open for RoCE", server.host);
  }
  return fmt::format("ping {}  # check the name and the route, then open TCP port {} on the server",
                     server.host, server.port);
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

/// One of the transports of `auto://`, which the server or the path need not have.
finding judge_choice(transport_kind kind, const trial& done, const url& server) {
  const std::string name = std::string(to_string(kind)) + ": ";
  if (!done.failed) return {severity::ok, name + what_happened(done)};
  if (done.step != trial_step::connecting || *done.failed != errc::unsupported) {
    return {severity::problem, name + what_happened(done),
            remote_fix(done, server, kind == transport_kind::rdma)};
  }
  const std::string text = name + reason_against(kind, done.failed->message());
  if (kind == transport_kind::rdma)
    return {severity::warning, text, "rdmio doctor  # at both ends, and fix what it finds"};
  if (kind == transport_kind::tcp) return {severity::warning, text, serve_fix(server)};
  return {severity::advice, text,
          fmt::format("rdmio doctor '{}'  # on the server's host, as its user", to_string(server))};
}

}  // namespace

finding try_loopback(const std::string& url, const std::string& query, duration timeout) {
  loop owner;
  trial done;
  if (auto entrance = listen(owner, url + query)) {
    task_group server(owner);
    server.spawn(echo_for_trial(*entrance));
    done = run_trial(owner, entrance->address() + query, timeout);
  } else {
    done.failed = entrance.error();
  }
  const std::string text = url.substr(0, url.find(':')) + ":// to itself: " + what_happened(done);
  if (!done.failed) return {severity::ok, text};
  std::string fix = "sudo ip link set lo up; sudo dmesg | tail  # or the driver says why";
  if (auto raise = limit_fix(*done.failed)) fix = *raise;
  return {severity::problem, text, fix};
}

result<findings> try_server(const std::string& url, duration timeout) {
  const auto server = parse_url(url);
  if (!server) return failure(server.error());
  loop owner;
  const trial plain = run_trial(owner, url, timeout);

  const bool has_choice =
      server->scheme == url_scheme::automatic && plain.step != trial_step::connecting &&
      std::ranges::none_of(server->query,
                           [](const auto& item) { return item.first == "transports"; });
  if (!has_choice) {
    if (!plain.failed) return findings{{severity::ok, what_happened(plain)}};
    return findings{{severity::problem, what_happened(plain),
                     remote_fix(plain, *server, server->scheme == url_scheme::rdma)}};
  }

  findings found;
  for (const auto kind : {transport_kind::shm, transport_kind::rdma, transport_kind::tcp}) {
    const std::string only =
        fmt::format("{}{}transports={}", trim(url), url.contains('?') ? '&' : '?', to_string(kind));
    const trial done = kind == plain.path.kind ? plain : run_trial(owner, only, timeout);
    found.push_back(judge_choice(kind, done, *server));
  }
  return found;
}

}  // namespace rdmio::cli
