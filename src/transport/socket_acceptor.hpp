#pragma once

#include <sys/socket.h>

#include <functional>
#include <optional>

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
  void accept_some() noexcept;
  descriptor accept(sockaddr_storage& peer) const noexcept;
  void on_shortage(int number) noexcept;
  void refuse_some(const error& cause) noexcept;
  void take_spare() noexcept;
  void resume() noexcept;

  loop_core& loop_;
  descriptor socket_;
  acceptor_events& events_;
  wrapper wrap_;
  watch watch_;
  timer pause_;
  /// Given up for a moment when there are no descriptors left, to tell a client so.
  descriptor spare_;
  /// Since when clients have waited for a descriptor.
  std::optional<time_point> short_since_;
};

}  // namespace rdmio::detail
