#include <rdmio/verbs/cm_channel.hpp>
#include <rdmio/verbs/device_list.hpp>

#include <algorithm>
#include <map>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "transport/rdma/cm_failures.hpp"
#include "transport/rdma/port_rate.hpp"
#include "transport/rdma/rdma_transport.hpp"

namespace rdmio::detail {
namespace {

/// Calls `visit` with each of the addresses that the device serves and an id that is bound to it,
/// for as long as it returns true. Fails if there is none.
template <class Visit>
result<void> visit_served(const std::vector<interface_address>& addresses,
                          const std::string& device_name, Visit visit) {
  const auto channel = verbs::cm_channel::create();
  if (!channel) return failure(channel.error());
  bool any = false;
  for (const interface_address& each : addresses) {
    // A link-local address is of no use to a peer, which names its interfaces differently.
    if (each.address.is_loopback() || each.address.host().contains('%')) continue;
    // Only binding tells which device the connection manager would take.
    const auto id = verbs::cm_id::create(*channel);
    if (!id) return failure(id.error());
    if (!id->bind(each.address.get()) || id->device_context() == nullptr ||
        !check_device(*id, device_name))
      continue;
    any = true;
    if (!visit(each, *id)) break;
  }
  if (any) return {};
  return failure(errc::no_device,
                 (device_name.empty() ? "no RDMA device" : "no RDMA device " + quote(device_name)) +
                     " has an IP address");
}

std::uint16_t gigabits_at(const verbs::cm_id& id) noexcept {
  ibv_port_attr port{};
  if (ibv_query_port(id.device_context(), id.device_port(), &port) != 0 ||
      port.state != IBV_PORT_ACTIVE)
    return 0;
  return static_cast<std::uint16_t>(std::max(gigabits_of(port), 1.0));
}

}  // namespace

result<void> check_device_exists(const std::string& device_name) {
  if (device_name.empty()) return {};
  const auto devices = verbs::device_list::query();
  if (!devices) return failure(devices.error());
  const auto names = devices->names();
  for (const std::string& wanted : split_list(device_name)) {
    if (std::ranges::count(names, wanted) == 0) {
      return failure(errc::no_device,
                     "there is no RDMA device " + quote(wanted) + " (see `rdmio devices`)");
    }
  }
  return {};
}

result<std::vector<ip_address>> rdma_addresses(const std::string& device_name) {
  std::vector<ip_address> served;
  const auto found = visit_served(interface_address::all(), device_name,
                                  [&](const interface_address& each, const verbs::cm_id& /*id*/) {
                                    served.push_back(each.address);
                                    return true;
                                  });
  if (!found) return failure(found.error());
  return served;
}

result<std::vector<card_address>> card_addresses(const std::string& device_name) {
  std::vector<card_address> served;
  std::map<std::pair<const ibv_context*, std::uint8_t>, card_address> ports;
  const auto found = visit_served(
      interface_address::all(), device_name,
      [&](const interface_address& each, const verbs::cm_id& id) {
        const auto [port, is_new] = ports.try_emplace({id.device_context(), id.device_port()});
        if (is_new) port->second = {each, static_cast<std::uint8_t>(ports.size()), gigabits_at(id)};
        served.push_back({each, port->second.card, port->second.gigabits,
                          id.device_context()->device->name, id.device_port()});
        return true;
      });
  if (!found) return failure(found.error());
  return served;
}

result<ip_address> source_on(const std::string& device_name, const ip_address& server) {
  const auto routed = server.routed_source();
  const auto distance = [&](const interface_address& each) {
    return each.address == routed ? 0 : each.is_on_subnet_of(server) ? 1 : 2;
  };
  std::vector<interface_address> nearest_first;
  for (const interface_address& each : interface_address::all()) {
    if (each.address.family() != server.family()) continue;
    nearest_first.insert(std::ranges::upper_bound(nearest_first, distance(each), {}, distance),
                         each);
  }
  ip_address source;
  const auto found = visit_served(nearest_first, device_name,
                                  [&](const interface_address& each, const verbs::cm_id& /*id*/) {
                                    source = each.address;
                                    return false;
                                  });
  if (!found) return failure(found.error());
  return source;
}

}  // namespace rdmio::detail
