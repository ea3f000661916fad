#pragma once

#include <rdmio/task.hpp>

#include "base/descriptor.hpp"
#include "base/ip_address.hpp"
#include "loop/loop_core.hpp"

// Non-blocking TCP sockets, for the transports that carry frames or their set-up on one.

namespace rdmio::detail {

error out_of_local_ports() noexcept;

task<result<descriptor>> connect_socket(loop_core& owner, ip_address server,
                                        std::optional<ip_address> source = std::nullopt);

/// Sets the port of `address` to the one that it got.
result<descriptor> bind_socket(ip_address& address);

}  // namespace rdmio::detail
