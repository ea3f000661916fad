#pragma once

#include "connection/failover/join_route.hpp"

namespace rdmio::detail {

/// Where the ends of an `auto://` connection have met over TCP. A server may know only its
/// wildcard.
struct meeting_point {
  ip_address own;
  std::optional<ip_address> peer = std::nullopt;
};

/// What both ends of a connection have said about where they can be reached.
class route_table {
 public:
  route_table(join_ticket ticket, const link_description& first,
              const std::optional<meeting_point>& met);

  const join_ticket& ticket() const noexcept { return ticket_; }
  /// For a connection with credentials.
  void take_keys(const path_keys& keys);
  const path_key& peer_key() const noexcept { return peer_key_; }
  join_route first() const noexcept { return {&endpoints().front(), first_peer_}; }

  /// Whether this end would use more than the first route.
  bool allows_others() const noexcept { return own_rails() > 1 || met_; }
  /// Listens wherever it may, and says where.
  join_addresses publish();
  bool has_published() const noexcept { return has_published_; }
  void learn(const hello& peer);
  void learn(join_addresses said) noexcept { theirs_ = std::move(said); }

  std::span<const join_address> peer_addresses() const noexcept { return theirs_.entries; }
  /// The most that both ends allow.
  unsigned rails() const noexcept { return std::min<unsigned>(own_rails(), theirs_.rails); }
  /// As `pair_up`. Unless both ends allow rails, that is at most the first.
  std::vector<join_route> routes() const;
  std::optional<join_route> fallback() const noexcept;
  /// That of a link from the peer, which has come to `here` from `from`.
  join_route route_of(const join_endpoint& here, const ip_address& from,
                      const join_record& said) const noexcept;

 private:
  const std::list<join_endpoint>& endpoints() const noexcept {
    return ticket_.listener().endpoints();
  }
  unsigned own_rails() const noexcept { return ticket_.listener().settings().rails; }

  join_ticket ticket_;
  path_key peer_key_;
  /// With the port of its listener.
  ip_address first_peer_;
  /// Null unless the connection may fall back to TCP.
  std::unique_ptr<meeting_point> met_;
  const join_endpoint* own_fallback_ = nullptr;
  bool has_published_ = false;
  join_addresses theirs_;
};

}  // namespace rdmio::detail
