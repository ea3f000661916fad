#include "connection/stats/stats_registry.hpp"

#include "base/stats_fields.hpp"
#include "connection/connection_core.hpp"

namespace rdmio::detail {

void stats_registry::opened(connection_core& added) noexcept {
  open_.push_back(added);
  ++totals_.open_connections;
  ++totals_.connections_opened;
  loop_.log().add(log_level::info, [&path = added.description()] {
    const transport_info& chosen = path.transport;
    return "connection with " + path.peer_address + ": opened" +
           (chosen.device.empty() ? "" : " on " + chosen.device) +
           (chosen.reason.empty() ? "" : " (" + chosen.reason + ')');
  });
}

void stats_registry::ended(connection_core& gone, const error* failure, bool by_this_end) noexcept {
  gone.list_hook<stats_registry>::unlink();
  --totals_.open_connections;
  add_to(totals_.traffic, gone.stats());
  if (failure != nullptr && !by_this_end) {
    ++totals_.connections_failed;
    return loop_.log().add(log_level::warning, [&] { return failure->message(); });
  }
  loop_.log().add(log_level::info, [&] {
    return "connection with " + gone.description().peer_address +
           (failure != nullptr ? ": aborted" : ": closed");
  });
}

void stats_registry::connect_failed(const error& cause) noexcept {
  ++totals_.connects_failed;
  loop_.log().add(log_level::warning, [&] { return cause.message(); });
}

void stats_registry::handshake_failed(std::string_view listener, const error& cause) noexcept {
  ++totals_.handshakes_failed;
  loop_.log().add(log_level::warning, [&] {
    return "a client of " + std::string(listener) + " did not get through: " + cause.message();
  });
}

loop_stats stats_registry::count() const noexcept {
  loop_stats all = totals_;
  for (const auto* each = open_.first(); each != nullptr; each = open_.after(*each))
    add_to(all.traffic, each->stats());
  return all;
}

}  // namespace rdmio::detail
