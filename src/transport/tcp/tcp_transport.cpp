#include "transport/tcp/tcp_transport.hpp"

#include <array>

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

  task<result<link_ptr>> open(loop_core& owner, const link_settings& settings,
                              link_events& events) override {
    auto opened = tcp_link::open(owner, socket_, peer_, settings, events);
    if (!opened) refuse(opened.error());
    co_return opened;
  }

  void refuse(const error& cause) noexcept override {
    constexpr std::size_t longest = 256;
    const std::string_view text = std::string_view(text_of(cause)).substr(0, longest);
    std::array<std::byte, frame_size(longest)> frame;
    const frame_header header{static_cast<std::uint32_t>(text.size()), frame_type::rejection,
                              std::to_underlying(rejection_kind::no_resources)};
    copy_bytes(start_frame(frame.data(), header), view_of(text));
    if (socket_) ::send(socket_.get(), frame.data(), frame_size(text.size()), MSG_NOSIGNAL);
  }

 private:
  descriptor socket_;
  ip_address peer_;
};

}  // namespace

task<result<link_ptr>> dial_tcp(loop_core& owner, ip_address server, const link_settings& settings,
                                link_events& events) {
  auto socket = co_await connect_socket(owner, server, settings.source);
  if (!socket) co_return failure(socket.error());
  co_return tcp_link::open(owner, *socket, server, settings, events);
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

std::vector<card_address> tcp_addresses() {
  std::vector<card_address> found;
  for (const interface_address& each : interface_address::all()) {
    if (!each.address.is_loopback() && !each.address.host().contains('%')) found.push_back({each});
  }
  return found;
}

}  // namespace rdmio::detail
