#pragma once

#include "base/ip_address.hpp"
#include "transport/transport.hpp"

namespace rdmio::detail {

task<result<link_ptr>> dial_tcp(loop_core& owner, ip_address server, const link_settings& settings,
                                link_events& events);

/// Sets the port of `address` to the one that it got.
result<std::unique_ptr<acceptor>> listen_tcp(loop_core& loop, ip_address& address,
                                             acceptor_events& events);

/// The addresses that another host could reach.
std::vector<card_address> tcp_addresses();

}  // namespace rdmio::detail
