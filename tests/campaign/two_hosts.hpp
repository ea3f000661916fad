#pragma once

#include <rdmio/sim.hpp>

#include <string>
#include <vector>

namespace rdmio::campaign {

/// The cards of two hosts: s0, s1, ... at the server and c0, c1, ... at the client. Each pair has a
/// subnet of its own, unless all are on `one_subnet`.
inline std::vector<sim::device> cards_of_two_hosts(std::size_t pairs, const sim::profile& kind,
                                                   bool one_subnet = false) {
  std::vector<sim::device> cards;
  for (const std::size_t host : {0, 1}) {
    for (std::size_t card = 0; card < pairs; ++card) {
      cards.push_back({(host == 0 ? "s" : "c") + std::to_string(card),
                       "198.18." + std::to_string(one_subnet ? 0 : card) + '.' +
                           std::to_string(1 + 100 * host + (one_subnet ? card : 0)),
                       kind});
    }
  }
  return cards;
}

/// For the option `device`: "s0,s1,s2".
inline std::string device_list(char host, std::size_t pairs) {
  std::string names;
  for (std::size_t card = 0; card < pairs; ++card)
    names += (card == 0 ? "" : ",") + (host + std::to_string(card));
  return names;
}

}  // namespace rdmio::campaign
