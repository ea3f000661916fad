#include "base/failure.hpp"
#include "base/text.hpp"
#include "transport/rdma/rdma_link.hpp"

namespace rdmio::detail {
namespace {

using namespace std::chrono_literals;

/// Cards round a send queue up to a power of two, so the probe's slot comes out of the depth.
constexpr std::uint32_t probe_slots = 1;
/// Enough for inline SENDs to ask for a completion only once in 16.
constexpr std::uint32_t least_send_depth = 32;

/// One fifth of `peer_timeout` in silence sends a probe, and three give up. With the tick before
/// them, that is within four fifths.
constexpr int fifths_to_death = 3;
/// Ticks also take back the buffers of an idle link, however long `peer_timeout` is.
constexpr duration longest_tick = 2s;

/// How long a stopped queue pair gets to complete its shared receives. iWARP does not say when it
/// has.
constexpr duration longest_settling = 100ms;

int ticks_per_fifth(duration peer_timeout) noexcept {
  return static_cast<int>((peer_timeout / 5 + longest_tick - 1ns) / longest_tick);
}

std::uint8_t roce_mtu(const verbs::cm_id& id, const ibv_port_attr& port) noexcept {
  if (port.link_layer != IBV_LINK_LAYER_ETHERNET) return 0;
  const auto path = id ? id.path() : std::nullopt;
  const auto own = static_cast<std::uint8_t>(port.active_mtu);
  return path ? std::min(path->mtu, own) : own;
}

}  // namespace

result<void> rdma_link::prepare(control_channel& line, const link_settings& settings) {
  card& device = context_.device();
  const ibv_device_attr& limits = device.limits();
  const auto port = device.device().query_port(line.port);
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
  offer_ = {.mtu = device.traits().has_path_mtu ? roce_mtu(line.cm.id, *port) : std::uint8_t{0},
            .large_class = size_class_for(
                std::bit_ceil(std::min<std::size_t>(settings.packet_size, port->max_msg_sz))),
            .receive_depth = static_cast<std::uint16_t>(receive_depth),
            .max_packet = port->max_msg_sz,
            .probe_address = device.probe_target().address,
            .probe_key = device.probe_target().key};

  auto shared = settings.shared_receives ? context_.find_shared_receives() : nullptr;
  if (!shared) return failure(shared.error());
  auto made = create_pair(
      line,
      {.send_depth = std::min(std::max(settings.queue_depth, least_send_depth), most_requests),
       .least_send_depth = least_send_depth,
       .receive_depth = *shared ? 0 : receive_depth,
       .shared = shared->get()});
  if (!made) return failure(made.error());
  auto whole = std::make_shared<hardware>(std::move(line), std::move(made->pair),
                                          made->shape.send_depth - probe_slots, receive_depth,
                                          offer_.large_class);
  hardware_ = whole.get();
  install(std::move(whole), *made, this);
  const verbs::queue_pair& pair = hardware_->pair;
  auto receiving = *shared ? hardware_->receives.start(context_, *shared, *this, pair.number())
                           : hardware_->receives.start(context_, pair, cq_slot_);
  if (!receiving) return receiving;
  return hardware_->sends.start(context_, pair, cq_slot_);
}

void rdma_link::start(const rdma_offer& peer, bool connected) {
  credits_.emplace(peer.receive_depth);
  largest_transfer_ = std::min(peer.max_packet, offer_.max_packet);
  large_packet_ = std::min<std::size_t>(capacity_of(peer.large_class), largest_transfer_) / 8 * 8;
  probe_target_ = {peer.probe_address, peer.probe_key};
  started_ = heard_ = true;
  may_speak_ = connected;
  tick_later();
}

// A shared receive queue

void rdma_link::on_shared_receive(block_ptr buffer, const ibv_wc& done) noexcept {
  if (!buffer) return on_violation("sent a packet without a credit");
  hardware_->receives.oldest() = std::move(buffer);
  on_completion({cq_slot_, work_kind::receive}, done);
}

void rdma_link::on_last_shared_receive() noexcept {
  // Soft-RoCE says it many times over, and it may be about an earlier pair with this number.
  if (settled_by_ == time_point() || hardware_->pair.state() != IBV_QPS_ERR) return;
  settled_by_ = time_point();
  if (closed()) linger(duration::zero());
}

/// Destroying the queue pair may purge its completions, so they are awaited and taken first.
duration rdma_link::time_to_settle() noexcept {
  if (hardware_ == nullptr || hardware_->receives.shared() == nullptr || !started_) return {};
  hang_up();
  const time_point now = loop().now();
  if (!settled_by_) settled_by_ = now + longest_settling;
  if (now < *settled_by_) return *settled_by_ - now;
  drain_input();
  settled_ = true;
  return {};
}

void rdma_link::drain_input() noexcept {
  if (hardware_ != nullptr && hardware_->receives.shared() != nullptr)
    hardware_->receives.shared()->poller().drain();
  pair_link::drain_input();
}

void rdma_link::ask_for_drain() noexcept {
  if (!usable() || !started_) return;
  flags_to_send_ |= packet_header::wants_drain;
  flush_later();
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
    const auto words = [this] {
      return "the peer's card has not answered within peer_timeout (" +
             format_duration(peer_timeout_) +
             (port_is_down() ? "): this end's port is down"
                             : "): the link is cut or the host is down");
    };
    return fail(worded(errc::peer_lost, words, ETIMEDOUT));
  }
  tick_later();
  if (silent_ticks_ >= ticks_per_fifth(peer_timeout_) && !probing_) probe();
  if (usable()) give_back_memory();
}

void rdma_link::give_back_memory() noexcept {
  if (hardware_->receives.review()) ask_for_drain();
  if (packet_ && !packet_has_frames() && context_.pool().is_stray(*packet_)) {
    hardware_->sends.give_back(std::move(packet_));
    cursor_ = limit_ = packet_start_ = nullptr;
  }
  hardware_->sends.give_back_memory();
}

/// The peer's card answers a READ by itself, however busy or stopped the peer's process is.
void rdma_link::probe() noexcept {
  probing_ = true;
  check(hardware_->pair.read(work_id{cq_slot_, work_kind::probe}.encode(),
                             context_.device().probe_sink(), probe_target_));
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
void rdma_link::disconnect() noexcept {
  quiet_packets_ = 0;
  linger(usable() && may_speak_ ? longest_linger : duration::zero());
  probe_again_ = probing_;
  if (lingering_ && !probing_) probe();
}

void rdma_link::destroy_pair() noexcept {
  // A shared queue knows its links by a number that the card may now give out again.
  retire_receives();
  hardware_->pair = {};
}

void rdma_link::retire_receives() noexcept {
  // Even a settled queue pair keeps the receive that it was filling, on Soft-RoCE.
  const std::uint32_t most_lost = !started_ ? 0 : settled_ ? 1 : most_receives;
  hardware_->receives.retire(most_lost);
}

void rdma_link::forget_hardware() noexcept {
  stats_ = stats();
  hardware_->sends.unlink();
  packet_.reset();
  retire_receives();
  hardware_ = nullptr;
}

}  // namespace rdmio::detail
