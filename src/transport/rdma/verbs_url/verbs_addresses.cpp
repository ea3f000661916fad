#include <algorithm>

#include "base/failure.hpp"
#include "transport/rdma/port_rate.hpp"
#include "transport/rdma/rdma_transport.hpp"
#include "transport/rdma/verbs_url/port_survey.hpp"

namespace rdmio::detail {

result<std::vector<card_address>> verbs_addresses(loop_core& loop, const link_settings& settings,
                                                  const ip_address& shared) {
  const auto ports = loop.use<port_survey>().ports(settings.device_name);
  if (!ports) return failure(ports.error());
  const auto own = interface_address::all();
  std::vector<card_address> found;
  for (const surveyed_port& port : **ports) {
    if (port.iwarp || (settings.port != 0 && port.number != settings.port)) continue;
    const auto is_gid = [&](const interface_address& each) {
      return each.address.family() == shared.family() && !each.address.host().contains('%') &&
             std::ranges::any_of(port.gids, [&](const verbs::gid_entry& entry) {
               return std::ranges::equal(entry.gid.raw, each.address.to_bytes());
             });
    };
    const auto served = std::ranges::find_if(own, is_gid);
    found.push_back({served != own.end() ? *served : interface_address{shared, std::nullopt},
                     static_cast<std::uint8_t>(found.size() + 1),
                     static_cast<std::uint16_t>(gigabits_of(port.attributes)), port.device,
                     port.number});
  }
  return found;
}

}  // namespace rdmio::detail
