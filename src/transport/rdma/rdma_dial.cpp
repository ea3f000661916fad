#include <algorithm>

#include "base/back_off.hpp"
#include "base/failure.hpp"
#include "loop/workers.hpp"
#include "transport/rdma/cm_failures.hpp"
#include "transport/rdma/cm_steps.hpp"
#include "transport/rdma/device_context.hpp"
#include "transport/rdma/offering_link.hpp"
#include "transport/rdma/rdma_transport.hpp"
#include "transport/rdma/tcp_port.hpp"

namespace rdmio::detail {
namespace {

/// For the kernel's own look-ups. The caller's deadline may end the wait sooner.
constexpr std::chrono::milliseconds resolve_timeout(10'000);
/// Of `dial_afresh`. Its pauses add up to about half a second.
constexpr int most_fresh_tries = 12;
constexpr std::chrono::milliseconds first_fresh_pause(1);
constexpr std::chrono::milliseconds longest_fresh_pause(128);

/// Waits for the event that ends a step, given how the call that began it went. That event,
/// good or bad, goes to `last`.
task<result<void>> await_step(loop_core& owner, const cm_endpoint& cm, result<void> begun,
                              rdma_cm_event_type wanted, verbs::cm_event* last = nullptr) {
  if (!begun) co_return failure(dial_failure(begun.error()));
  for (;;) {
    auto event = cm.channel.next_event();
    if (!event) co_return failure(event.error());
    if (!*event) {
      const auto waited = co_await owner.readable(cm.channel.fd());
      if (!waited) co_return failure(waited.error());
      continue;
    }
    const auto cause = dial_failure(**event);
    if (!cause && (*event)->type != wanted) continue;
    if (last != nullptr) *last = std::move(**event);
    if (cause) co_return failure(*cause);
    co_return {};
  }
}

task<result<cm_endpoint>> resolve_address(loop_core& owner, const ip_address& server,
                                          const sockaddr* source) {
  auto channel = verbs::cm_channel::create();
  auto id = channel ? verbs::cm_id::create(*channel) : failure(channel.error());
  if (!id) co_return failure(id.error());
  cm_endpoint cm{std::move(*channel), std::move(*id)};
  auto resolving =
      await_step(owner, cm, cm.id.resolve_address(server.get(), resolve_timeout, source),
                 RDMA_CM_EVENT_ADDR_RESOLVED);
  const auto resolved = co_await resolving;
  if (!resolved) co_return failure(resolved.error());
  co_return cm;
}

/// Routing picks the device only if the settings do not. It is not even asked otherwise, since its
/// card may lead nowhere.
task<result<cm_endpoint>> resolve_through(loop_core& owner, const ip_address& server,
                                          const link_settings& settings) {
  const std::string& device_name = settings.device_name;
  if (const auto known = check_device_exists(device_name); !known) co_return failure(known.error());
  if (settings.source) {
    auto cm = co_await resolve_address(owner, server, settings.source->get());
    // An interface can be without its address for a while.
    if (!cm && (cm.error() == errc::no_device || cm.error().system_errno() == EADDRNOTAVAIL)) {
      co_return failure(errc::unreachable,
                        "no RDMA device leads there from " + settings.source->host());
    }
    co_return cm;
  }
  // A link-local address names its interface.
  if (device_name.empty() || server.host().contains('%')) {
    auto cm = co_await resolve_address(owner, server, nullptr);
    const auto right = cm ? check_device(cm->id, device_name) : result<void>();
    if (!right) co_return failure(right.error());
    co_return cm;
  }
  const auto source = source_on(device_name, server);
  auto cm = co_await resolve_address(owner, server, source ? source->get() : nullptr);
  if (cm && !source && !check_device(cm->id, device_name)) co_return failure(source.error());
  co_return cm;
}

/// No RoCE or iWARP device serves "localhost" or a wildcard, but the caller means this host.
ip_address as_rdma_target(const ip_address& server, const std::string& device_name) {
  if (!server.is_loopback() && !server.is_wildcard()) return server;
  const auto own = rdma_addresses(device_name).value_or(std::vector<ip_address>());
  const auto found = std::ranges::find(own, server.family(), &ip_address::family);
  return found != own.end() ? found->with_port(server.port()) : server;
}

task<result<void>> call_connect(const pair_link& link, std::vector<std::byte> private_data) {
  // Soft-iWARP connects its TCP socket inside the call.
  const bool blocks =
      link.parts()->line.cm.id.device_context()->device->transport_type == IBV_TRANSPORT_IWARP;
  auto call = [parts = link.parts(), parameters = link.parameters(), data = std::move(private_data),
               blocks] {
    auto begun = parts->line.cm.id.connect(parameters, data);
    parts->answer_due = blocks && begun;
    return begun;
  };
  if (!blocks) co_return call();
  auto waiting = run_blocking(link.loop(), std::move(call));
  co_return co_await waiting;
}

/// Takes `narrow_path` if there is one, and sets it if the server needs a smaller MTU.
task<result<link_ptr>> dial_once(loop_core& owner, const ip_address& server,
                                 const link_settings& settings, link_events& events,
                                 std::optional<ibv_sa_path_rec>& narrow_path) {
  const ibv_sa_path_rec* const path = narrow_path ? &*narrow_path : nullptr;
  auto cm = co_await find_route(owner, server, settings, path);
  const auto home = cm ? device_context::of(owner, cm->id) : failure(cm.error());
  if (!home) co_return failure(home.error());
  link_ptr owned = offering_link::make(**home, settings, events, settings.for_bulk);
  auto& link = static_cast<offering_link&>(*owned);
  control_channel line(std::move(*cm));
  if (const auto prepared = link.prepare(line, settings); !prepared)
    co_return failure(prepared.error());

  verbs::cm_event answer;
  auto connecting = request_connection(owner, link, encode(link.offer()), answer);
  const auto established = co_await connecting;
  const std::uint8_t server_mtu = mtu_in_rdma_refusal(answer.private_data);
  if (server_mtu != 0 && server_mtu < link.offer().mtu) {
    narrow_path = link.parts()->line.cm.id.path();
    if (narrow_path) narrow_path->mtu = server_mtu;
  }
  if (!established) co_return failure(established.error());
  const auto peer = decode_rdma_offer(answer.private_data);
  const auto watching = peer ? link.watch_control_channel(url_scheme::rdma) : failure(peer.error());
  if (!watching) co_return failure(watching.error());
  link.agree_with(answer.parameters);
  link.start(*peer, true);
  co_return owned;
}

task<result<link_ptr>> dial_within_mtu(loop_core& owner, ip_address server,
                                       const link_settings& settings, link_events& events) {
  std::optional<ibv_sa_path_rec> narrow_path;
  auto first = co_await dial_once(owner, server, settings, events, narrow_path);
  if (first || !narrow_path) co_return first;
  auto second = co_await dial_once(owner, server, settings, events, narrow_path);
  // If the kernel does not take the path, the server's refusal says what to do instead.
  if (!second && (second.error() == errc::invalid_argument || second.error() == errc::unsupported))
    co_return first;
  co_return second;
}

}  // namespace

task<result<cm_endpoint>> find_route(loop_core& owner, ip_address server,
                                     const link_settings& settings, const ibv_sa_path_rec* path) {
  server = as_rdma_target(server, settings.device_name);
  auto cm = co_await resolve_through(owner, server, settings);
  if (!cm) co_return cm;
  // With nobody listening, an id that happens to get the server's port would dial itself.
  if (ip_address(cm->id.local_address()) == server)
    co_return failure(dial_failure(error(errc::refused, {}, ECONNREFUSED)));
  auto tcp_port = claim_tcp_port(cm->id);
  if (!tcp_port) co_return failure(tcp_port.error());
  cm->tcp_port = std::move(*tcp_port);
  if (const auto set = set_traffic_class(cm->id, settings); !set) co_return failure(set.error());
  auto routing = await_step(
      owner, *cm, path != nullptr ? cm->id.set_path(*path) : cm->id.resolve_route(resolve_timeout),
      RDMA_CM_EVENT_ROUTE_RESOLVED);
  const auto routed = co_await routing;
  if (!routed) co_return failure(routed.error());
  co_return cm;
}

task<result<void>> request_connection(loop_core& owner, pair_link& link,
                                      std::vector<std::byte> private_data,
                                      verbs::cm_event& answer) {
  auto calling = call_connect(link, std::move(private_data));
  const auto begun = co_await calling;
  auto connecting =
      await_step(owner, link.parts()->line.cm, begun, RDMA_CM_EVENT_ESTABLISHED, &answer);
  auto established = co_await connecting;
  const bool given_up = !established && (established.error() == errc::timed_out ||
                                         established.error() == errc::cancelled);
  if (!given_up) link.parts()->answer_due = false;
  co_return established;
}

task<result<link_ptr>> dial_afresh(dial_function dial, loop_core& owner, ip_address server,
                                   const link_settings& settings, link_events& events) {
  back_off pauses(first_fresh_pause, longest_fresh_pause, owner.now());
  for (int tries = 1;; ++tries) {
    auto made = co_await dial(owner, server, settings, events);
    if (made || tries == most_fresh_tries ||
        (made.error().system_errno() != ESTALE && made.error() != errc::address_in_use))
      co_return made;
    const auto waited = co_await owner.sleep(pauses.next());
    if (!waited) co_return failure(waited.error());
  }
}

task<result<link_ptr>> dial_rdma(loop_core& owner, ip_address server, const link_settings& settings,
                                 link_events& events) {
  return dial_afresh(dial_within_mtu, owner, server, settings, events);
}

}  // namespace rdmio::detail
