#include "transport/rdma/pair_link.hpp"

#include <sys/socket.h>

#include <rdmio/verbs/names.hpp>

#include "base/failure.hpp"
#include "base/ip_address.hpp"
#include "transport/rdma/cm_failures.hpp"
#include "transport/rdma/device_context.hpp"
#include "transport/rdma/shared_receives.hpp"

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t wanted_inline_size = 256;
/// The one byte that may follow the set-up on a socket.
constexpr std::byte stopped_on_purpose{'S'};

std::uint8_t at_most(unsigned wanted, int limit) noexcept {
  return static_cast<std::uint8_t>(std::min(wanted, static_cast<unsigned>(limit)));
}

/// What the connection manager would allow. Each region decides for itself on top of that.
unsigned remote_access(const ibv_device_attr& limits) noexcept {
  const unsigned always = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  return limits.atomic_cap != IBV_ATOMIC_NONE ? always | IBV_ACCESS_REMOTE_ATOMIC : always;
}

}  // namespace

// Set-up

pair_link::pair_link(device_context& home, const link_settings& settings, link_events& events)
    : link(home.home(), events,
           {{transport_kind::rdma, std::string(home.device().device().name()), {}}, {}, {}},
           settings.packing),
      context_(home),
      parameters_{.responder_resources =
                      at_most(settings.read_depth, home.device().limits().max_qp_rd_atom),
                  .initiator_depth =
                      at_most(settings.read_depth, home.device().limits().max_qp_init_rd_atom),
                  .retry_count = static_cast<std::uint8_t>(settings.retry_count),
                  .rnr_retry_count = 0},
      peer_timeout_(settings.peer_timeout),
      on_stream_(home.device().traits().stops_on_disconnect) {}

void pair_link::agree_with(const verbs::connection_parameters& peer) noexcept {
  parameters_.responder_resources =
      std::min(parameters_.responder_resources, peer.responder_resources);
  parameters_.initiator_depth = std::min(parameters_.initiator_depth, peer.initiator_depth);
}

/// All the card's retries should fit into `peer_timeout`, and none should take more than about half
/// a second.
std::uint8_t pair_link::ack_timeout() const noexcept {
  const auto units = static_cast<std::uint64_t>(peer_timeout_ / 8 / 4096ns);
  return static_cast<std::uint8_t>(std::min<std::uint64_t>(std::bit_width(units) - 1, 17));
}

result<pair_link::new_pair> pair_link::create_pair(const control_channel& line, pair_shape shape) {
  const card& device = context_.device();
  const verbs::cm_id& id = line.cm.id;
  // An old kernel lacks the option, and then our own probes find a dead peer.
  if (id && device.traits().has_ack_timeout) static_cast<void>(id.set_ack_timeout(ack_timeout()));

  const auto poller = context_.find_room(shape.send_depth + shape.receive_depth);
  if (!poller) return failure(poller.error());
  (*poller)->reserve_slot();
  const shared_receives* const shared = shape.shared;
  const auto create = [&] {
    const verbs::queue_pair_options options{
        .send_completions = &(*poller)->queue(),
        .receive_completions = shared != nullptr ? &shared->poller().queue() : nullptr,
        .shared_receives = shared != nullptr ? &shared->queue() : nullptr,
        .send_depth = shape.send_depth,
        .receive_depth = shape.receive_depth,
        .send_parts = shape.parts,
        .receive_parts = shape.parts,
        .inline_size = wanted_inline_size};
    return id ? verbs::queue_pair::create(id, device.domain(), options)
              : verbs::queue_pair::create(device.domain(), options);
  };
  auto pair = create();
  // A card may advertise a deeper send queue than it can make.
  while (!pair && shape.send_depth > shape.least_send_depth &&
         (pair.error() == errc::no_resources || pair.error() == errc::invalid_argument)) {
    shape.send_depth = std::max(shape.send_depth / 2, shape.least_send_depth);
    pair = create();
  }
  if (!pair) return failure(pair.error());
  const auto ready = id ? result<void>()
                        : pair->to_init(line.port, remote_access(device.limits()), line.pkey_index);
  if (!ready) return failure(ready.error());
  return new_pair{std::move(*pair), *poller, shape};
}

void pair_link::install(std::shared_ptr<pair_parts> parts, const new_pair& made,
                        rdma_link* direct) {
  parts_ = std::move(parts);
  context_.links_for(parts_->pair.number()).push_back(*this);
  poller_ = made.poller;
  cq_slot_ = poller_->add_handler(*this, made.shape.send_depth + made.shape.receive_depth, direct);
}

result<void> pair_link::watch_control_channel(url_scheme scheme) {
  const verbs::cm_id& id = parts_->line.cm.id;
  const int socket = parts_->line.socket.get();
  const ip_address local = id ? ip_address(id.local_address()) : ip_address::local_end(socket);
  if (local.family() == AF_UNSPEC) return system_failure("cannot read the socket's address");
  description_.scheme = scheme;
  description_.port = parts_->line.port;
  description_.local_address = local.to_url(scheme);
  description_.peer_address =
      (id ? ip_address(id.peer_address()) : ip_address::peer_end(socket)).to_url(scheme);
  return control_watch_.start(loop().io(), id ? parts_->line.cm.channel.fd() : socket, EPOLLIN,
                              continuation::to<&pair_link::control_channel_ready>(this));
}

// Failures

void pair_link::fail(error cause) noexcept {
  if (closed()) return linger(duration::zero());
  on_failed();
  lose(std::move(cause));
}

void pair_link::on_violation(const char* what) noexcept {
  if (closed()) return;
  // At once, because nothing behind the damage may be delivered.
  const error cause = protocol_violation(what);
  fail(cause);
  events().on_lost(cause);
}

/// iWARP cards refuse a post to a queue pair that has stopped, where others flush it.
void pair_link::on_refused_post(const error& cause) noexcept {
  const auto state = parts_->pair.state();
  if (!state && state.error() == errc::no_device) return fail(device_gone());
  if (state != IBV_QPS_RTS) return on_failed_completion(IBV_WC_WR_FLUSH_ERR);
  fail(cause);
}

void pair_link::on_failed_completion(ibv_wc_status status) noexcept {
  // Soft-iWARP says this of a request that it could not write to a socket which the peer has reset.
  if (status == IBV_WC_LOC_QP_OP_ERR && on_stream_) status = IBV_WC_WR_FLUSH_ERR;
  // A device's removal stops its queue pairs too, and only the event tells that from a lost peer.
  // And a peer that has disconnected no longer answers.
  if (usable()) control_channel_ready();
  if (!usable() && !lingering_) return;
  peer_hung_up_ = status == IBV_WC_WR_FLUSH_ERR && on_stream_;
  if (status != IBV_WC_RETRY_EXC_ERR || !port_is_down()) return fail(completion_failure(status));
  fail({errc::peer_lost, "the peer's card does not answer: this end's port is down", ETIMEDOUT});
}

bool pair_link::port_is_down() const noexcept { return context_.port_is_down(parts_->line.port); }

void pair_link::on_async_event(const verbs::async_event& event) noexcept {
  if (!parts_->pair || event.qp_number != parts_->pair.number() || !started_) return;
  if (event.type == IBV_EVENT_COMM_EST) {
    // Data has overtaken the handshake's last packet, which may have been lost.
    if (const verbs::cm_id& id = parts_->line.cm.id) static_cast<void>(id.notify());
  } else if (parts_->pair.state().value_or(IBV_QPS_ERR) != IBV_QPS_RTS) {
    // The check is because the event may be for an earlier pair with this number.
    fail(worded(errc::peer_lost, [&] {
      return "the queue pair has failed: " + std::string(verbs::name_of(event.type));
    }));
  }
}

void pair_link::on_port_down(std::uint8_t port) noexcept {
  if (has_alternatives() && port == parts_->line.port)
    fail({errc::peer_lost, "this end's port is down", ENETDOWN});
}

void pair_link::control_channel_ready() noexcept {
  if (!control_watch_.active()) return;
  if (parts_->line.socket) return socket_ready();
  cm_events_ready();
}

void pair_link::cm_events_ready() noexcept {
  while (control_watch_.active()) {
    const auto event = parts_->line.cm.channel.next_event();
    if (event && !*event) return;
    if (event && (*event)->type == RDMA_CM_EVENT_ESTABLISHED) on_established();
    const auto cause = event ? connection_failure(**event) : event.error();
    if (!cause) continue;
    control_watch_.stop();
    control_ended_ = true;
    if (usable()) peer_hung_up_ = event && (*event)->type == RDMA_CM_EVENT_DISCONNECTED;
    fail(*cause);
  }
}

void pair_link::socket_ready() noexcept {
  std::byte extra{};
  const auto size = ::recv(parts_->line.socket.get(), &extra, 1, 0);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (size > 0 && extra == stopped_on_purpose && capabilities_.replay)
    return fail({errc::peer_lost, "the peer has stopped its queue pair"});
  control_watch_.stop();
  control_ended_ = true;
  fail(size > 0 ? protocol_violation("wrote to the socket after the set-up") : peer_disconnected());
}

void pair_link::drain_input() noexcept {
  if (poller_ != nullptr) poller_->drain();
}

// Teardown

void pair_link::linger(duration delay) noexcept {
  lingering_ = delay > duration::zero();
  lingers_until_ = later(loop().now(), delay);
  wind_down_in(delay);
}

bool pair_link::still_lingers() noexcept {
  if (lingering_) control_channel_ready();
  return lingering_ && loop().now() < lingers_until_;
}

void pair_link::dispose() noexcept {
  close();
  // Only hardware keeps the device context alive, and a connection may be kept long after it has
  // ended.
  if (!parts_) return delete_self();
  context_.adopt(*this);
}

bool pair_link::still_connecting() noexcept {
  // A set-up call that blocks on another thread still uses the queue pair, which needs its slot.
  if (parts_.use_count() > 1) return true;
  if (!parts_ || !parts_->answer_due) return false;
  const auto event = parts_->line.cm.channel.next_event();
  return event && !*event;
}

void pair_link::wind_down_in(duration delay) noexcept {
  timer_.start(loop(), delay, continuation::to<&pair_link::wind_down>(this));
}

void pair_link::wind_down() noexcept {
  if (parts_) parts_->abandoned = true;
  if (still_connecting()) return wind_down_in(100ms);
  if (const duration left = time_to_settle(); left > duration::zero()) return wind_down_in(left);
  release_hardware();
  if (!list_hook<pair_link>::linked() || reaper_.linked()) return;
  reaper_.next = continuation::to<&pair_link::delete_self>(this);
  loop().make_ready(reaper_);
}

void pair_link::stop_pair() noexcept {
  fail(errc::closed);
  static_cast<void>(parts_->pair.to_error());
}

void pair_link::announce_stop() const noexcept {
  if (const descriptor& socket = parts_->line.socket)
    ::send(socket.get(), &stopped_on_purpose, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
}

std::shared_ptr<void> pair_link::take_control_channel() {
  if (on_stream_) return nullptr;
  control_watch_.stop();
  return std::make_shared<control_channel>(std::move(parts_->line));
}

void pair_link::release_hardware() noexcept {
  lingering_ = false;
  control_watch_.stop();
  timer_.stop();
  if (!parts_) return;
  forget_hardware();
  hang_up();
  parts_.reset();
  list_hook<device_context>::unlink();
  std::exchange(poller_, nullptr)->vacate(cq_slot_);
}

void pair_link::hang_up() noexcept {
  if (std::exchange(hung_up_, true)) return;
  lingering_ = false;
  control_watch_.stop();
  const control_channel& line = parts_->line;
  // A child that is between its fork and its exec holds the descriptor too.
  if (line.socket) ::shutdown(line.socket.get(), SHUT_RDWR);
  // Both ends must disconnect, and on iWARP that does not stop the queue pair. Destroying it does,
  // whatever these two say.
  if (line.cm.id && started_) static_cast<void>(line.cm.id.disconnect());
  if (parts_.use_count() == 1 && parts_->pair) static_cast<void>(parts_->pair.to_error());
}

}  // namespace rdmio::detail
