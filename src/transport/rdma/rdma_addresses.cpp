#include <rdmio/verbs/cm_channel.hpp>
#include <rdmio/verbs/device_list.hpp>

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "transport/rdma/cm_failures.hpp"
#include "transport/rdma/rdma_transport.hpp"

namespace rdmio::detail {

result<void> check_device_exists(const std::string& device_name) {
  if (device_name.empty()) return {};
  const auto devices = verbs::device_list::query();
  if (!devices) return failure(devices.error());
  const auto names = devices->names();
  if (std::ranges::find(names, device_name) != names.end()) return {};
  return failure(errc::no_device,
                 "there is no RDMA device " + quote(device_name) + " (see `rdmio devices`)");
}

result<std::vector<ip_address>> rdma_addresses(const std::string& device_name) {
  const auto channel = verbs::cm_channel::create();
  if (!channel) return failure(channel.error());
  std::vector<ip_address> served;
  for (const ip_address& address : ip_address::of_this_host()) {
    // A link-local address is of no use to a peer, which names its interfaces differently.
    if (address.is_loopback() || address.host().contains('%')) continue;
    // Only binding tells which device the connection manager would take.
    const auto id = verbs::cm_id::create(*channel);
    if (!id) return failure(id.error());
    if (id->bind(address.get()) && id->device_context() != nullptr &&
        check_device(*id, device_name))
      served.push_back(address);
  }
  if (!served.empty()) return served;
  return failure(errc::no_device,
                 (device_name.empty() ? "no RDMA device" : "no RDMA device " + quote(device_name)) +
                     " has an IP address");
}

}  // namespace rdmio::detail
