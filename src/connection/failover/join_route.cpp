#include "connection/failover/join_route.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "connection/opening/handshake.hpp"

namespace rdmio::detail {
namespace {

constexpr duration longest_probe = std::chrono::seconds(1);

task<result<void>> dial_and_probe(loop_core& loop, join_route route, join_credentials own) {
  handshake talk(loop, route.own->settings);
  auto dialling = dial(loop, route, talk);
  if (auto opened = co_await dialling; !opened) co_return opened;
  auto joining = join(route, talk, join_kind::probe, own);
  const auto answer = co_await joining;
  co_return answer ? result<void>() : failure(answer.error());
}

}  // namespace

std::string join_route::describe() const {
  const card_address& from = own->at;
  const std::string& name = from.device.empty() ? from.interface : from.device;
  return (name.empty() ? "TCP" : name + " (" + from.address.host() + ')') + " to " + peer.host();
}

std::vector<join_route> pair_up(const std::list<join_endpoint>& own,
                                std::span<const join_address> theirs,
                                const ip_address& first_peer) {
  std::vector<join_route> peers;
  for (const join_address& each : theirs) {
    if (each.fallback || each.port == 0) continue;
    const bool is_first = &each == theirs.data();
    peers.push_back({nullptr,
                     is_first ? first_peer.with_port(each.port) : ip_address(each.host, each.port),
                     each.card, each.gigabits});
  }
  const bool on_one_host = own.front().at.address == first_peer.with_port(0);
  // Equals stay in the order of their coming.
  std::multimap<std::tuple<bool, bool, int>, join_route> ranked;
  for (const join_endpoint& from : own) {
    if (from.fallback || !from.works()) continue;
    const auto is_near = [&](const join_route& to) { return from.at.is_on_subnet_of(to.peer); };
    const bool guesses = from.scheme != url_scheme::tcp && std::ranges::none_of(peers, is_near);
    for (join_route to : peers) {
      const bool is_first = &from == &own.front() &&
                            to.peer.with_port(0) == first_peer.with_port(0) && to.peer_card == 0;
      // Many hosts have the same address on a bridge of their own.
      const bool is_own = !on_one_host && from.at.address == to.peer.with_port(0);
      if (!is_first &&
          (is_own || to.peer.family() != from.at.address.family() || !(guesses || is_near(to))))
        continue;
      to.own = &from;
      // Hosts are mostly cabled alike.
      ranked.insert({{!is_first, guesses, std::abs(to.peer_card - from.at.card)}, to});
    }
  }
  std::vector<join_route> routes;
  std::set<join_route::key> taken;
  for (const auto& [rank, each] : ranked) {
    if (taken.insert(each.cards()).second) routes.push_back(each);
  }
  return routes;
}

task<result<void>> dial(loop_core& loop, join_route route, handshake& talk) {
  const endpoint there{route.peer};
  auto dialling = transport_of(route.own->scheme).dial(loop, there, talk.settings(), talk);
  auto opened = co_await dialling;
  co_return talk.attach(std::move(opened));
}

task<result<join_record>> join(join_route route, handshake& talk, join_kind kind,
                               join_credentials own) {
  talk.secure({.dials = true, .key = own.key});
  if (const auto ready = co_await talk.room(); !ready) co_return failure(ready.error());
  own.record.port = route.own->port;
  own.record.card = route.own->at.card;
  talk.send(frame_type::join, encode(own.record, kind == join_kind::probe ? max_setup_payload : 0),
            std::to_underlying(kind));
  const auto reply = co_await talk.next();
  const error stranger(errc::rejected, "whoever listens there is not the peer");
  if (!reply) co_return failure(reply.error() == errc::access_denied ? stranger : reply.error());
  if (reply->header.type == frame_type::rejection) co_return failure(stranger);
  if (reply->header.type != frame_type::joined) co_return failure(not_rdmio());
  const auto answer = decode_join(reply->payload);
  co_return answer && answer->token != own.own_token ? failure(stranger) : answer;
}

task<result<void>> probe(loop_core& loop, join_route route, join_credentials own) {
  auto probing = dial_and_probe(loop, route, own).timeout(longest_probe);
  const auto outcome = co_await probing;
  if (outcome || outcome.error() != errc::timed_out) co_return outcome;
  co_return failure(errc::timed_out,
                    "no answer within a second: the link is cut, the two are on different fabrics, "
                    "or a firewall is between them");
}

}  // namespace rdmio::detail
