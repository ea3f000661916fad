#include <algorithm>

#include "base/failure.hpp"
#include "transport/rdma/cm_failures.hpp"
#include "transport/rdma/cm_steps.hpp"
#include "transport/rdma/device_context.hpp"
#include "transport/rdma/offering_link.hpp"
#include "transport/rdma/rdma_transport.hpp"
#include "transport/rdma/tcp_port.hpp"

namespace rdmio::detail {
namespace {

constexpr int requests_per_turn = 32;
constexpr auto pause_without_memory = std::chrono::milliseconds(10);
/// The listener enforces its own backlog with a clear refusal. The kernel lowers this to its
/// maximum.
constexpr int kernel_backlog = 4096;

/// On RoCE the client's MTU becomes the path's, and a smaller one here would drop only long
/// packets. The refusal names this end's, so that the client can ask again.
result<void> check_mtu(const rdma_offer& client, const rdma_offer& server) {
  if (server.mtu == 0 || client.mtu <= server.mtu) return {};
  return failure(errc::unsupported, "the client's RoCE MTU is " +
                                        std::to_string(128 << client.mtu) + " and the server's " +
                                        std::to_string(128 << server.mtu) +
                                        " (give both interfaces the same MTU)");
}

class rdma_arrival final : public arrival {
 public:
  rdma_arrival(cm_endpoint cm, const rdma_offer& client,
               verbs::connection_parameters asked) noexcept
      : line_(std::move(cm)), client_(client), asked_(asked) {}

  transport_kind kind() const noexcept override { return transport_kind::rdma; }

  task<result<link_ptr>> open(loop_core& owner, const link_settings& settings,
                              link_events& events) override {
    co_return accept(owner, settings, events);
  }

  void refuse(const error& cause) noexcept override { reject_request(line_.cm.id, cause); }

 private:
  result<link_ptr> accept(loop_core& owner, const link_settings& settings, link_events& events) {
    const auto home = device_context::of(owner, line_.cm.id);
    if (!home) {
      reject_request(line_.cm.id, home.error());
      return failure(home.error());
    }
    link_ptr owned = offering_link::make(**home, settings, events, client_.for_bulk);
    auto& link = static_cast<offering_link&>(*owned);
    auto step = link.prepare(line_, settings);
    const bool prepared = step.has_value();
    if (step) step = check_mtu(client_, link.offer());
    const verbs::cm_id& id = (link.parts() ? link.parts()->line : line_).cm.id;
    if (!step) reject_request(id, step.error(), prepared ? link.offer().mtu : 0);

    link.agree_with(asked_);
    if (step) step = id.accept(link.parameters(), encode(link.offer()));
    if (step) link.start(client_, false);
    if (step) step = link.watch_control_channel(url_scheme::rdma);
    if (!step) return failure(step.error());
    return owned;
  }

  control_channel line_;
  rdma_offer client_;
  verbs::connection_parameters asked_;
};

result<std::unique_ptr<arrival>> read_rdma_request(verbs::cm_event& request) {
  const auto offer = decode_rdma_offer(request.private_data);
  if (!offer) return failure(errc::protocol, "this server speaks only rdmio");
  auto cm = take_endpoint(request);
  if (!cm) return failure(cm.error());
  return std::make_unique<rdma_arrival>(std::move(*cm), *offer, request.parameters);
}

class rdma_acceptor final : public acceptor {
 public:
  rdma_acceptor(loop_core& loop, cm_endpoint cm, std::string device_name, acceptor_events& events,
                request_reader read) noexcept
      : loop_(loop),
        cm_(std::move(cm)),
        device_name_(std::move(device_name)),
        events_(events),
        read_(std::move(read)) {}

  result<void> start() noexcept {
    return watch_.start(loop_.io(), cm_.channel.fd(), EPOLLIN,
                        continuation::to<&rdma_acceptor::events_ready>(this));
  }

 private:
  void events_ready() noexcept {
    for (int taken = 0; taken < requests_per_turn; ++taken) {
      auto event = cm_.channel.next_event();
      if (!event && event.error() == errc::no_resources) {
        events_.on_exhausted();
        return pause();
      }
      if (!event) return stop(event.error());
      if (!*event) return;
      if ((*event)->type == RDMA_CM_EVENT_CONNECT_REQUEST) on_request(**event);
      if ((*event)->id != cm_.id.native()) continue;
      if (const auto cause = connection_failure(**event)) return stop(*cause);
    }
  }

  /// The request may still be there, and the loop would spin.
  void pause() noexcept {
    watch_.stop();
    pause_.start(loop_, pause_without_memory, continuation::to<&rdma_acceptor::resume>(this));
  }

  void resume() noexcept {
    if (!start()) pause();
  }

  void on_request(verbs::cm_event& request) noexcept {
    auto client = or_out_of_memory([&] {
      const auto right = check_device(request.new_id, device_name_);
      return right ? read_(request) : failure(right.error());
    });
    if (client) return events_.on_arrival(std::move(*client));
    reject_request(request.new_id, client.error());
    if (client.error() == errc::no_resources) events_.on_exhausted();
  }

  void stop(const error& cause) {
    watch_.stop();
    // The kernel waits for the id of a device that is being removed.
    cm_ = {};
    events_.on_broken(cause);
  }

  loop_core& loop_;
  cm_endpoint cm_;
  std::string device_name_;
  acceptor_events& events_;
  request_reader read_;
  watch watch_;
  timer pause_;
};

}  // namespace

void reject_request(const verbs::cm_id& id, const error& cause, std::uint8_t mtu) noexcept {
  if (id)
    static_cast<void>(or_out_of_memory([&] { return id.reject(encode_rdma_refusal(cause, mtu)); }));
}

result<cm_endpoint> take_endpoint(verbs::cm_event& request) {
  auto channel = verbs::cm_channel::create();
  if (!channel) return failure(channel.error());
  if (const auto moved = request.new_id.migrate(*channel); !moved) return failure(moved.error());
  return cm_endpoint{std::move(*channel), std::move(request.new_id)};
}

result<std::unique_ptr<acceptor>> listen_rdma(loop_core& loop, ip_address& address, bool one_family,
                                              const link_settings& settings,
                                              acceptor_events& events) {
  return listen_for_requests(loop, address, one_family, settings, events, read_rdma_request);
}

result<std::unique_ptr<acceptor>> listen_for_requests(loop_core& loop, ip_address& address,
                                                      bool one_family,
                                                      const link_settings& settings,
                                                      acceptor_events& events,
                                                      request_reader read) {
  const std::string& device_name = settings.device_name;
  auto channel = verbs::cm_channel::create();
  auto id = channel ? verbs::cm_id::create(*channel) : failure(channel.error());
  if (!id) return failure(id.error());
  // So that a server can restart while its old connections wind down. A second listener is still
  // refused.
  static_cast<void>(id->set_reuse_address(true));
  auto step = check_device_exists(device_name);
  if (step && one_family) step = id->set_ipv6_only(true);
  if (step) step = id->bind(address.get());
  const bool unserved =
      step ? !address.is_wildcard() && id->device_context() == nullptr
           : step.error().system_errno() == ENODEV || step.error().system_errno() == EADDRNOTAVAIL;
  if (unserved)
    return failure(errc::no_device, "no RDMA device has that address (see `rdmio devices`)");
  if (step) step = check_device(*id, device_name);
  if (step) step = set_traffic_class(*id, settings);
  auto tcp_port = step ? claim_tcp_port(*id, one_family) : failure(step.error());
  step = tcp_port ? id->listen(kernel_backlog) : failure(tcp_port.error());
  if (!step) return failure(step.error());

  const std::uint16_t port = ip_address(id->local_address()).port();
  auto made = std::make_unique<rdma_acceptor>(
      loop, cm_endpoint{std::move(*channel), std::move(*id), std::move(*tcp_port)}, device_name,
      events, std::move(read));
  if (const auto started = made->start(); !started) return failure(started.error());
  address = address.with_port(port);
  return made;
}

}  // namespace rdmio::detail
