#pragma once

#include <sys/socket.h>

#include <rdmio/error.hpp>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/url.hpp"

namespace rdmio::detail {

/// An IPv4 or IPv6 address with a port.
class ip_address {
 public:
  /// IPv4 is written as ::ffff:a.b.c.d, as in a GID.
  using bytes = std::array<std::uint8_t, 16>;

  ip_address() = default;
  ip_address(const bytes& host, std::uint16_t port) noexcept;
  /// An IPv4 address in IPv6 form becomes plain IPv4.
  explicit ip_address(const sockaddr_storage& raw) noexcept;

  /// Nothing if `host` is not a numeric address. It never blocks.
  static std::optional<ip_address> from_literal(const std::string& host, std::uint16_t port);
  static ip_address wildcard(int family, std::uint16_t port) noexcept;
  /// At least one address, and none twice. It can block.
  static result<std::vector<ip_address>> look_up(const std::string& host, std::uint16_t port);
  /// Of the family AF_UNSPEC if the system cannot tell, and then errno says why.
  static ip_address local_end(int socket) noexcept;
  static ip_address peer_end(int socket) noexcept;

  const sockaddr* get() const noexcept { return reinterpret_cast<const sockaddr*>(&raw_); }
  socklen_t size() const noexcept;
  int family() const noexcept { return raw_.ss_family; }

  std::string host() const;
  bytes to_bytes() const noexcept;
  std::uint16_t port() const noexcept;
  ip_address with_port(std::uint16_t port) const noexcept;
  /// The interface of this host that has this address, or 0.
  std::uint32_t interface_index() const;
  /// The address, with port 0, that routing would send to this one from. It sends nothing.
  std::optional<ip_address> routed_source() const noexcept;
  bool is_wildcard() const noexcept { return *this == wildcard(family(), port()); }
  bool operator==(const ip_address& other) const noexcept;
  bool is_loopback() const { return host().starts_with("127.") || host() == "::1"; }

  std::string to_url(url_scheme scheme) const { return to_string(url{scheme, host(), port(), {}}); }

 private:
  sockaddr_storage raw_{};
};

/// An address of this host, with its subnet.
struct interface_address {
  /// Those of the interfaces that are up, with port 0.
  static std::vector<interface_address> all();

  bool is_on_subnet_of(const ip_address& other) const noexcept;

  ip_address address;
  std::optional<ip_address> mask;
  std::string interface = {};
};

/// Fails if `host` is a link-local address without a zone, or has a zone that is no interface.
result<void> check_zone(const std::string& host);

}  // namespace rdmio::detail
