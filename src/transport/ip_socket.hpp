#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/task.hpp>

#include "base/descriptor.hpp"
#include "base/ip_address.hpp"

// Non-blocking TCP sockets, for the transports that carry frames or their set-up on one.

namespace rdmio::detail {

error out_of_local_ports() noexcept;

task<result<descriptor>> connect_socket(loop& owner, ip_address server);

/// Sets the port of `address` to the one that it got.
result<descriptor> bind_socket(ip_address& address);

}  // namespace rdmio::detail
