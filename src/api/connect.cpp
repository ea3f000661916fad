#include <rdmio/connection.hpp>
#include <rdmio/loop.hpp>

#include "api/connection_access.hpp"
#include "base/back_off.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/opening/path_choice.hpp"
#include "connection/opening/settings.hpp"
#include "connection/stats/stats_registry.hpp"
#include "loop/workers.hpp"

namespace rdmio {
namespace detail {
namespace {

using namespace std::chrono_literals;

static_assert(std::is_trivially_copyable_v<connect_options>);

constexpr duration first_pause = 5ms;
constexpr duration longest_pause = 250ms;

/// One call of `connect`, from the name to the connection.
class connector {
 public:
  connector(loop_core& owner, const connect_settings& settings)
      : loop_(owner), settings_(settings), deadline_(later(owner.now(), settings.timeout)) {}

  task<result<connection>> run() {
    for (back_off pauses(first_pause, longest_pause, loop_.now());;) {
      auto made = co_await try_once();
      if (made || !worth_retrying(made.error())) co_return made;
      last_failure_ = made.error();
      const auto waited = co_await loop_.sleep(pauses.next());
      if (!waited) co_return failure(waited.error());
    }
  }

  error explain(const error& cause) const {
    std::string context = "cannot connect to " + to_string(settings_.server);
    // The option overrides routing, so it may well be why the server cannot be reached.
    if (transport_of(settings_.server.scheme).kind == transport_kind::rdma &&
        !settings_.link.device_name.empty())
      context += " through " + quote(settings_.link.device_name);
    if (settings_.server.host.contains('%') &&
        (cause == errc::unreachable || cause == errc::timed_out))
      context += " (is its zone the interface that leads there?)";
    if (cause != errc::timed_out || loop_.now() < deadline_) return in_context(context, cause);
    const std::string detail = last_failure_ ? "; the last try gave: " + last_failure_->message()
                                             : std::string(" while ") + step_;
    return {errc::timed_out,
            context + ": timed out after " + format_duration(settings_.timeout) + detail};
  }

 private:
  static bool may_pass(const error& cause) noexcept {
    return cause == errc::refused || cause == errc::unreachable || cause == errc::peer_lost ||
           cause.system_errno() == EADDRNOTAVAIL;
  }

  /// A kernel's queue of clients fills up in a crowd, however fast the server takes from it. TCP
  /// tries again by itself then.
  bool worth_retrying(const error& cause) const {
    if (settings_.retry) return may_pass(cause);
    return cause == errc::refused && cause.system_errno() == EAGAIN &&
           deadline_ - loop_.now() > settings_.timeout / 2;
  }

  /// Of several addresses' failures: what the server said, then what may pass, then the rest.
  static int weight(const error& cause) noexcept {
    if (cause == errc::timed_out || cause == errc::no_device) return 0;
    if (cause == errc::unreachable) return 1;
    return may_pass(cause) ? 2 : 3;
  }

  task<result<connection>> try_once() {
    auto found = co_await find_path();
    if (!found) co_return failure(found.error());
    step_ =
        settings_.server.scheme == url_scheme::verbs
            ? "waiting for a first packet over the RDMA fabric (are both cards on the same one?)"
            : "waiting for the server's reply";
    auto greeting = found->talk->greet(settings_.greeting, found->reason);
    auto opened = co_await greeting;
    if (!opened) co_return failure(opened.error());
    co_return connection_access::wrap(std::move(*opened));
  }

  task<result<std::vector<ip_address>>> look_up() {
    const url& server = settings_.server;
    if (const auto zoned = check_zone(server.host); !zoned) co_return failure(zoned.error());
    if (const auto literal = ip_address::from_literal(server.host, server.port))
      co_return std::vector(1, *literal);
    step_ = "looking up the host name";
    auto looking =
        run_blocking(loop_, [server] { return ip_address::look_up(server.host, server.port); });
    co_return co_await looking;
  }

  task<result<dialled_link>> find_path() {
    const url& server = settings_.server;
    if (server.scheme == url_scheme::shm) {
      auto opening = open_path(loop_, server.scheme, {{}, server.host}, settings_.link, deadline_);
      co_return co_await opening;
    }
    const auto addresses = co_await look_up();
    if (!addresses) co_return failure(addresses.error());
    step_ = "waiting for the server to answer";

    std::optional<error> best_failure;
    for (std::size_t i = 0; i < addresses->size(); ++i) {
      // A silent address must leave time for the others.
      const auto left = static_cast<duration::rep>(addresses->size() - i);
      const duration share = (deadline_ - loop_.now()) / left;
      auto opening = open_path(loop_, server.scheme, {(*addresses)[i]}, settings_.link,
                               later(loop_.now(), share))
                         .timeout(left == 1 ? duration::max() : share);
      auto found = co_await opening;
      if (found) co_return found;
      // Fails if it was the caller who gave up.
      const auto going = co_await loop_.yield();
      if (!going) co_return failure(going.error());
      if (!best_failure || weight(found.error()) > weight(*best_failure))
        best_failure = found.error();
    }
    co_return failure(*best_failure);
  }

  loop_core& loop_;
  const connect_settings& settings_;
  time_point deadline_;
  const char* step_ = "waiting for the server to answer";
  std::optional<error> last_failure_;
};

task<result<connection>> connect_with(loop& owner, result<connect_settings> settings) {
  if (!settings) co_return failure(settings.error());
  connector attempt(core_of(owner), *settings);
  auto made = co_await attempt.run().timeout(settings->timeout);
  if (made) co_return made;
  const error cause = attempt.explain(made.error());
  core_of(owner).use<stats_registry>().connect_failed(cause);
  co_return failure(cause);
}

}  // namespace
}  // namespace detail

task<result<connection>> connect(loop& owner, std::string_view url,
                                 const connect_options& options) {
  // Not a coroutine itself, so that the caller's text is copied before this returns.
  auto connecting = detail::connect_with(
      owner, detail::or_out_of_memory([&] { return detail::settle(url, options); }));
  connecting.set_home(detail::core_of(owner));
  return connecting;
}

}  // namespace rdmio
