// Binding, listening, and resolving addresses and routes.
#include <arpa/inet.h>

#include <algorithm>

#include "sim/cm.hpp"
#include "sim/device.hpp"
#include "sim/entry.hpp"

namespace rdmio::sim {
namespace {

constexpr std::uint16_t first_ephemeral_port = 32768;
constexpr std::uint16_t ephemeral_ports = 28232;
constexpr int largest_backlog = 1024;

/// As in the kernel, a loopback address stands for the first device.
card* card_with(world& w, const ip_address& address) {
  for (card& each : w.cards) {
    if (!each.removed && (each.has(address) || address.is_loopback())) return &each;
  }
  return nullptr;
}

card& source_for(world& w, card& destination, const ip_address& address) {
  if (address.is_loopback()) return destination;
  if (w.preferred_source != nullptr) return *w.preferred_source;
  for (card& each : w.cards) {
    if (&each != &destination && !each.removed && each.iwarp() == destination.iwarp() &&
        each.address.is_v4() == address.is_v4()) {
      return each;
    }
  }
  return destination;
}

bool answers_to(const connection_id& id, const ip_address& address) {
  const ip_address& own = id.local.address;
  if (!own.is_wildcard()) return own == address;
  return own.is_v4() == address.is_v4() || (!own.is_v4() && !id.one_family);
}

bool port_is_taken(world& w, const connection_id& id, std::uint16_t port) {
  const auto [first, last] = w.bound_ports.equal_range(port);
  return std::any_of(first, last, [&](const auto& entry) {
    const connection_id& other = *entry.second;
    const bool shared = id.reuse_address && other.reuse_address &&
                        id.state != cm_state::listening && other.state != cm_state::listening;
    return &other != &id && !shared &&
           (answers_to(other, id.local.address) || answers_to(id, other.local.address));
  });
}

std::uint16_t free_port(world& w) {
  const std::uint64_t start = w.below(ephemeral_ports);
  for (std::uint64_t step = 0; step < ephemeral_ports; ++step) {
    const auto port =
        static_cast<std::uint16_t>(first_ephemeral_port + (start + step) % ephemeral_ports);
    if (!w.bound_ports.contains(port)) return port;
  }
  return 0;
}

int bind_to(world& w, connection_id& id, endpoint wanted) {
  if (id.state != cm_state::idle) return EINVAL;
  const bool any_device = wanted.address.is_wildcard() || wanted.address.is_loopback();
  card* home = any_device ? nullptr : card_with(w, wanted.address);
  if (!any_device && home == nullptr) return EADDRNOTAVAIL;
  id.local = wanted;
  if (wanted.port == 0) id.local.port = free_port(w);
  if (id.local.port == 0) return EADDRNOTAVAIL;
  if (port_is_taken(w, id, id.local.port)) return EADDRINUSE;
  if (home != nullptr) {
    if (const int error = attach(w, id, *home)) return error;
  }
  w.bound_ports.emplace(id.local.port, &id);
  id.state = cm_state::bound;
  publish_addresses(id);
  return 0;
}

/// An iWARP card does not ask the host's TCP, whose clients it would then get.
void check_against_tcp(world& w, const connection_id& listener) {
  const bool can_clash = listener.home != nullptr ? listener.home->beside_tcp
                                                  : std::ranges::any_of(w.cards, &card::beside_tcp);
  if (can_clash && host_tcp_listens_at(listener.local))
    w.violate(rule::tcp_port_taken, listener, "the host's TCP listens on that port");
}

endpoint wildcard_like(const ip_address& address) {
  return {.address = *ip_address::parse(address.is_v4() ? "0.0.0.0" : "::")};
}

/// Returns an errno value.
int find_path(world& w, connection_id& id) {
  card* destination = card_with(w, id.remote.address);
  if (destination == nullptr) return EHOSTUNREACH;
  card& source = id.home != nullptr ? *id.home : source_for(w, *destination, id.remote.address);
  if (source.port_down || source.removed) return ENETUNREACH;
  if (const int error = attach(w, id, source)) return error;
  id.remote_card = destination;
  if (!source.has(id.local.address))
    id.local.address = id.remote.address.is_loopback() ? id.remote.address : source.address;
  id.path_mtu = active_mtu(source);
  publish_addresses(id);
  return 0;
}

void finish_resolving_address(world& w, connection_id& id) {
  const int error = find_path(w, id);
  id.state = error == 0 ? cm_state::address_resolved : cm_state::bound;
  queue_event(w, {.id = &id,
                  .type = error == 0 ? RDMA_CM_EVENT_ADDR_RESOLVED : RDMA_CM_EVENT_ADDR_ERROR,
                  .status = -error});
}

}  // namespace

int attach(world& w, connection_id& id, card& home) {
  id.verbs = shared_context(w, home);
  if (id.verbs == nullptr) return EMFILE;
  id.home = &home;
  id.port_num = 1;
  return 0;
}

void publish_addresses(connection_id& id) {
  id.local.store(id.route.addr.src_storage);
  if (id.remote_card != nullptr) id.remote.store(id.route.addr.dst_storage);
}

void release_port(world& w, connection_id& id) {
  const auto [first, last] = w.bound_ports.equal_range(id.local.port);
  const auto own =
      std::find_if(first, last, [&](const auto& entry) { return entry.second == &id; });
  if (own != last) w.bound_ports.erase(own);
}

connection_id* listener_at(world& w, const card& home, const endpoint& address) {
  const auto [first, last] = w.bound_ports.equal_range(address.port);
  const auto found = std::find_if(first, last, [&](const auto& entry) {
    const connection_id& id = *entry.second;
    return id.state == cm_state::listening && answers_to(id, address.address) &&
           (id.home == nullptr || id.home == &home);
  });
  return found == last ? nullptr : found->second;
}

}  // namespace rdmio::sim

using namespace rdmio::sim;

int rdma_bind_addr(rdma_cm_id* id, sockaddr* addr) {
  return minus_one_on(
      command<connection_id>("rdma_bind_addr", id, [&](world& w, connection_id& bound) {
        const auto wanted = endpoint::from(addr);
        return wanted ? bind_to(w, bound, *wanted) : EAFNOSUPPORT;
      }));
}

int rdma_listen(rdma_cm_id* id, int backlog) {
  return minus_one_on(
      command<connection_id>("rdma_listen", id, [&](world& w, connection_id& listener) {
        if (listener.state == cm_state::idle) {
          if (const int error = bind_to(w, listener, {*ip_address::parse("0.0.0.0")})) return error;
        }
        if (listener.state != cm_state::bound) return EINVAL;
        listener.state = cm_state::listening;
        if (port_is_taken(w, listener, listener.local.port)) {
          listener.state = cm_state::bound;
          return EADDRINUSE;
        }
        check_against_tcp(w, listener);
        listener.backlog = backlog > 0 ? std::min(backlog, largest_backlog) : largest_backlog;
        return 0;
      }));
}

int rdma_resolve_addr(rdma_cm_id* id, sockaddr* src_addr, sockaddr* dst_addr, int /*timeout_ms*/) {
  return minus_one_on(
      command<connection_id>("rdma_resolve_addr", id, [&](world& w, connection_id& active) {
        const auto destination = endpoint::from(dst_addr);
        if (!destination) return EINVAL;
        if (active.state == cm_state::idle) {
          const auto source =
              endpoint::from(src_addr).value_or(wildcard_like(destination->address));
          if (const int error = bind_to(w, active, source)) return error;
        }
        if (active.state != cm_state::bound) return EINVAL;
        if (active.local.address.is_v4() != destination->address.is_v4()) return EINVAL;
        active.remote = *destination;
        if (active.remote.address.is_wildcard()) {
          active.remote.address =
              *ip_address::parse(destination->address.is_v4() ? "127.0.0.1" : "::1");
        }
        active.state = cm_state::resolving;
        w.after(cm_delay(w), active, [&w, &active] { finish_resolving_address(w, active); });
        return 0;
      }));
}

int rdma_resolve_route(rdma_cm_id* id, int /*timeout_ms*/) {
  return minus_one_on(
      command<connection_id>("rdma_resolve_route", id, [&](world& w, connection_id& active) {
        if (active.state != cm_state::address_resolved) return EINVAL;
        active.state = cm_state::resolving;
        w.after(cm_delay(w), active, [&w, &active] {
          const bool down = active.home->port_down;
          active.state = down ? cm_state::address_resolved : cm_state::route_resolved;
          queue_event(w, {.id = &active,
                          .type = down ? RDMA_CM_EVENT_ROUTE_ERROR : RDMA_CM_EVENT_ROUTE_RESOLVED,
                          .status = down ? -ENETUNREACH : 0});
        });
        return 0;
      }));
}

// The port is at the same place in both families' structures.
__be16 rdma_get_src_port(rdma_cm_id* id) { return id->route.addr.src_sin.sin_port; }
__be16 rdma_get_dst_port(rdma_cm_id* id) { return id->route.addr.dst_sin.sin_port; }
