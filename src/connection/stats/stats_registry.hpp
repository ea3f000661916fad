#pragma once

#include <rdmio/stats.hpp>

#include <string_view>

#include "loop/loop_core.hpp"

namespace rdmio::detail {

class connection_core;

/// Counts and logs the beginnings and ends of a loop's connections.
class stats_registry final : public service {
 public:
  explicit stats_registry(loop_core& loop) noexcept : loop_(loop) {}

  void opened(connection_core& added) noexcept;
  /// `failure` is null for an end in good order.
  void ended(connection_core& gone, const error* failure, bool by_this_end) noexcept;
  void connect_failed(const error& cause) noexcept;
  void handshake_failed(std::string_view listener, const error& cause) noexcept;

  /// Only what concerns connections is set.
  loop_stats count() const noexcept;

 private:
  loop_core& loop_;
  list<connection_core, stats_registry> open_;
  /// Its traffic is that of the connections that have ended.
  loop_stats totals_;
};

}  // namespace rdmio::detail
