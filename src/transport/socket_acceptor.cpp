#include "transport/socket_acceptor.hpp"

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr int clients_per_turn = 32;
constexpr auto pause_when_exhausted = std::chrono::milliseconds(10);

}  // namespace

result<std::unique_ptr<acceptor>> socket_acceptor::start(loop_core& loop, descriptor socket,
                                                         acceptor_events& events, wrapper wrap) {
  // The listener enforces its own backlog with a clear refusal. A full queue here would be silent.
  if (::listen(socket.get(), SOMAXCONN) != 0) return system_failure("cannot listen");
  auto made = std::make_unique<socket_acceptor>(loop, std::move(socket), events, std::move(wrap));
  const auto watching =
      made->watch_.start(loop.io(), made->socket_.get(), EPOLLIN,
                         continuation::to<&socket_acceptor::accept_some>(made.get()));
  if (!watching) return failure(watching.error());
  return made;
}

void socket_acceptor::accept_some() {
  for (int taken = 0; taken < clients_per_turn; ++taken) {
    sockaddr_storage peer{};
    socklen_t size = sizeof peer;
    descriptor client(::accept4(socket_.get(), reinterpret_cast<sockaddr*>(&peer), &size,
                                SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (client) {
      events_.on_arrival(wrap_(std::move(client), peer));
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != ECONNABORTED && errno != EINTR) {
      // The error comes even with nobody waiting, so only the first try proves that a client is.
      if (taken > 0) return;
      // The client stays queued and the socket readable: without a pause the loop would spin.
      watch_.change(0);
      pause_.start(loop_, pause_when_exhausted, continuation::to<&socket_acceptor::resume>(this));
      return events_.on_exhausted();
    }
  }
}

}  // namespace rdmio::detail
