#include "cli/doctor/rail_trials.hpp"

#include <rdmio/loop.hpp>
#include <rdmio/when_all.hpp>

#include <algorithm>

#include "api/connection_access.hpp"
#include "cli/console.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// More would be taken for a flood.
constexpr std::size_t most_at_once = 16;

findings name_unpaired(const route_table& table, std::span<const join_route> routes) {
  findings found;
  std::vector<std::uint8_t> seen;
  for (const join_route& each : routes) seen.push_back(each.peer_card);
  for (const join_address& each : table.peer_addresses()) {
    if (each.fallback || std::ranges::count(seen, each.card) > 0) continue;
    seen.push_back(each.card);
    const std::string host = ip_address(each.host, 0).host();
    found.push_back(
        {severity::advice,
         "no rail to " + host +
             (each.port == 0 ? ": its card has failed" : ": this host has no card on its subnet"),
         "ip route get " + host});
  }
  return found;
}

}  // namespace

findings try_rails(loop& owner, connection& peer) {
  const failover* const paths = peer.is_open() ? connection_access::core(peer).routes() : nullptr;
  if (paths == nullptr || paths->table().rails() == 1) return {};
  const std::vector<join_route> routes = paths->table().routes();
  findings found = name_unpaired(paths->table(), routes);
  const auto unpaired = static_cast<std::ptrdiff_t>(found.size());
  for (std::size_t first = 0; first < routes.size() && peer.is_open(); first += most_at_once) {
    const auto some =
        std::span(routes).subspan(first, std::min(most_at_once, routes.size() - first));
    std::vector<task<result<void>>> probes;
    std::vector<finding> judged;
    for (const join_route& each : some) {
      probes.push_back(probe(core_of(owner), each, paths->credentials()));
      judged.push_back({severity::ok, "rail from " + each.describe() + ": ",
                        fmt::format("ping -I {} {}  # and see `rdma link`",
                                    each.own->at.address.host(), each.peer.host())});
    }
    const auto outcomes = owner.run(when_all(std::move(probes)));
    for (std::size_t i = 0; i < some.size(); ++i) {
      found.push_back(outcomes[i]
                          ? finding{severity::ok, judged[i].text + "works"}
                          : finding{severity::warning,
                                    judged[i].text + outcomes[i].error().message(), judged[i].fix});
    }
  }
  std::ranges::rotate(found, found.begin() + unpaired);
  return found.size() > 1 ? found : findings();
}

}  // namespace rdmio::cli
