#pragma once

#include <string>
#include <vector>

#include "base/ip_address.hpp"
#include "transport/transport.hpp"

namespace rdmio::detail {

task<result<link_ptr>> dial_rdma(loop_core& owner, ip_address server, const link_settings& settings,
                                 link_events& events);

/// Sets the port of `address` to the one that it got. With `one_family`, :: leaves IPv4 to another
/// acceptor.
result<std::unique_ptr<acceptor>> listen_rdma(loop_core& loop, ip_address& address, bool one_family,
                                              const link_settings& settings,
                                              acceptor_events& events);

/// The same two for queue pairs that are set up over a TCP socket.
task<result<link_ptr>> dial_verbs(loop_core& owner, ip_address server,
                                  const link_settings& settings, link_events& events);
result<std::unique_ptr<acceptor>> listen_verbs(loop_core& loop, ip_address& address,
                                               const link_settings& settings,
                                               acceptor_events& events);

/// The same two for Qpid's wire, with settings that have been through `fit_to_qpid`.
task<result<link_ptr>> dial_qpid(loop_core& owner, ip_address server, const link_settings& settings,
                                 link_events& events);
result<std::unique_ptr<acceptor>> listen_qpid(loop_core& loop, ip_address& address, bool one_family,
                                              const link_settings& settings,
                                              acceptor_events& events);
/// Sets the message size and the window to what that wire allows and needs.
result<void> fit_to_qpid(const url& address, std::string_view greeting, link_settings& settings);

// A `device_name` may be a list.

/// An empty name passes.
result<void> check_device_exists(const std::string& device_name);

/// This host's addresses that the named device serves, or any device if the name is empty. At least
/// one.
result<std::vector<ip_address>> rdma_addresses(const std::string& device_name);

/// As `rdma_addresses`, which asks the devices for less.
result<std::vector<card_address>> card_addresses(const std::string& device_name);
/// Each port that `verbs://` may use, with its own address if it has one, and else with `shared`.
result<std::vector<card_address>> verbs_addresses(loop_core& loop, const link_settings& settings,
                                                  const ip_address& shared);

/// The address of the named device that is likeliest to reach `server`.
result<ip_address> source_on(const std::string& device_name, const ip_address& server);

}  // namespace rdmio::detail
