#pragma once

#include <optional>
#include <vector>

#include "base/ip_address.hpp"
#include "transport/transport.hpp"
#include "wire/handshake_codec.hpp"

namespace rdmio::detail {

/// A route that the server offers, and the address of this host to try it from, if that matters.
struct candidate {
  const route* offer = nullptr;
  std::optional<ip_address> source = std::nullopt;
};

/// Nothing if its text is not the URL of a numeric address.
std::optional<ip_address> address_of(const route& offer);

/// The ways to try the routes of one kind, best first. On RDMA that is the dialled address, the
/// rest of its card, and then by speed. A route is tried from routing's card, and from each other
/// on its subnet. Last come the remaining cards, for a route that is behind a router.
std::vector<candidate> order_routes(loop_core& owner, const routes& known, transport_kind kind,
                                    const link_settings& settings);

}  // namespace rdmio::detail
