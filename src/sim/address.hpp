#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

namespace rdmio::sim {

/// IPv4 is held in its IPv6-mapped form, which is also its RoCE GID.
struct ip_address {
  std::array<std::uint8_t, 16> bytes = {};

  static std::optional<ip_address> parse(const std::string& text);
  bool is_v4() const;
  bool is_wildcard() const;
  bool is_loopback() const;
  bool operator==(const ip_address&) const = default;
};

struct endpoint {
  ip_address address;
  std::uint16_t port = 0;

  static std::optional<endpoint> from(const sockaddr* socket_address);
  void store(sockaddr_storage& storage) const;
};

/// Whether a real socket has that address and port, and one listens on the port.
bool host_tcp_listens_at(const endpoint& local);

}  // namespace rdmio::sim
