#include "transport/socket_acceptor.hpp"

#include <sys/eventfd.h>

#include "base/failure.hpp"

namespace rdmio::detail {
namespace {

constexpr int clients_per_turn = 32;
constexpr auto pause_when_exhausted = std::chrono::milliseconds(10);
/// Time for the listener to drop slow handshakes, which may be what holds the descriptors.
constexpr auto patience_when_exhausted = std::chrono::milliseconds(400);

}  // namespace

result<std::unique_ptr<acceptor>> socket_acceptor::start(loop_core& loop, descriptor socket,
                                                         acceptor_events& events, wrapper wrap) {
  // The listener enforces its own backlog with a clear refusal. A full queue here would be silent.
  if (::listen(socket.get(), SOMAXCONN) != 0) return system_failure("cannot listen");
  auto made = std::make_unique<socket_acceptor>(loop, std::move(socket), events, std::move(wrap));
  made->take_spare();
  if (!made->spare_) return system_failure("cannot listen");
  const auto watching =
      made->watch_.start(loop.io(), made->socket_.get(), EPOLLIN,
                         continuation::to<&socket_acceptor::accept_some>(made.get()));
  if (!watching) return failure(watching.error());
  return made;
}

void socket_acceptor::take_spare() noexcept {
  if (!spare_) spare_ = descriptor::open([] { return ::eventfd(0, EFD_CLOEXEC); });
}

descriptor socket_acceptor::accept(sockaddr_storage& peer) const noexcept {
  return descriptor::open([&] {
    socklen_t size = sizeof peer;
    return ::accept4(socket_.get(), reinterpret_cast<sockaddr*>(&peer), &size,
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
  });
}

void socket_acceptor::accept_some() noexcept {
  take_spare();
  for (int taken = 0; taken < clients_per_turn; ++taken) {
    sockaddr_storage peer{};
    if (descriptor client = accept(peer)) {
      short_since_.reset();
      had_memory([&] { events_.on_arrival(wrap_(std::move(client), peer)); });
    } else if (errno == EAGAIN) {
      return;
    } else if (errno != ECONNABORTED && errno != EINTR) {
      // The error comes even with nobody waiting, so only the first try proves that a client is.
      return taken == 0 ? on_shortage(errno) : void();
    }
  }
}

void socket_acceptor::on_shortage(int number) noexcept {
  events_.on_exhausted();
  if (!short_since_) short_since_ = loop_.now();
  if (loop_.now() - *short_since_ >= patience_when_exhausted)
    refuse_some(error::from_errno(number, "cannot take a client"));
  // A client that stays queued keeps the socket readable: without a pause the loop would spin.
  static_cast<void>(watch_.change(0));
  pause_.start(loop_, pause_when_exhausted, continuation::to<&socket_acceptor::resume>(this));
}

void socket_acceptor::refuse_some(const error& cause) noexcept {
  spare_.reset();
  for (int taken = 0; taken < 4 * clients_per_turn; ++taken) {
    sockaddr_storage peer{};
    descriptor client = accept(peer);
    if (!client) {
      if (errno == EAGAIN) short_since_.reset();
      break;
    }
    had_memory([&] { wrap_(std::move(client), peer)->refuse(cause); });
  }
  take_spare();
}

void socket_acceptor::resume() noexcept {
  if (!watch_.change(EPOLLIN))
    pause_.start(loop_, pause_when_exhausted, continuation::to<&socket_acceptor::resume>(this));
}

}  // namespace rdmio::detail
