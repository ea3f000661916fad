#include "connection/opening/path_choice.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "connection/opening/route_race.hpp"
#include "connection/opening/settings.hpp"

namespace rdmio::detail {
namespace {

/// The most time that one transport gets while there is another to fall back on.
constexpr duration longest_try = std::chrono::seconds(4);
/// How long the best route is tried alone. It is longer if the meeting was slow, so that the
/// clients of a busy server do not add to its load.
constexpr duration least_head_start = std::chrono::milliseconds(300);

task<result<dialled_link>> open_with(url_scheme scheme, loop_core& owner, endpoint server,
                                     const link_settings& settings,
                                     std::optional<ip_address> source = std::nullopt) {
  auto talk = std::make_unique<handshake>(owner, settings);
  link_settings for_dial = settings;
  for_dial.source = source;
  auto dialling = transport_of(scheme).dial(owner, server, for_dial, *talk);
  auto opened = co_await dialling;
  if (const auto attached = talk->attach(std::move(opened)); !attached)
    co_return failure(attached.error());
  talk->secure({true, settings.own_credentials, settings.name_to_verify});
  dialled_link found;
  found.talk = std::move(talk);
  co_return found;
}

/// Opens a route that the server offered, and checks that it leads to that very listener.
task<result<dialled_link>> prove(loop_core& owner, const candidate& way, const routes& known,
                                 const link_settings& settings) {
  const route& offer = *way.offer;
  const auto address = parse_url(offer.text);
  const bool is_shm = offer.kind == transport_kind::shm;
  const auto server = is_shm ? std::nullopt : address_of(offer);
  if (!address || (is_shm ? address->scheme != url_scheme::shm : !server)) {
    co_return failure(errc::protocol, "the server offered a malformed address");
  }
  auto opening = open_with(is_shm ? url_scheme::shm : url_scheme::rdma, owner,
                           {server.value_or(ip_address()), address->host}, settings, way.source);
  auto found = co_await opening;
  if (!found && is_shm && found.error().system_errno() == ECONNREFUSED) {
    co_return failure(errc::unreachable,
                      "the server's shared memory cannot be reached: it is on another host or in "
                      "another network namespace");
  }
  if (!found) co_return found;
  const auto answer = co_await found->talk->survey(false);
  if (!answer) co_return failure(answer.error());
  if (answer->listener_id != known.listener_id)
    co_return failure(errc::unreachable, to_string(*address) + " leads to another listener");
  co_return found;
}

/// Why `kind` is not worth a try, or nothing.
std::optional<std::string> obstacle(transport_kind kind, const routes& known,
                                    const link_settings& settings) {
  if (!allows(settings.transports, kind)) return "this end's transports option forbids it";
  const auto entry = std::ranges::find(known.entries, kind, &route::kind);
  if (entry == known.entries.end()) return "the server does not offer it";
  if (!entry->offered) return "the server does not offer it: " + printable(entry->text);
  return std::nullopt;
}

task<result<dialled_link>> try_transport(loop_core& owner, transport_kind kind, const routes& known,
                                         const link_settings& settings, duration head_start,
                                         duration time) {
  if (const auto why = obstacle(kind, known, settings)) co_return failure(errc::unsupported, *why);
  const auto best_first = order_routes(owner, known, kind, settings);
  auto racing = race_routes(
      owner, best_first, [&](const candidate& way) { return prove(owner, way, known, settings); },
      std::min(head_start, time / 4), time);
  co_return co_await racing;
}

task<result<dialled_link>> choose_path(loop_core& owner, endpoint server,
                                       const link_settings& settings, time_point deadline) {
  const time_point began = owner.now();
  auto dialling = open_with(url_scheme::tcp, owner, server, settings);
  auto meeting = co_await dialling;
  if (!meeting) co_return meeting;
  const auto known = co_await meeting->talk->survey(true);
  if (!known) co_return failure(known.error());
  const duration head_start = std::max(least_head_start, 4 * (owner.now() - began));

  const auto against_tcp = obstacle(transport_kind::tcp, *known, settings);
  std::string reasons;
  const auto note = [&reasons](transport_kind kind, const std::string& why) {
    reasons += (reasons.empty() ? "" : "; ") + std::string(to_string(kind)) + ": " + why;
  };
  constexpr std::array better_transports{transport_kind::shm, transport_kind::rdma};
  for (const transport_kind kind : better_transports) {
    const duration left = deadline - owner.now();
    const bool last_chance = kind == transport_kind::rdma && against_tcp;
    const duration time = last_chance ? left - left / 16 : std::min(left / 2, longest_try);
    auto found = co_await try_transport(owner, kind, *known, settings, head_start, time);
    if (found) {
      found->reason = reasons;
      if (const auto own = address_in(meeting->talk->description().local_address))
        found->talk->set_meeting_point({*own, server.address});
      co_return found;
    }
    // Fails if it was the caller who gave up.
    const auto going = co_await owner.yield();
    if (!going) co_return failure(going.error());
    note(kind, found.error().message());
  }

  if (against_tcp) {
    note(transport_kind::tcp, *against_tcp);
    co_return failure(errc::unsupported,
                      "no allowed transport reaches the server (" + reasons + ")");
  }
  // The server may have tired of waiting.
  if (meeting->talk->broken()) {
    dialling = open_with(url_scheme::tcp, owner, server, settings);
    meeting = co_await dialling;
  }
  if (meeting) meeting->reason = reasons;
  co_return meeting;
}

}  // namespace

task<result<dialled_link>> open_path(loop_core& owner, url_scheme scheme, endpoint server,
                                     const link_settings& settings, time_point deadline) {
  if (scheme == url_scheme::automatic)
    return choose_path(owner, std::move(server), settings, deadline);
  return open_with(scheme, owner, std::move(server), settings);
}

}  // namespace rdmio::detail
