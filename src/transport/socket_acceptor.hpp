#pragma once

#include <sys/socket.h>

#include <functional>

#include "base/descriptor.hpp"
#include "transport/transport.hpp"

namespace rdmio::detail {

/// Takes clients from a TCP or Unix socket.
class socket_acceptor final : public acceptor {
 public:
  using wrapper =
      std::function<std::unique_ptr<arrival>(descriptor client, const sockaddr_storage& peer)>;

  /// `socket` is bound and non-blocking.
  static result<std::unique_ptr<acceptor>> start(loop_core& loop, descriptor socket,
                                                 acceptor_events& events, wrapper wrap);

  socket_acceptor(loop_core& loop, descriptor socket, acceptor_events& events,
                  wrapper wrap) noexcept
      : loop_(loop), socket_(std::move(socket)), events_(events), wrap_(std::move(wrap)) {}

 private:
  void accept_some();
  void resume() noexcept { watch_.change(EPOLLIN); }

  loop_core& loop_;
  descriptor socket_;
  acceptor_events& events_;
  wrapper wrap_;
  watch watch_;
  timer pause_;
};

}  // namespace rdmio::detail
