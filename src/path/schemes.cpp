#include "path/schemes.hpp"

#include <algorithm>
#include <array>

#include "transport/rdma/rdma_transport.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/tcp/tcp_transport.hpp"

namespace rdmio::detail {
namespace {

template <auto Dial>
constexpr auto dial_address =
    [](loop_core& loop, const endpoint& server, const link_settings& settings,
       link_events& events) { return Dial(loop, server.address, settings, events); };

constexpr auto dial_name = [](loop_core& loop, const endpoint& server,
                              const link_settings& settings, link_events& events) {
  return dial_shm(loop, server.name, settings, events);
};

template <auto Listen>
constexpr auto listen_at_address =
    [](loop_core& loop, endpoint& at, bool one_family, const link_settings& settings,
       acceptor_events& events) { return Listen(loop, at.address, one_family, settings, events); };

constexpr auto listen_at_name = [](loop_core& loop, endpoint& at, bool /*one_family*/,
                                   const link_settings& /*settings*/, acceptor_events& events) {
  return listen_shm(loop, at.name, events);
};

constexpr auto listen_on_socket = [](loop_core& loop, endpoint& at, bool /*one_family*/,
                                     const link_settings& /*settings*/, acceptor_events& events) {
  return listen_tcp(loop, at.address, events);
};

constexpr auto listen_for_pairs = [](loop_core& loop, endpoint& at, bool /*one_family*/,
                                     const link_settings& settings, acceptor_events& events) {
  return listen_verbs(loop, at.address, settings, events);
};

constexpr auto of_interfaces = [](loop_core& /*loop*/, const link_settings& /*settings*/,
                                  const ip_address& /*first*/) {
  return result<std::vector<card_address>>(tcp_addresses());
};

constexpr auto of_cards = [](loop_core& /*loop*/, const link_settings& settings,
                             const ip_address& /*first*/) {
  return card_addresses(settings.device_name);
};

constexpr auto scheme_transports = std::to_array<scheme_transport>({
    {url_scheme::automatic, transport_kind::tcp, dial_address<dial_tcp>, listen_on_socket},
    {url_scheme::tcp, transport_kind::tcp, dial_address<dial_tcp>, listen_on_socket, of_interfaces},
    {url_scheme::shm, transport_kind::shm, dial_name, listen_at_name},
    {url_scheme::verbs, transport_kind::rdma, dial_address<dial_verbs>, listen_for_pairs,
     verbs_addresses},
    {url_scheme::rdma, transport_kind::rdma, dial_address<dial_rdma>,
     listen_at_address<listen_rdma>, of_cards, false},
    {url_scheme::qpid, transport_kind::rdma, dial_address<dial_qpid>,
     listen_at_address<listen_qpid>, nullptr, false, fit_to_qpid},
});

}  // namespace

const scheme_transport& transport_of(url_scheme scheme) noexcept {
  return *std::ranges::find(scheme_transports, scheme, &scheme_transport::scheme);
}

}  // namespace rdmio::detail
