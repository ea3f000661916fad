#pragma once

#include <rdmio/stats.hpp>

#include <array>
#include <vector>

#include "connection/failover/join_route.hpp"

namespace rdmio::detail {

/// Each pair of cards' share of a connection's striped transfers. An end sees only the slices that
/// it issues, so the two tell each other their totals for each slot's rail. No I/O.
class rail_ledger {
 public:
  /// The slot has a new rail, or slot 0 a new route. It can throw.
  void open(unsigned slot, const join_route& route);
  void close(unsigned slot) noexcept { slots_[slot] = {}; }

  void add(unsigned slot, std::size_t bytes) noexcept;
  /// What this end has moved on the slot's rail, if that is news to the peer.
  std::optional<std::uint64_t> take_report(unsigned slot) noexcept;
  void on_report(unsigned slot, std::uint64_t total) noexcept;

  /// Those in a slot are `up`.
  std::vector<rail_stats> list(bool path_is_up) const;

 private:
  struct account {
    join_route::key cards;
    rail_stats counted;
  };

  struct totals {
    std::optional<std::size_t> account;
    std::uint64_t own = 0;
    std::uint64_t reported = 0;
    std::uint64_t peers = 0;
  };

  std::vector<account> accounts_;
  std::array<totals, most_rails> slots_;
};

}  // namespace rdmio::detail
