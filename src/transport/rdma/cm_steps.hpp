#pragma once

#include <functional>

#include "base/ip_address.hpp"
#include "transport/rdma/pair_link.hpp"

// Connecting and listening through the connection manager, whatever the private data says.
// rdma_dial.cpp and rdma_acceptor.cpp define these.

namespace rdmio::detail {

/// An id with a route to the server: `path` if there is one, else the one that the kernel finds.
task<result<cm_endpoint>> find_route(loop_core& owner, ip_address server,
                                     const link_settings& settings, const ibv_sa_path_rec* path);

/// Connects a link that has its queue pair. `answer` gets the event that ends the attempt, if one
/// does.
task<result<void>> request_connection(loop_core& owner, pair_link& link,
                                      std::vector<std::byte> private_data, verbs::cm_event& answer);

using dial_function = task<result<link_ptr>> (*)(loop_core& owner, ip_address server,
                                                 const link_settings& settings,
                                                 link_events& events);

/// Repeats `dial` a few times while it fails only for the numbers that it happened to get: a
/// queue pair's that the server remembers from before a reboot, or a port that TCP has.
task<result<link_ptr>> dial_afresh(dial_function dial, loop_core& owner, ip_address server,
                                   const link_settings& settings, link_events& events);

/// Makes a client of a connection request. A failure is sent to it as the reason for its refusal.
using request_reader = std::function<result<std::unique_ptr<arrival>>(verbs::cm_event& request)>;

/// Sets the port of `address` to the one that it got.
result<std::unique_ptr<acceptor>> listen_for_requests(loop_core& loop, ip_address& address,
                                                      bool one_family,
                                                      const link_settings& settings,
                                                      acceptor_events& events, request_reader read);

/// Moves the request's id to a channel of its own.
result<cm_endpoint> take_endpoint(verbs::cm_event& request);
/// See `encode_rdma_refusal`.
void reject_request(const verbs::cm_id& id, const error& cause, std::uint8_t mtu = 0) noexcept;

/// Before the route is resolved, or the id listens. 0 leaves the host's default.
inline result<void> set_traffic_class(const verbs::cm_id& id, const link_settings& settings) {
  if (settings.traffic_class == 0) return {};
  return id.set_type_of_service(static_cast<std::uint8_t>(settings.traffic_class));
}

}  // namespace rdmio::detail
