#include "transport/rdma/tcp_port.hpp"

#include <netinet/in.h>

#include <rdmio/verbs/device.hpp>
#include <rdmio/verbs/device_list.hpp>

#include "base/failure.hpp"
#include "base/ip_address.hpp"
#include "transport/rdma/software_drivers.hpp"

namespace rdmio::detail {
namespace {

bool is_iwarp(const ibv_device* device) noexcept {
  return device->transport_type == IBV_TRANSPORT_IWARP;
}

/// Soft-iWARP binds a socket of the host's TCP itself, and ours would be in its way.
bool binds_socket(ibv_context* context) noexcept {
  ibv_device_attr attributes{};
  return ibv_query_device(context, &attributes) == 0 && is_soft_iwarp(attributes);
}

/// An id without a device listens on all. If Soft-iWARP is among them, its socket serves.
result<bool> needs_claim(ibv_context* bound) {
  if (bound != nullptr) return is_iwarp(bound->device) && !binds_socket(bound);
  const auto devices = verbs::device_list::query();
  if (!devices) return failure(devices.error());
  bool needed = false;
  for (const ibv_device* entry : devices->entries()) {
    if (!is_iwarp(entry)) continue;
    const auto device = verbs::device::open(*devices, entry->name);
    if (!device && device.error() == errc::no_resources) return failure(device.error());
    if (device && binds_socket(device->native())) return false;
    needed |= device.has_value();
  }
  return needed;
}

}  // namespace

result<descriptor> claim_tcp_port(const verbs::cm_id& id, bool one_family) {
  const auto needed = needs_claim(id.device_context());
  if (!needed) return failure(needed.error());
  if (!*needed) return descriptor();
  const ip_address own(id.local_address());
  auto socket =
      descriptor::open([&] { return ::socket(own.family(), SOCK_STREAM | SOCK_CLOEXEC, 0); });
  const int only = one_family ? 1 : 0;
  if (socket && own.family() == AF_INET6)
    ::setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &only, sizeof only);
  // Without address reuse, so that the port is shared with no other socket.
  if (socket && ::bind(socket.get(), own.get(), own.size()) == 0) return socket;
  // The host's TCP has no such address.
  if (errno == EADDRNOTAVAIL || errno == EAFNOSUPPORT) return descriptor();
  return system_failure("cannot claim the port from TCP, as an iWARP card must");
}

}  // namespace rdmio::detail
