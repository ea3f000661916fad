#pragma once

#include <optional>
#include <span>
#include <string>

#include "base/ip_address.hpp"
#include "transport/rdma/verbs_url/port_survey.hpp"
#include "wire/verbs_codec.hpp"

namespace rdmio::detail {

/// What is known when a verbs:// end picks its port.
struct port_wishes {
  /// From the options. 0 is any port.
  unsigned port = 0;
  std::optional<unsigned> gid_index = std::nullopt;
  /// The socket's own address.
  std::optional<ip_address> address = std::nullopt;
  /// The network interface with that address, or 0.
  std::uint32_t interface_index = 0;
  /// At the accepting end: what the client has picked.
  std::optional<port_address> peer = std::nullopt;
};

struct chosen_port {
  std::string device;
  std::uint8_t number = 0;
  std::uint8_t gid_index = 0;
  std::uint8_t mtu = 0;
  port_address address;
};

/// The best active port and GID that the wishes allow: RoCE v2 on the socket's address, then
/// InfiniBand, then RoCE v2 on another address, then the rest. It does no I/O.
result<chosen_port> choose_port(std::span<const surveyed_port> ports, const port_wishes& wishes);

/// Whether packets can pass between the two, as far as their kinds tell.
bool can_meet(const port_address& one, const port_address& other) noexcept;

}  // namespace rdmio::detail
