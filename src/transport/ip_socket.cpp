#include "transport/ip_socket.hpp"

#include <netinet/in.h>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

result<descriptor> open_socket(const ip_address& address) {
  descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) return system_failure("cannot open a socket");
  return socket;
}

error connect_failure(int number) {
  if (number == ECONNREFUSED)
    return {errc::refused, "connection refused: nobody is listening there", number};
  return error::from_errno(number, "TCP failed");
}

}  // namespace

task<result<descriptor>> connect_socket(loop& owner, ip_address server) {
  auto socket = open_socket(server);
  if (!socket) co_return failure(socket.error());
  const int fd = socket->get();
  if (::connect(fd, server.get(), server.size()) != 0) {
    if (errno != EINPROGRESS && errno != EINTR) co_return failure(connect_failure(errno));
    const auto answered = co_await owner.writable(fd);
    if (!answered) co_return failure(answered.error());
    int status = 0;
    socklen_t size = sizeof status;
    ::getsockopt(fd, SOL_SOCKET, SO_ERROR, &status, &size);
    if (status != 0) co_return failure(connect_failure(status));
  }
  // With nobody listening, a socket that happens to get the server's port connects to itself.
  const ip_address local = ip_address::local_end(fd);
  if (local.port() == server.port() && local.host() == server.host())
    co_return failure(connect_failure(ECONNREFUSED));
  co_return socket;
}

result<descriptor> bind_socket(ip_address& address) {
  auto socket = open_socket(address);
  if (!socket) return failure(socket.error());
  const int on = 1;
  const int off = 0;
  ::setsockopt(socket->get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (address.family() == AF_INET6)
    ::setsockopt(socket->get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (::bind(socket->get(), address.get(), address.size()) != 0) {
    return system_failure(errno == EADDRNOTAVAIL ? "the address is not one of this host's"
                                                 : "cannot bind");
  }
  address = ip_address::local_end(socket->get());
  return socket;
}

}  // namespace rdmio::detail
