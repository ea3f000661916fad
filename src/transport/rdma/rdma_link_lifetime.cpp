#include <rdmio/verbs/names.hpp>

#include "base/failure.hpp"
#include "base/ip_address.hpp"
#include "base/text.hpp"
#include "transport/rdma/cm_failures.hpp"
#include "transport/rdma/rdma_link.hpp"

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

/// Cards round a send queue up to a power of two, so the probe's slot comes out of the depth.
constexpr std::uint32_t probe_slots = 1;
/// Enough for inline SENDs to ask for a completion only once in 16.
constexpr std::uint32_t least_send_depth = 32 - probe_slots;
constexpr std::uint32_t wanted_inline_size = 256;

/// One fifth of `peer_timeout` in silence sends a probe, and three give up. With the tick before
/// them, that is within four fifths.
constexpr int fifths_to_death = 3;
/// Ticks also take back the buffers of an idle link, however long `peer_timeout` is.
constexpr duration longest_tick = 2s;

int ticks_per_fifth(duration peer_timeout) noexcept {
  return static_cast<int>((peer_timeout / 5 + longest_tick - 1ns) / longest_tick);
}

/// The card's wait for an acknowledgement is 4.096 µs times 2 to this power. All its retries should
/// fit into `peer_timeout`, and none should take more than about half a second.
std::uint8_t ack_timeout_for(duration peer_timeout) noexcept {
  const auto units = static_cast<std::uint64_t>(peer_timeout / 8 / 4096ns);
  return static_cast<std::uint8_t>(std::min<std::uint64_t>(std::bit_width(units) - 1, 17));
}

std::uint8_t at_most(unsigned wanted, int limit) noexcept {
  return static_cast<std::uint8_t>(std::min(wanted, static_cast<unsigned>(limit)));
}

std::uint8_t roce_mtu(const verbs::cm_id& id, const ibv_port_attr& port) noexcept {
  if (port.link_layer != IBV_LINK_LAYER_ETHERNET) return 0;
  const auto path = id.path();
  return at_most(path ? path->mtu : std::uint8_t{IBV_MTU_4096}, port.active_mtu);
}

}  // namespace

rdma_link::rdma_link(domain& home, const link_settings& settings, link_events& events)
    : link(home.home(), events,
           {{transport_kind::rdma, std::string(home.device().device().name()), {}}, {}, {}},
           settings.packing),
      domain_(home),
      peer_timeout_(settings.peer_timeout) {}

result<void> rdma_link::prepare(cm_endpoint& cm, const link_settings& settings) {
  card& device = domain_.device();
  const ibv_device_attr& limits = device.limits();
  const auto port = device.device().query_port(cm.id.device_port());
  if (!port) return failure(port.error());
  const auto most_requests =
      static_cast<std::uint32_t>(std::min(limits.max_qp_wr, limits.max_cqe / 2));
  if (most_requests < least_receives || port->max_msg_sz < capacity_of(small_class) ||
      limits.max_qp_rd_atom < 1 || limits.max_qp_init_rd_atom < 1) {
    return failure(errc::unsupported,
                   description_.transport.device +
                       " lacks RDMA READ, or its queues or messages are too small");
  }

  const std::uint32_t receive_depth = std::min(settings.queue_depth, most_requests);
  std::uint32_t send_depth = std::min(
      std::max(settings.queue_depth - probe_slots, least_send_depth), most_requests - probe_slots);
  const bool iwarp = device.device().is_iwarp();
  offer_ = {.mtu = iwarp ? std::uint8_t{0} : roce_mtu(cm.id, *port),
            .large_class = size_class_for(
                std::bit_ceil(std::min<std::size_t>(settings.buffer_size, port->max_msg_sz))),
            .receive_depth = static_cast<std::uint16_t>(receive_depth),
            .max_packet = port->max_msg_sz,
            .probe_address = device.probe_target().address,
            .probe_key = device.probe_target().key};
  parameters_ = {.responder_resources = at_most(settings.read_depth, limits.max_qp_rd_atom),
                 .initiator_depth = at_most(settings.read_depth, limits.max_qp_init_rd_atom),
                 .retry_count = static_cast<std::uint8_t>(settings.retry_count),
                 .rnr_retry_count = 0};
  // An old kernel lacks the option, and then our own probes find a dead peer.
  if (!iwarp) static_cast<void>(cm.id.set_ack_timeout(ack_timeout_for(peer_timeout_)));

  const auto entries = [&] { return send_depth + probe_slots + receive_depth; };
  const auto poller = domain_.find_room(entries());
  if (!poller) return failure(poller.error());
  const auto create_pair = [&] {
    return verbs::queue_pair::create(cm.id, device.domain(),
                                     {.send_completions = &(*poller)->queue(),
                                      .send_depth = send_depth + probe_slots,
                                      .receive_depth = receive_depth,
                                      .inline_size = wanted_inline_size});
  };
  auto pair = create_pair();
  // A card may advertise a deeper send queue than it can make.
  while (!pair && send_depth > least_send_depth &&
         (pair.error() == errc::no_resources || pair.error() == errc::invalid_argument)) {
    send_depth = std::max(send_depth / 2, least_send_depth);
    pair = create_pair();
  }
  if (!pair) return failure(pair.error());

  hardware_ =
      std::make_shared<hardware>(std::move(cm), send_depth, receive_depth, offer_.large_class);
  hardware_->pair = std::move(*pair);
  poller_ = *poller;
  seat_ = poller_->seat(*this, entries());
  if (auto started = hardware_->sends.start(domain_, hardware_->pair, seat_); !started)
    return started;
  return hardware_->receives.start(domain_, hardware_->pair, seat_);
}

result<void> rdma_link::start(const rdma_offer& peer, bool connected) {
  const cm_endpoint& cm = hardware_->endpoint;
  auto watching = cm_watch_.start(loop().io(), cm.channel.fd(), EPOLLIN,
                                  continuation::to<&rdma_link::cm_events_ready>(this));
  if (!watching) return watching;
  description_.local_address = ip_address(cm.id.local_address()).to_url(url_scheme::rdma);
  description_.peer_address = ip_address(cm.id.peer_address()).to_url(url_scheme::rdma);
  credits_.emplace(peer.receive_depth);
  large_packet_ =
      std::min<std::size_t>({capacity_of(peer.large_class), peer.max_packet, offer_.max_packet}) /
      8 * 8;
  probe_target_ = {peer.probe_address, peer.probe_key};
  started_ = heard_ = true;
  may_speak_ = connected;
  tick_later();
  return {};
}

// Failures

void rdma_link::fail(error cause) noexcept {
  lingering_ = false;
  if (closed())
    return timer_.start(loop(), duration::zero(), continuation::to<&rdma_link::wind_down>(this));
  packet_start_ = nullptr;
  lose(std::move(cause));
}

void rdma_link::on_violation(const char* what) noexcept {
  if (closed()) return;
  // At once, because nothing behind the damage may be delivered.
  const error cause(errc::protocol, std::string("the peer broke the protocol: it ") + what);
  fail(cause);
  events().on_lost(cause);
}

/// iWARP cards refuse a post to a queue pair that has stopped, where others flush it.
void rdma_link::on_refused_post(const error& cause) noexcept {
  const auto state = hardware_->pair.state();
  if (!state) return fail(state.error() == errc::no_device ? device_gone() : cause);
  if (*state != IBV_QPS_RTS) return on_failed_completion(IBV_WC_WR_FLUSH_ERR);
  fail(cause);
}

void rdma_link::on_failed_completion(ibv_wc_status status) noexcept {
  // A device's removal stops its queue pairs too, and only the event tells that from a lost peer.
  if (status == IBV_WC_WR_FLUSH_ERR && usable()) cm_events_ready();
  if (!usable() && !lingering_) return;
  if (status != IBV_WC_RETRY_EXC_ERR || !domain_.port_is_down(hardware_->endpoint.id.device_port()))
    return fail(completion_failure(status));
  fail({errc::peer_lost, "the peer's card does not answer: this end's port is down"});
}

void rdma_link::on_queue_pair_event(const verbs::async_event& event) noexcept {
  if (event.qp_number != hardware_->pair.number() || !started_) return;
  if (event.type == IBV_EVENT_COMM_EST) {
    // Data has overtaken the handshake's last packet, which may have been lost.
    static_cast<void>(hardware_->endpoint.id.notify());
  } else if (hardware_->pair.state().value_or(IBV_QPS_ERR) != IBV_QPS_RTS) {
    // The check is because the event may be for an earlier pair with this number.
    fail(
        {errc::peer_lost, "the queue pair has failed: " + std::string(verbs::name_of(event.type))});
  }
}

void rdma_link::cm_events_ready() noexcept {
  while (cm_watch_.active()) {
    const auto event = hardware_->endpoint.channel.next_event();
    if (event && !*event) return;
    const auto cause = event ? connection_failure(**event) : event.error();
    if (!cause) continue;
    cm_watch_.stop();
    fail(*cause);
  }
}

void rdma_link::drain_input() noexcept {
  if (poller_ != nullptr) poller_->drain();
}

// Liveness

void rdma_link::tick_later() noexcept {
  // On a grid, so that the ticks of many links share one wake-up.
  const duration step = peer_timeout_ / 5 / ticks_per_fifth(peer_timeout_);
  const auto steps = (loop().now().time_since_epoch() + step / 2) / step + 1;
  timer_.start(loop(), time_point(steps * step), continuation::to<&rdma_link::tick>(this));
}

void rdma_link::tick() noexcept {
  // After a pause of our own, the answer may be waiting unseen.
  if (!heard_ && probing_) poller_->drain();
  if (!usable()) return;
  silent_ticks_ = std::exchange(heard_, false) || !may_speak_ ? 0 : silent_ticks_ + 1;
  if (silent_ticks_ >= fifths_to_death * ticks_per_fifth(peer_timeout_)) {
    const bool port_down = domain_.port_is_down(hardware_->endpoint.id.device_port());
    return fail({errc::peer_lost, "the peer's card has not answered within peer_timeout (" +
                                      format_duration(peer_timeout_) +
                                      (port_down ? "): this end's port is down"
                                                 : "): the link is cut or the host is down")});
  }
  tick_later();
  if (silent_ticks_ >= ticks_per_fifth(peer_timeout_) && !probing_) probe();
  if (usable()) give_back_memory();
}

void rdma_link::give_back_memory() noexcept {
  if (hardware_->receives.review()) {
    flags_to_send_ |= packet_header::wants_drain;
    flush_later();
  }
  if (packet_ && !packet_has_frames() && domain_.pool().is_stray(*packet_)) {
    hardware_->sends.give_back(std::move(packet_));
    cursor_ = limit_ = packet_start_ = nullptr;
  }
  hardware_->sends.rehome_own_buffer();
}

/// The peer's card answers a READ by itself, however busy or stopped the peer's process is.
void rdma_link::probe() noexcept {
  probing_ = true;
  check(hardware_->pair.read(work_id{seat_, work_kind::probe}.encode(),
                             domain_.device().probe_sink(), probe_target_));
}

void rdma_link::on_probe_answered() noexcept {
  probing_ = false;
  heard_ = true;
  if (!lingering_) return;
  if (std::exchange(probe_again_, false)) return probe();
  fail(errc::closed);
}

// Teardown

/// Destroying the queue pair would drop the SENDs that the card has not made yet, such as the
/// confirmation that a closing peer waits for. A READ is answered only after them, so the link
/// lingers for one.
///
/// Even without that the teardown waits for the loop, since this may run inside a delivery.
void rdma_link::disconnect() noexcept {
  lingering_ = usable() && may_speak_;
  timer_.start(loop(), lingering_ ? longest_linger : duration::zero(),
               continuation::to<&rdma_link::wind_down>(this));
  probe_again_ = probing_;
  if (lingering_ && !probing_) probe();
}

bool rdma_link::still_lingers() noexcept {
  if (lingering_) cm_events_ready();
  return lingering_;
}

void rdma_link::dispose() noexcept {
  close();
  // Only hardware keeps the domain alive, and a connection may be kept long after it has ended.
  if (!hardware_) return delete_self();
  domain_.adopt(*this);
}

bool rdma_link::still_connecting() noexcept {
  // A connect call that blocks on another thread still uses the queue pair, which needs its seat.
  if (hardware_.use_count() > 1) return true;
  if (!hardware_ || !hardware_->answer_due) return false;
  const auto event = hardware_->endpoint.channel.next_event();
  return event && !*event;
}

void rdma_link::wind_down() noexcept {
  if (still_connecting())
    return timer_.start(loop(), 100ms, continuation::to<&rdma_link::wind_down>(this));
  release_hardware();
  if (!list_hook<rdma_link>::linked() || reaper_.linked()) return;
  reaper_.next = continuation::to<&rdma_link::delete_self>(this);
  loop().make_ready(reaper_);
}

void rdma_link::release_hardware() noexcept {
  lingering_ = false;
  cm_watch_.stop();
  timer_.stop();
  packet_.reset();
  if (!hardware_) return;
  hardware_->receives.retire();
  // Both ends must disconnect, and on iWARP that does not stop the queue pair. Destroying it does,
  // whatever these two say.
  if (started_) static_cast<void>(hardware_->endpoint.id.disconnect());
  if (hardware_.use_count() == 1) static_cast<void>(hardware_->pair.to_error());
  hardware_.reset();
  std::exchange(poller_, nullptr)->vacate(seat_);
}

}  // namespace rdmio::detail
