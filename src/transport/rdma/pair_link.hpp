#pragma once

#include <rdmio/verbs/async_event.hpp>
#include <rdmio/verbs/cm_channel.hpp>
#include <rdmio/verbs/queue_pair.hpp>

#include <atomic>
#include <memory>

#include "base/descriptor.hpp"
#include "base/url.hpp"
#include "transport/rdma/completion_poller.hpp"
#include "transport/transport.hpp"

namespace rdmio::detail {

class device_context;
class shared_receives;

/// An id with a channel of its own, so that the two can move to another thread together.
struct cm_endpoint {
  verbs::cm_channel channel;
  verbs::cm_id id;
  /// See `claim_tcp_port`.
  descriptor tcp_port = {};
};

/// What a queue pair is set up through, and whose end tells that the peer has gone: an id of the
/// connection manager, or a TCP socket.
struct control_channel {
  explicit control_channel(cm_endpoint bound) noexcept
      : cm(std::move(bound)), port(cm.id.device_port()) {}
  control_channel(descriptor connected, std::uint8_t device_port) noexcept
      : socket(std::move(connected)), port(device_port) {}

  cm_endpoint cm;
  descriptor socket;
  /// Of the device.
  std::uint8_t port;
  /// In that port's partition table. The connection manager finds its own.
  std::uint16_t pkey_index = 0;
};

/// A link on a reliable-connected queue pair: how the pair is made, how it fails and how it goes.
/// A derived class says what its SENDs carry.
class pair_link : public link,
                  public completion_handler,
                  public list_hook<pair_link>,
                  public list_hook<device_context> {
 public:
  /// How long a closed link waits for its last packets to reach the peer: time for the card
  /// to repeat them twice.
  static constexpr duration longest_linger = std::chrono::milliseconds(1200);

  /// All that the card can touch. A derived struct adds the buffers, and must destroy the queue
  /// pair before them.
  struct pair_parts {
    pair_parts(control_channel taken, verbs::queue_pair made) noexcept
        : line(std::move(taken)), pair(std::move(made)) {}

    /// An iWARP connect is out. Until it is answered, destroying the id or the queue pair blocks.
    std::atomic<bool> answer_due = false;
    /// Nobody waits any more for a call that is queued for another thread.
    std::atomic<bool> abandoned = false;
    control_channel line;
    verbs::queue_pair pair;
  };

  /// Null until the link has its queue pair. It is shared with a set-up call that blocks on
  /// another thread, which neither cancelling nor the loop's end can wait for.
  const std::shared_ptr<pair_parts>& parts() const noexcept { return parts_; }
  /// What this end asks for, and after `agree_with` what holds.
  const verbs::connection_parameters& parameters() const noexcept { return parameters_; }
  /// Lowers the read depths to the peer's, which are mirrored as in a `cm_event`.
  void agree_with(const verbs::connection_parameters& peer) noexcept;
  /// The card waits 4.096 µs times 2 to this power for an acknowledgement.
  std::uint8_t ack_timeout() const noexcept;

  /// Takes over the id's events, or the socket.
  result<void> watch_control_channel(url_scheme scheme);

  /// The event may well be about another queue pair.
  void on_async_event(const verbs::async_event& event) noexcept;
  void on_port_down(std::uint8_t port) noexcept;
  void fail(error cause) noexcept final;
  /// For the loop's end, when no watch or timer runs any more.
  bool still_lingers() noexcept;

 protected:
  /// Soft-iWARP accepts a connection before it watches the socket. A first packet that comes
  /// between the two lies unread until another follows, so an end that has had no answer sends
  /// some.
  static constexpr duration first_nudge = std::chrono::milliseconds(20);
  static constexpr duration second_nudge = std::chrono::milliseconds(200);

  struct pair_shape {
    std::uint32_t send_depth;
    /// How far the send depth may be lowered if the card cannot make that much.
    std::uint32_t least_send_depth;
    std::uint32_t receive_depth;
    /// Takes the place of the pair's own receive queue, whose depth must then be 0.
    const shared_receives* shared = nullptr;
    /// In each request.
    std::uint32_t parts = 1;
  };

  struct new_pair {
    verbs::queue_pair pair;
    completion_poller* poller;
    pair_shape shape;
  };

  pair_link(device_context& home, const link_settings& settings, link_events& events);

  /// The pair takes receives at once.
  result<new_pair> create_pair(const control_channel& line, pair_shape shape);
  /// Keeps the parts, and takes a slot at the completion queue. See
  /// `completion_poller::add_handler`.
  void install(std::shared_ptr<pair_parts> parts, const new_pair& made, rdma_link* direct);
  /// Tells the peer, and has the card flush the queue pair. Only the first call counts.
  void hang_up() noexcept;
  /// Asked before the queue pair is destroyed in good time, until it answers zero.
  virtual duration time_to_settle() noexcept { return {}; }
  /// Destroys the queue pair. The most derived destructor must call it.
  void release_hardware() noexcept;
  /// For when users' memory must be safe before the loop gets to that: fails the link and flushes
  /// its requests.
  void stop_pair() noexcept;
  /// Called by `release_hardware`, once, while the parts still exist.
  virtual void forget_hardware() noexcept = 0;
  virtual void on_established() noexcept {}
  /// The link has failed while open, and its cursor is about to go.
  virtual void on_failed() noexcept {}

  void check(const result<void>& outcome) noexcept {
    if (!outcome) [[unlikely]]
      on_refused_post(outcome.error());
  }
  void on_refused_post(const error& cause) noexcept;
  void on_failed_completion(ibv_wc_status status) noexcept;
  void on_violation(const char* what) noexcept;
  bool port_is_down() const noexcept;
  /// Whether the link was lost because the peer disconnected.
  bool peer_hung_up() const noexcept { return peer_hung_up_; }

  bool control_channel_has_ended() const noexcept { return control_ended_; }
  /// Whether the queue pair and its control channel are one TCP connection, as on iWARP.
  bool is_on_stream() const noexcept { return on_stream_; }
  /// Where a socket can say it: the silence that follows is not the fabric's.
  void announce_stop() const noexcept;
  /// So that the queue pair can go without a word to the peer. Null where it cannot.
  std::shared_ptr<void> take_control_channel();

  void drain_input() noexcept override;
  /// Tears down after `delay`, or sooner if the link fails. Even without a delay that waits for
  /// the loop, since the caller may be inside a delivery.
  void linger(duration delay) noexcept;

  device_context& context_;
  completion_poller* poller_ = nullptr;
  std::uint32_t cq_slot_ = 0;
  verbs::connection_parameters parameters_;
  duration peer_timeout_;
  /// The derived class may use it until the link closes.
  timer timer_;
  bool lingering_ = false;
  bool started_ = false;

 private:
  void dispose() noexcept final;

  void control_channel_ready() noexcept;
  void cm_events_ready() noexcept;
  void socket_ready() noexcept;
  bool still_connecting() noexcept;
  void wind_down_in(duration delay) noexcept;
  void wind_down() noexcept;
  void delete_self() noexcept { delete this; }

  std::shared_ptr<pair_parts> parts_;
  watch control_watch_;
  time_point lingers_until_;
  bool peer_hung_up_ = false;
  bool hung_up_ = false;
  bool control_ended_ = false;
  bool on_stream_;
  operation_node reaper_;
};

}  // namespace rdmio::detail
