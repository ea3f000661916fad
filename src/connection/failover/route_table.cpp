#include "connection/failover/route_table.hpp"

#include <algorithm>

namespace rdmio::detail {
namespace {

join_address address_of(const join_endpoint& own) noexcept {
  return {own.at.address.to_bytes(), own.port, own.at.card, own.fallback, own.at.gigabits};
}

}  // namespace

route_table::route_table(join_ticket ticket, const link_description& first,
                         const std::optional<meeting_point>& met)
    : ticket_(std::move(ticket)),
      first_peer_(address_in(first.peer_address).value_or(ip_address())) {
  if (met && ticket_.listener().settings().transports.tcp &&
      endpoints().front().scheme != url_scheme::tcp)
    met_ = std::make_unique<meeting_point>(*met);
}

void route_table::take_keys(const path_keys& keys) {
  ticket_.demand(keys.own);
  peer_key_ = keys.peers;
}

void route_table::learn(const hello& peer) {
  first_peer_ = first_peer_.with_port(peer.join_port);
  theirs_ = peer.addresses;
}

join_addresses route_table::publish() {
  has_published_ = true;
  if (own_rails() > 1) ticket_.listener().listen_on_all();
  if (met_) own_fallback_ = ticket_.listener().listen_on_tcp(met_->own.with_port(0));
  join_addresses own{static_cast<std::uint8_t>(own_rails()), {}};
  for (const join_endpoint& each : endpoints()) {
    if (!each.fallback || &each == own_fallback_) own.entries.push_back(address_of(each));
  }
  return own;
}

std::vector<join_route> route_table::routes() const {
  if (theirs_.entries.empty()) return std::vector(endpoints().front().works() ? 1 : 0, first());
  std::vector<join_route> all = pair_up(endpoints(), theirs_.entries, first_peer_);
  if (rails() == 1)
    std::erase_if(all, [this](const join_route& each) { return each.cards() != first().cards(); });
  return all;
}

std::optional<join_route> route_table::fallback() const noexcept {
  const auto theirs = std::ranges::find_if(theirs_.entries, &join_address::fallback);
  if (own_fallback_ == nullptr || theirs == theirs_.entries.end()) return std::nullopt;
  return join_route{own_fallback_, met_->peer ? met_->peer->with_port(theirs->port)
                                              : ip_address(theirs->host, theirs->port)};
}

join_route route_table::route_of(const join_endpoint& here, const ip_address& from,
                                 const join_record& said) const noexcept {
  const auto theirs = std::ranges::find(theirs_.entries, said.card, &join_address::card);
  return {&here, from.with_port(said.port), said.card,
          theirs != theirs_.entries.end() ? theirs->gigabits : std::uint16_t{0}};
}

}  // namespace rdmio::detail
