// verbs://: the client offers its queue pair on a socket, the server connects its own to that and
// offers it in return, and the client says when it is ready.

#include <netinet/in.h>
#include <netinet/tcp.h>

#include <random>

#include "base/failure.hpp"
#include "loop/workers.hpp"
#include "transport/ip_socket.hpp"
#include "transport/rdma/device_context.hpp"
#include "transport/rdma/offering_link.hpp"
#include "transport/rdma/partition.hpp"
#include "transport/rdma/rdma_transport.hpp"
#include "transport/rdma/verbs_url/port_choice.hpp"
#include "transport/socket_acceptor.hpp"

namespace rdmio::detail {
namespace {

error hung_up_in_set_up() {
  return {errc::refused,
          "the peer hung up during the set-up: it is closing, overloaded, or does not listen on "
          "verbs://"};
}

/// The few records of a set-up fit any socket's buffer, so this need not wait.
result<void> write_record(int socket, record_kind kind, byte_view body = {}) {
  const int on = 1;
  ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const auto record = encode_record(kind, body);
  if (std::cmp_equal(::send(socket, record.data(), record.size(), MSG_NOSIGNAL), record.size()))
    return {};
  return failure(hung_up_in_set_up());
}

void write_refusal(int socket, const error& cause) noexcept {
  static_cast<void>(or_out_of_memory(
      [&] { return write_record(socket, record_kind::refusal, encode_rdma_refusal(cause)); }));
}

task<result<std::vector<std::byte>>> read_bytes(loop_core& owner, int socket, std::size_t size) {
  std::vector<std::byte> bytes(size);
  for (std::size_t filled = 0; filled < size;) {
    const auto got = ::recv(socket, bytes.data() + filled, size - filled, 0);
    if (got > 0) {
      filled += static_cast<std::size_t>(got);
    } else if (got == 0 || (errno != EAGAIN && errno != EINTR)) {
      co_return failure(hung_up_in_set_up());
    } else {
      const auto waited = co_await owner.readable(socket);
      if (!waited) co_return failure(waited.error());
    }
  }
  co_return bytes;
}

/// Yields the body. A refusal in its place becomes the failure.
task<result<std::vector<std::byte>>> read_record(loop_core& owner, int socket, record_kind wanted) {
  const auto start = co_await read_bytes(owner, socket, record_start::size);
  const auto header = start ? decode_record_start(*start) : failure(start.error());
  if (!header) co_return failure(header.error());
  auto body = co_await read_bytes(owner, socket, header->body_size);
  if (!body || header->kind == wanted) co_return body;
  const auto refusal =
      header->kind == record_kind::refusal ? decode_rdma_refusal(*body) : std::nullopt;
  if (refusal) co_return failure(*refusal);
  co_return failure(errc::protocol, "the peer's verbs:// set-up is out of order");
}

task<result<verbs_offer>> read_offer(loop_core& owner, int socket) {
  const auto body = co_await read_record(owner, socket, record_kind::offer);
  if (!body) co_return failure(body.error());
  co_return decode_verbs_offer(*body);
}

result<chosen_port> pick_port(loop_core& loop, const link_settings& settings,
                              const std::optional<ip_address>& address,
                              const std::optional<port_address>& peer = std::nullopt) {
  auto& survey = loop.use<port_survey>();
  const auto ports = survey.ports(settings.device_name);
  if (!ports) return failure(ports.error());
  const bool any_iwarp = std::ranges::any_of(**ports, &surveyed_port::iwarp);
  auto chosen = choose_port(
      **ports, {.port = settings.port,
                .gid_index = settings.gid,
                .address = address,
                .interface_index = any_iwarp && address ? address->interface_index() : 0,
                .peer = peer});
  if (!chosen) peer ? survey.doubt(settings.device_name) : survey.forget();
  return chosen;
}

/// One end's queue pair, until it is connected.
class pair_set_up {
 public:
  pair_set_up(descriptor socket, const link_settings& settings)
      : line_(std::move(socket), 0), socket_(line_.socket.get()), settings_(settings) {}

  int socket() const noexcept { return socket_; }

  /// A server has its `client`'s offer by then.
  result<void> prepare(loop_core& owner, link_events& events, const verbs_offer* client) {
    auto port = pick_port(owner, settings_, ip_address::local_end(socket_),
                          client != nullptr ? std::optional(client->port) : std::nullopt);
    const auto home = port ? device_context::of(owner, port->device) : failure(port.error());
    if (!home) return failure(home.error());
    port_ = std::move(*port);
    const auto entry = choose_partition(
        (*home)->device().device(), port_.number,
        client != nullptr ? settings_.pkey.value_or(client->pkey) : settings_.pkey);
    if (!entry) return failure(entry.error());
    pkey_ = entry->pkey;
    line_.port = port_.number;
    line_.pkey_index = entry->index;
    const bool for_bulk = client != nullptr ? client->link.for_bulk : settings_.for_bulk;
    owned_ = offering_link::make(**home, settings_, events, for_bulk);
    return link().prepare(line_, settings_);
  }

  result<void> send_offer() const {
    const verbs_offer own{.port = port_.address,
                          .mtu = port_.mtu,
                          .reads_served = link().parameters().responder_resources,
                          .reads_started = link().parameters().initiator_depth,
                          .pair_number = link().parts()->pair.number(),
                          .first_psn = first_psn_,
                          .pkey = pkey_,
                          .link = link().offer()};
    return write_record(socket_, record_kind::offer, encode(own));
  }

  task<result<void>> connect(const verbs_offer& peer, bool is_client) {
    if (!can_meet(port_.address, peer.port))
      co_return failure(errc::protocol, "the peer has answered from another kind of fabric");
    if (const auto shared = check_partitions(pkey_, peer.pkey); !shared) co_return shared;
    link().agree_with(
        {.responder_resources = peer.reads_started, .initiator_depth = peer.reads_served});
    const verbs::connection_parameters& agreed = link().parameters();
    const verbs::rtr_options path{
        .peer_qp_number = peer.pair_number,
        .peer_psn = peer.first_psn,
        .peer_lid = peer.port.lid,
        .route = route_to(peer.port),
        .port = port_.number,
        .mtu = static_cast<ibv_mtu>(std::min(port_.mtu, peer.mtu)),
        .service_level = static_cast<std::uint8_t>(settings_.service_level),
        .responder_resources = agreed.responder_resources};
    auto addressing = take_path(path, peer.port);
    auto step = co_await addressing;
    if (!step) co_return failure(explain(step.error()));
    step = link().parts()->pair.to_rts({.psn = first_psn_,
                                        .ack_timeout = link().ack_timeout(),
                                        .retry_count = agreed.retry_count,
                                        .rnr_retry_count = agreed.rnr_retry_count,
                                        .initiator_depth = agreed.initiator_depth});
    if (step) link().start(peer.link, is_client);
    co_return step;
  }

  /// From here on the socket only tells when the peer has gone.
  result<link_ptr> finish() {
    if (const auto watching = link().watch_control_channel(url_scheme::verbs); !watching)
      return failure(watching.error());
    return std::move(owned_);
  }

 private:
  offering_link& link() const noexcept { return static_cast<offering_link&>(*owned_); }

  std::optional<verbs::global_route> route_to(const port_address& peer) const {
    if (!port_.address.routed && !peer.routed) return std::nullopt;
    verbs::global_route route{.local_gid_index = port_.gid_index,
                              .traffic_class = static_cast<std::uint8_t>(settings_.traffic_class)};
    std::ranges::copy(peer.gid, route.peer_gid.raw);
    return route;
  }

  /// On RoCE the kernel looks up the peer's Ethernet address in this step, for up to a second.
  task<result<void>> take_path(const verbs::rtr_options& path, const port_address& peer) const {
    auto call = [parts = link().parts(), path] {
      return parts->abandoned ? failure(errc::cancelled) : parts->pair.to_rtr(path);
    };
    if (peer.fabric == fabric_kind::infiniband || peer.gid == port_.address.gid) co_return call();
    auto waiting = run_blocking(link().loop(), std::move(call));
    co_return co_await waiting;
  }

  error explain(const error& cause) const {
    const int number = cause.system_errno();
    if (number != ENETUNREACH && number != EHOSTUNREACH && number != ETIMEDOUT) return cause;
    return {errc::unreachable,
            "GID " + std::to_string(port_.gid_index) + " of " + port_.device +
                " does not reach the peer's GID (set device and gid at both ends)",
            number};
  }

  /// Has the socket until the link takes it.
  control_channel line_;
  int socket_;
  const link_settings& settings_;
  chosen_port port_;
  std::uint16_t pkey_ = default_pkey;
  /// Random, so that stray packets of an earlier pair with the same number are not taken.
  std::uint32_t first_psn_ = std::random_device()() & largest_pair_number;
  link_ptr owned_;
};

class verbs_arrival final : public arrival {
 public:
  explicit verbs_arrival(descriptor socket) noexcept : socket_(std::move(socket)) {}

  transport_kind kind() const noexcept override { return transport_kind::rdma; }

  task<result<link_ptr>> open(loop_core& owner, const link_settings& settings,
                              link_events& events) override {
    pair_set_up own(std::move(socket_), settings);
    const auto client = co_await read_offer(owner, own.socket());
    if (!client) co_return failure(client.error());
    auto step = own.prepare(owner, events, &*client);
    // Before the answer, since the client's first packet may overtake its `ready`.
    if (step) step = co_await own.connect(*client, false);
    if (!step) write_refusal(own.socket(), step.error());
    if (step) step = own.send_offer();
    if (!step) co_return failure(step.error());
    const auto ready = co_await read_record(owner, own.socket(), record_kind::ready);
    if (!ready) co_return failure(ready.error());
    co_return own.finish();
  }

  void refuse(const error& cause) noexcept override {
    if (socket_) write_refusal(socket_.get(), cause);
  }

 private:
  descriptor socket_;
};

/// A port that is down may yet come up, and a client is told so until then.
result<void> check_for_port(loop_core& loop, const link_settings& settings,
                            const std::optional<ip_address>& address) {
  if (settings.device_name.contains(',')) {
    if (auto known = check_device_exists(settings.device_name); !known) return known;
  }
  const auto port = pick_port(loop, settings, address);
  if (!port && port.error() != errc::unreachable) return failure(port.error());
  return {};
}

}  // namespace

task<result<link_ptr>> dial_verbs(loop_core& owner, ip_address server,
                                  const link_settings& settings, link_events& events) {
  auto step = check_for_port(owner, settings, std::nullopt);
  if (!step) co_return failure(step.error());
  auto socket = co_await connect_socket(owner, server, settings.source);
  if (!socket) co_return failure(socket.error());

  pair_set_up own(std::move(*socket), settings);
  step = own.prepare(owner, events, nullptr);
  if (step) step = own.send_offer();
  if (!step) co_return failure(step.error());
  const auto answer = co_await read_offer(owner, own.socket());
  if (!answer) co_return failure(answer.error());
  step = co_await own.connect(*answer, true);
  if (step) step = write_record(own.socket(), record_kind::ready);
  if (!step) co_return failure(step.error());
  co_return own.finish();
}

result<std::unique_ptr<acceptor>> listen_verbs(loop_core& loop, ip_address& address,
                                               const link_settings& settings,
                                               acceptor_events& events) {
  const auto served = check_for_port(loop, settings, address);
  auto socket = served ? bind_socket(address) : failure(served.error());
  if (!socket) return failure(socket.error());
  return socket_acceptor::start(loop, std::move(*socket), events,
                                [](descriptor client, const sockaddr_storage& /*peer*/) {
                                  return std::make_unique<verbs_arrival>(std::move(client));
                                });
}

}  // namespace rdmio::detail
