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

}  // namespace

result<void> rdma_link::prepare(control_channel& line, const link_settings& settings) {
  const auto most_requests = make_offer(line, settings.queue_depth, settings.packet_size);
  if (!most_requests) return failure(most_requests.error());
  const std::uint32_t receive_depth = offer_.receive_depth;
  auto shared = settings.shared_receives ? context_.find_shared_receives() : nullptr;
  if (!shared) return failure(shared.error());
  auto made = create_pair(
      line,
      {.send_depth = std::min(std::max(settings.queue_depth, least_send_depth), *most_requests),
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
  hardware_->sends.keep_packets(loop(), peer.receive_depth);
  const std::uint32_t largest = std::min(peer.max_packet, offer_.max_packet);
  large_packet_ = std::min<std::size_t>(capacity_of(peer.large_class), largest) / 8 * 8;
  probe_target_ = {peer.probe_address, peer.probe_key};
  card_.start({&hardware_->pair,
               &hardware_->sends,
               cq_slot_,
               largest,
               probe_target_,
               {peer.flush_address, peer.flush_key}});
  started_ = true;
  may_speak_ = connected;
  tick_later({});
  if (connected && is_on_stream())
    nudge_timer_.start(loop(), first_nudge, continuation::to<&rdma_link::nudge>(this));
}

/// The first credits allow two.
void rdma_link::nudge() noexcept {
  if (bytes_received_ != 0 || packet_has_frames() || !open_packet(false)) return;
  nudge_timer_.start(loop(), second_nudge, continuation::to<&rdma_link::nudge>(this));
  send_packet();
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
  ask_peer(packet_header::wants_drain);
  flush_later();
}

// Liveness

duration rdma_link::tick_interval() const noexcept {
  return peer_timeout_ / 5 / ticks_per_fifth(peer_timeout_);
}

void rdma_link::tick_later(duration least) noexcept {
  // On a grid, so that the ticks of many links share one wake-up.
  const duration step = tick_interval();
  const auto steps = (loop().now().time_since_epoch() + least) / step + 1;
  timer_.start(loop(), time_point(steps * step), continuation::to<&rdma_link::tick>(this));
}

void rdma_link::tick() noexcept {
  // After a pause of our own, the answer may be waiting unseen.
  if (!has_heard() && probing_) poller_->drain();
  if (!usable()) return;
  silent_ticks_ = has_heard() || !may_speak_ ? 0 : silent_ticks_ + 1;
  signs_at_tick_ = signs();
  if (silent_ticks_ >= fifths_to_death * ticks_per_fifth(peer_timeout_)) {
    const auto words = [this] {
      return "the peer's card has not answered within peer_timeout (" +
             format_duration(peer_timeout_) +
             (port_is_down() ? "): this end's port is down"
                             : "): the link is cut or the host is down");
    };
    return fail(worded(errc::peer_lost, words, ETIMEDOUT));
  }
  tick_later(tick_interval() / 2);
  if (silent_ticks_ >= ticks_per_fifth(peer_timeout_) && !probing_) probe();
  if (usable()) give_back_memory();
}

duration rdma_link::patience_left() const noexcept {
  const int ticks = fifths_to_death * ticks_per_fifth(peer_timeout_);
  // Less one, since the next tick may be due at once.
  return tick_interval() * std::max(has_heard() ? ticks : ticks - silent_ticks_ - 1, 0);
}

bool rdma_link::peer_has_gone() const noexcept {
  // On iWARP a queue pair that fails disconnects too. But it never just falls silent.
  return is_on_stream() ? silent_ticks_ >= fifths_to_death * ticks_per_fifth(peer_timeout_)
                        : control_channel_has_ended();
}

bool rdma_link::probe_peer() noexcept {
  if (usable() && may_speak_ && !probing_) probe();
  return std::exchange(probe_answered_, false);
}

bool rdma_link::is_silent(bool waiting) noexcept {
  if (usable() && probing_) poller_->drain();
  if (!usable() || !may_speak_ || std::exchange(signs_at_look_, signs()) != signs()) return false;
  if (probing_) return true;
  if (std::exchange(written_at_probe_, bytes_written()) != bytes_written() || waiting) probe();
  return false;
}

void rdma_link::give_back_memory() noexcept {
  if (hardware_->receives.review()) ask_for_drain();
  if (packet_ && !packet_has_frames() && context_.pool().is_stray(*packet_)) {
    keep_inline_frames();
    hardware_->sends.give_back(std::move(packet_));
    cursor_ = limit_ = packet_start_ = nullptr;
  }
  hardware_->sends.give_back_memory();
}

/// The peer's card answers a READ by itself, however busy or stopped the peer's process is.
void rdma_link::probe() noexcept {
  probing_ = true;
  // Packets that wait in the chain have their numbers already.
  sent_before_probe_ = hardware_->sends.packets_posted();
  check(hardware_->pair.read(work_id{cq_slot_, work_kind::probe}.encode(),
                             context_.device().probe_sink(), probe_target_));
}

/// Where a completion does not prove a packet's arrival, an answered probe does.
void rdma_link::limit_copies() noexcept {
  if (!probing_ && hardware_->sends.sent().copied() >= sent_packets::most_copied / 2) probe();
}

void rdma_link::on_probe_answered() noexcept {
  probing_ = false;
  probe_answered_ = true;
  ++other_signs_;
  hardware_->sends.sent().confirm(sent_before_probe_);
  if (usable()) limit_copies();
  if (usable() && owner_waits_) resume_sending();
  if (!lingering_) return;
  if (std::exchange(probe_again_, false)) return probe();
  fail(errc::closed);
}

// Making way for another link

byte_view rdma_link::buffered_frames() const noexcept {
  const std::byte* const end = last_cursor();
  return packet_ && end != nullptr ? byte_view(first_frame(), end) : byte_view();
}

std::uint64_t rdma_link::bytes_written() const noexcept {
  if (hardware_ == nullptr) return written_in_all_;
  return hardware_->sends.sent().bytes() + buffered_frames().size();
}

link_remains rdma_link::suspend() noexcept {
  if (usable()) announce_stop();
  // The peer forgets what this card has acknowledged, so all of that must be delivered. Some cards
  // drop completions with their queue pair, and others add some until it is destroyed.
  stop_pair();
  drain_input();
  if (closed()) return {};
  card_.release_windows();
  hardware_->pair = {};
  card_.forget_work();
  drain_input();
  retire_receives();
  if (closed()) return {};

  link_remains left;
  had_memory([&] {
    left.control_channel = take_control_channel();
    std::vector<std::byte> frames = hardware_->sends.sent().unconfirmed();
    frames.insert(frames.end(), buffered_frames().begin(), buffered_frames().end());
    left.unconfirmed = std::move(frames);
  });
  close();
  release_hardware();
  return left;
}

// Teardown

/// Destroying the queue pair would drop the SENDs that the card has not made yet, such as the
/// confirmation that a closing peer waits for. A READ is answered only after them, so the link
/// lingers for one.
void rdma_link::disconnect() noexcept {
  quiet_packets_ = -1;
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
  nudge_timer_.stop();
  stats_ = stats();
  written_in_all_ = bytes_written();
  hardware_->sends.unlink();
  packet_.reset();
  retire_receives();
  hardware_ = nullptr;
}

}  // namespace rdmio::detail
