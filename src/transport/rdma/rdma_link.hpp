#pragma once

#include <rdmio/verbs/cm_channel.hpp>
#include <rdmio/verbs/queue_pair.hpp>

#include <atomic>
#include <memory>
#include <optional>

#include "transport/rdma/receive_queue.hpp"
#include "transport/rdma/send_queue.hpp"
#include "transport/transport.hpp"

namespace rdmio::detail {

/// An id with a channel of its own, so that the two can move to another thread together.
struct cm_endpoint {
  verbs::cm_channel channel;
  verbs::cm_id id;
};

/// Frames in the SENDs of a reliable-connected queue pair.
///
/// rdma_link.cpp has the data path; rdma_link_lifetime.cpp has set-up, liveness and teardown.
class rdma_link final : public link, public list_hook<rdma_link> {
 public:
  /// How long a closed link waits for its last packets to reach the peer: time for the card
  /// to repeat them twice.
  static constexpr duration longest_linger = std::chrono::milliseconds(1200);

  /// All that the card can touch. The queue pair is last, so that it goes before its buffers.
  struct hardware {
    hardware(cm_endpoint cm, std::uint32_t send_depth, std::uint32_t receive_depth,
             std::uint8_t large_class)
        : endpoint(std::move(cm)),
          sends(send_depth, large_class),
          receives(receive_depth, large_class) {}

    /// An iWARP connect is out. Until it is answered, destroying the id or the queue pair blocks.
    std::atomic<bool> answer_due = false;
    cm_endpoint endpoint;
    send_queue sends;
    receive_queue receives;
    verbs::queue_pair pair;
  };

  rdma_link(domain& home, const link_settings& settings, link_events& events);
  ~rdma_link() override { release_hardware(); }

  /// Makes the queue pair and posts the first receives. It takes `cm` unless it fails before that.
  result<void> prepare(cm_endpoint& cm, const link_settings& settings);
  /// Null until `prepare` has taken the endpoint. It is shared with a connect call that blocks on
  /// another thread, which neither cancelling nor the loop's end can wait for.
  const std::shared_ptr<hardware>& parts() const noexcept { return hardware_; }
  const rdma_offer& offer() const noexcept { return offer_; }
  const verbs::connection_parameters& parameters() const noexcept { return parameters_; }

  /// Takes over the id's events. The connecting end may send at once. The accepting end waits for
  /// the first packet, as iWARP requires.
  result<void> start(const rdma_offer& peer, bool connected);

  // For the completion queue and the domain.
  void on_completion(work_id id, const ibv_wc& done) noexcept;
  void on_queue_pair_event(const verbs::async_event& event) noexcept;
  void fail(error cause) noexcept;
  /// For the loop's end, when no watch or timer runs any more.
  bool still_lingers() noexcept;

 private:
  bool make_room(std::size_t wanted) noexcept override;
  void transmit() noexcept override;
  void end_turn() noexcept override;

  void on_packet(std::size_t size) noexcept;
  void on_flags(std::uint8_t flags) noexcept;
  void deliver(block_ptr& buffer, byte_view frames) noexcept;
  void resume_sending() noexcept;
  bool may_send() noexcept;
  bool open_packet(bool large) noexcept;
  void set_area() noexcept;
  bool packet_has_frames() const noexcept { return cursor_ != packet_start_; }
  std::size_t seal() noexcept;
  void send_packet() noexcept;
  void send_bare_packets() noexcept;
  void check(const result<void>& outcome) noexcept {
    if (!outcome) [[unlikely]]
      on_refused_post(outcome.error());
  }

  void drain_input() noexcept override;
  void disconnect() noexcept override;
  void dispose() noexcept override;

  void on_refused_post(const error& cause) noexcept;
  void on_failed_completion(ibv_wc_status status) noexcept;
  void on_probe_answered() noexcept;
  void on_violation(const char* what) noexcept;
  void cm_events_ready() noexcept;
  void probe() noexcept;
  void tick() noexcept;
  void tick_later() noexcept;
  void give_back_memory() noexcept;
  bool still_connecting() noexcept;
  void wind_down() noexcept;
  void release_hardware() noexcept;
  void delete_self() noexcept { delete this; }

  std::shared_ptr<hardware> hardware_;
  /// The packet that is being filled, and where its frames start. Both are null if there is none.
  block_ptr packet_;
  std::byte* packet_start_ = nullptr;
  std::optional<send_credits> credits_;
  /// The most that a SEND into a large receive may carry.
  std::size_t large_packet_ = 0;
  std::uint8_t flags_to_send_ = 0;
  /// Receives that the peer wants used up.
  std::uint32_t drain_left_ = 0;
  bool may_speak_ = false;
  bool owner_waits_ = false;
  bool heard_ = false;

  domain& domain_;
  completion_poller* poller_ = nullptr;
  std::uint32_t seat_ = 0;
  rdma_offer offer_;
  verbs::connection_parameters parameters_;
  verbs::remote_address probe_target_;
  duration peer_timeout_;
  watch cm_watch_;
  timer timer_;
  int silent_ticks_ = 0;
  bool probing_ = false;
  /// A probe that was out before the link closed says nothing about later packets.
  bool probe_again_ = false;
  bool lingering_ = false;
  bool started_ = false;
  operation_node reaper_;
};

}  // namespace rdmio::detail
