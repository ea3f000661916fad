#pragma once

#include <span>
#include <tuple>

#include "connection/failover/join_listener.hpp"
#include "wire/rail_codec.hpp"

namespace rdmio::detail {

/// A way from one of this end's cards to the peer's `join_listener` on one of its own.
struct join_route {
  /// What tells it from the connection's other routes.
  using key = std::tuple<bool, std::uint8_t, std::uint8_t>;

  key cards() const noexcept { return {own->fallback, own->at.card, peer_card}; }
  bool shares_a_card_with(const join_route& other) const noexcept {
    return own->at.card == other.own->at.card || peer_card == other.peer_card;
  }
  /// "mlx5_0 (192.0.2.1) to 192.0.2.2".
  std::string describe() const;

  const join_endpoint* own = nullptr;
  ip_address peer;
  std::uint8_t peer_card = 0;
  std::uint16_t peer_gigabits = 0;
};

/// One route for each pair of cards that may reach each other, likeliest first, and none for a
/// fallback. The first of `theirs` is reached at `first_peer`.
///
/// A card is paired with those on its subnet. If there are none, on RDMA, it is paired with all.
std::vector<join_route> pair_up(const std::list<join_endpoint>& own,
                                std::span<const join_address> theirs, const ip_address& first_peer);

/// What an end needs to join a link to its connection.
struct join_credentials {
  /// With the peer's token.
  join_record record;
  /// What the peer must present in turn.
  join_token own_token{};
  /// With credentials, what opens the link.
  path_key key = {};
};

/// Opens a link for `talk`, whose settings say what it is for.
task<result<void>> dial(loop_core& loop, join_route route, handshake& talk);
/// Says `own` on that link, and yields the answer. It is `errc::rejected` if whoever listens there
/// is not the peer.
task<result<join_record>> join(join_route route, handshake& talk, join_kind kind,
                               join_credentials own);
/// Whether full packets get to the peer and back, within a second.
task<result<void>> probe(loop_core& loop, join_route route, join_credentials own);

}  // namespace rdmio::detail
