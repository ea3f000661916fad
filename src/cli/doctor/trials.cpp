#include "cli/doctor/trials.hpp"

#include <rdmio/rdmio.hpp>

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "base/url.hpp"
#include "cli/byte_block.hpp"
#include "cli/client.hpp"
#include "cli/console.hpp"
#include "cli/doctor/rail_trials.hpp"
#include "cli/doctor/remedies.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// The first fits any MTU, and the second none.
constexpr std::size_t small_trial = 64;
constexpr std::size_t large_trial = std::size_t{1} << 20;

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
  while (auto request = co_await peer->receive()) (void)co_await peer->send(request->bytes());
  (void)co_await peer->close();
}

/// Adds to `rails` what it finds of those, unless that is null.
trial run_trial(loop& owner, const std::string& address, duration timeout,
                findings* rails = nullptr) {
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
  if (rails != nullptr) std::ranges::move(try_rails(owner, *peer), std::back_inserter(*rails));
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

/// One of the transports of `auto://`, which the server or the path need not have.
finding judge_choice(transport_kind kind, const trial& done, const url& server, bool has_device) {
  const std::string name = std::string(to_string(kind)) + ": ";
  if (!done.failed) return {severity::ok, name + what_happened(done)};
  if (done.step == trial_step::connecting && *done.failed == errc::unsupported)
    return judge_passed_over(kind, done.failed->message(), server, has_device);
  return {severity::problem, name + what_happened(done), remote_fix(done, server, kind)};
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

result<findings> try_server(const std::string& url, duration timeout, bool has_device) {
  const auto server = parse_url(url);
  if (!server) return failure(server.error());
  loop owner;
  findings rails;
  const trial plain = run_trial(owner, url, timeout, &rails);

  const bool has_choice =
      server->scheme == url_scheme::automatic && plain.step != trial_step::connecting &&
      std::ranges::none_of(server->query,
                           [](const auto& item) { return item.first == "transports"; });
  findings found;
  if (!has_choice) {
    found.push_back(
        plain.failed ? finding{severity::problem, what_happened(plain), remote_fix(plain, *server)}
                     : finding{severity::ok, what_happened(plain)});
  }
  for (const auto kind : {transport_kind::shm, transport_kind::rdma, transport_kind::tcp}) {
    if (!has_choice) break;
    const std::string only =
        fmt::format("{}{}transports={}", trim(url), url.contains('?') ? '&' : '?', to_string(kind));
    const trial done = kind == plain.path.kind ? plain : run_trial(owner, only, timeout, &rails);
    found.push_back(judge_choice(kind, done, *server, has_device));
  }
  std::ranges::move(rails, std::back_inserter(found));
  return found;
}

}  // namespace rdmio::cli
