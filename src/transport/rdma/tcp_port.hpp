#pragma once

#include <rdmio/verbs/cm_id.hpp>

#include "base/descriptor.hpp"

namespace rdmio::detail {

/// An iWARP card runs its own TCP on the host's address, and takes the packets for its ports
/// whoever else has them. So this binds a socket to the port of `id`, which fails with
/// `errc::address_in_use` if the host's TCP has it, and keeps it from that TCP while it is open.
/// Empty where none is needed. With `one_family`, :: does not stand for IPv4 too.
result<descriptor> claim_tcp_port(const verbs::cm_id& id, bool one_family = false);

}  // namespace rdmio::detail
