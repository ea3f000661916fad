#include "transport/ip_socket.hpp"

#include <netinet/in.h>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

/// With address reuse, also for a client, whose port must not keep a server from listening there.
result<descriptor> open_socket(const ip_address& address) noexcept {
  auto socket = descriptor::open(
      [&] { return ::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (!socket) return system_failure("cannot open a socket");
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return socket;
}

/// Connecting a datagram socket sends nothing, and needs no TCP port.
bool has_route_to(const ip_address& server) noexcept {
  const descriptor probe(::socket(server.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ::connect(probe.get(), server.get(), server.size()) == 0 || errno == EAGAIN;
}

error connect_failure(int number, const ip_address& server) noexcept {
  if (number == ECONNREFUSED)
    return {errc::refused, "connection refused: nobody is listening there", number};
  if (number != EADDRNOTAVAIL) return error::from_errno(number, "TCP failed");
  if (has_route_to(server)) return out_of_local_ports();
  return {errc::unreachable, "this host has no address to reach it from (is IPv6 off?)", number};
}

}  // namespace

error out_of_local_ports() noexcept {
  return {errc::no_resources,
          "this host's local ports are used up (widen net.ipv4.ip_local_port_range)",
          EADDRNOTAVAIL};
}

task<result<descriptor>> connect_socket(loop_core& owner, ip_address server,
                                        std::optional<ip_address> source) {
  auto socket = open_socket(server);
  if (!socket) co_return failure(socket.error());
  const int fd = socket->get();
  const int on = 1;
  if (source) ::setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &on, sizeof on);
  // An interface can be without its address for a while.
  if (source && ::bind(fd, source->get(), source->size()) != 0)
    co_return failure(errc::unreachable, "this host cannot send from " + source->host());
  if (::connect(fd, server.get(), server.size()) != 0) {
    if (errno != EINPROGRESS && errno != EINTR) co_return failure(connect_failure(errno, server));
    const auto answered = co_await owner.writable(fd);
    if (!answered) co_return failure(answered.error());
    int status = 0;
    socklen_t size = sizeof status;
    if (::getsockopt(fd, SOL_SOCKET, SO_ERROR, &status, &size) != 0) status = errno;
    if (status != 0) co_return failure(connect_failure(status, server));
  }
  // With nobody listening, a socket that happens to get the server's port connects to itself.
  if (ip_address::local_end(fd) == ip_address::peer_end(fd)) {
    // A reset leaves nothing behind on the port.
    const linger at_once{.l_onoff = 1, .l_linger = 0};
    ::setsockopt(fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
    co_return failure(connect_failure(ECONNREFUSED, server));
  }
  co_return socket;
}

result<descriptor> bind_socket(ip_address& address) {
  auto socket = open_socket(address);
  if (!socket) return failure(socket.error());
  const int off = 0;
  if (address.family() == AF_INET6)
    ::setsockopt(socket->get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (::bind(socket->get(), address.get(), address.size()) != 0) {
    if (errno == EADDRINUSE && address.port() == 0) return failure(out_of_local_ports());
    if (errno != EADDRNOTAVAIL) return system_failure("cannot bind");
    const char* const cause = address.host().contains('%')
                                  ? "the interface in its zone does not have the address"
                                  : "the address is not one of this host's";
    return failure(error::from_errno(EADDRNOTAVAIL, cause));
  }
  const ip_address bound = ip_address::local_end(socket->get());
  if (bound.family() == AF_UNSPEC) return system_failure("cannot read the socket's address");
  address = bound;
  return socket;
}

}  // namespace rdmio::detail
