#include "transport/tcp/tcp_transport.hpp"

#include "base/failure.hpp"
#include "transport/ip_socket.hpp"
#include "transport/socket_acceptor.hpp"
#include "transport/tcp/tcp_link.hpp"

namespace rdmio::detail {
namespace {

class tcp_arrival final : public arrival {
 public:
  tcp_arrival(descriptor socket, const ip_address& peer) noexcept
      : socket_(std::move(socket)), peer_(peer) {}

  transport_kind kind() const noexcept override { return transport_kind::tcp; }

  task<result<link_ptr>> open(loop& owner, const link_settings& settings,
                              link_events& events) override {
    co_return tcp_link::open(core_of(owner), std::move(socket_), peer_, settings, events);
  }

 private:
  descriptor socket_;
  ip_address peer_;
};

}  // namespace

task<result<link_ptr>> dial_tcp(loop& owner, ip_address server, const link_settings& settings,
                                link_events& events) {
  auto socket = co_await connect_socket(owner, server);
  if (!socket) co_return failure(socket.error());
  co_return tcp_link::open(core_of(owner), std::move(*socket), server, settings, events);
}

result<std::unique_ptr<acceptor>> listen_tcp(loop_core& loop, ip_address& address,
                                             acceptor_events& events) {
  auto socket = bind_socket(address);
  if (!socket) return failure(socket.error());
  return socket_acceptor::start(
      loop, std::move(*socket), events, [](descriptor client, const sockaddr_storage& peer) {
        return std::make_unique<tcp_arrival>(std::move(client), ip_address(peer));
      });
}

}  // namespace rdmio::detail
