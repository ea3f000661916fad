#pragma once

#include <rdmio/detail/transfer_operations.hpp>

#include <optional>
#include <string>

#include "connection/eager/receiver.hpp"
#include "connection/eager/sender.hpp"
#include "connection/failover/failover.hpp"
#include "connection/stats/stats_registry.hpp"
#include "memory/buffer_pool.hpp"
#include "path/path.hpp"
#include "transport/transport.hpp"
#include "wire/handshake_codec.hpp"

namespace rdmio::detail {

struct one_sided;

/// The options that matter after the handshake.
struct connection_tuning {
  duration close_timeout;
  duration grace_period;
  std::size_t zero_copy_threshold;
  /// Both cards can, and this end allows it.
  bool card_atomics;
};

/// What a handshake hands on, beside the link and the peer's words.
struct connection_opening {
  window_claim window;
  /// Only for a link that can be replaced.
  std::optional<join_ticket> ticket = std::nullopt;
  bool is_client = false;
  std::string why_this_path = {};
};

/// An open connection on any transport: routes frames to its parts, and decides how it ends.
/// connection_input.cpp reads frames, and connection_path.cpp deals with a path that is lost.
///
/// Closing takes one round trip. The closer sends `end` behind its messages, the peer's library
/// answers `confirm`, and the closer leaves with a `goodbye` that says how many messages it got, so
/// that the peer's own `close` can still tell whether all of its messages arrived.
class connection_core final : public path_events,
                              public list_hook<stats_registry>,
                              private dependent {
 public:
  /// Takes over the link's events. If it throws, the link is still the caller's, who may be inside
  /// one of its events.
  connection_core(link_ptr& carrier, const link_settings& settings, const hello& peer,
                  connection_opening opening);
  virtual ~connection_core();

  result<void> send_copy(byte_view bytes) noexcept { return sender_.send_copy(bytes); }

  /// These two return whether the request has finished.
  bool submit(request& added) noexcept;
  bool submit(receive_request& added) noexcept { return receiver_.submit(added); }
  void withdraw(request& pending, errc why) noexcept;
  void withdraw(receive_request& pending, errc why) noexcept;
  void take_back(receive_request& gone) noexcept { check_input(receiver_.take_back(gone)); }
  void abort() noexcept;
  /// Memory that a card or the peer may be using is needed back now. Gives up the path for that,
  /// or the connection if its path cannot be replaced. Never call it inside a link's event.
  void stop_transfers() noexcept;
  result<buffer> allocate(std::size_t size, contents initial) noexcept;
  /// Why no one-sided operation may start, if so.
  std::optional<error> one_sided_refusal() const noexcept;

  /// Null once the loop is gone.
  loop_core* loop() const noexcept { return loop_; }
  /// Whether this is a forked child, and the connection its parent's.
  bool inherited() const noexcept { return loop_ != nullptr && loop_->inherited(); }
  bool is_open() const noexcept { return !outcome_; }
  const sender& output() const noexcept { return sender_; }
  const std::string& greeting() const noexcept { return greeting_; }
  const link_description& description() const noexcept { return description_; }
  connection_stats stats() const noexcept;

  // For its parts, while it is open.
  path& route() noexcept { return path_; }
  link& carrier() const noexcept { return path_.carrier(); }
  /// Null if the transport has none, and while the path is being replaced.
  direct_path* direct() const noexcept { return path_is_up_ ? carrier().direct() : nullptr; }
  /// The same, if that serves windows.
  direct_path* card() const noexcept { return has_card_ ? direct() : nullptr; }
  bool has_card() const noexcept { return has_card_; }
  bool path_is_up() const noexcept { return path_is_up_; }
  sender& output() noexcept { return sender_; }
  receiver& input() noexcept { return receiver_; }
  /// It is made on first use, which can throw.
  one_sided& transfers();
  /// Only after that.
  one_sided& started_transfers() const noexcept { return *transfers_; }
  connection_stats& counters() noexcept { return stats_; }
  const connection_tuning& tuning() const noexcept { return tuning_; }
  void note_fallback(const error& cause) noexcept;
  /// Calls `stop_transfers` unless the timer is stopped within `grace_period` and within `most`.
  void start_grace(timer& limit, duration most = duration::max()) noexcept;
  void on_atomics_done() noexcept;
  /// Call it when something that `close` waits for has ended. It may end the connection.
  void continue_closing() noexcept;
  /// Tells the peer how many of its messages have arrived.
  void confirm() noexcept;
  void fail(const error& cause) noexcept;

  // For its failover.
  /// Does nothing if the path is suspended already. It may end the connection.
  void lose_path(const error& cause) noexcept;
  void resume(link_ptr next, std::uint64_t peer_received, std::uint64_t peer_written,
              bool dialled) noexcept;
  void on_peer_lost(const error& cause) noexcept;

  std::size_t on_input(byte_view bytes, block* holder) noexcept override;
  bool on_lone_message(byte_view bytes) noexcept override;
  std::span<std::byte> input_sink() noexcept override { return receiver_.sink(); }
  void on_sink_filled(std::size_t size) noexcept override;
  void on_room() noexcept override;
  void on_lost(error cause) noexcept override;
  void on_path_restored() noexcept override;
  void on_broken(const error& cause) noexcept override { fail(cause); }

 private:
  enum class ending { orderly, aborted, failed };

  void loop_ending() noexcept override;

  std::size_t take_frames(byte_view bytes, block* holder) noexcept;
  bool take_fragment_bytes(byte_view& bytes, block*& holder) noexcept;
  bool take_other_frame(frame_header header, byte_view& bytes, block*& holder) noexcept;
  void on_flagged_message(std::uint8_t flags, byte_view bytes) noexcept;
  void on_transfer_frame(frame_header header, byte_view payload) noexcept;
  void pump_transfers() noexcept;
  void on_number_frame(frame_header header, std::uint64_t number) noexcept;
  void check_input(bool accepted) noexcept;
  void check_claim(bool possible, const char* what) noexcept;

  void grace_ended() noexcept;

  void start_closing() noexcept;
  bool transfers_idle() const noexcept;
  void close_timed_out() noexcept;
  void on_goodbye(std::uint64_t messages) noexcept;
  result<void> close_outcome() const noexcept;
  /// Ends the connection. Operations that need it from now on fail with `cause`.
  void finish(const error& cause, ending how) noexcept;

  loop_core* loop_;
  /// Early, since the parts need it while they are made, and must go before it.
  path path_;
  stats_registry& registry_;
  connection_stats stats_;
  control_outbox control_;
  sender sender_;
  receiver receiver_;
  std::unique_ptr<one_sided> transfers_;
  std::unique_ptr<failover> failover_;
  bool has_card_;
  bool path_is_up_ = true;
  bool transfers_first_ = false;

  bool closing_ = false;
  bool peer_closing_ = false;
  bool leaving_ = false;
  connection_tuning tuning_;
  timer close_timer_;
  /// Runs while the path is about to be stopped.
  timer stop_timer_;
  /// Holds the `end` frame back, on which the peer is likely to close its windows.
  request awaiting_transfers_{nullptr, request::kind::barrier};
  request_queue awaiting_close_;
  /// Set once it has ended: success if that was in good order.
  std::optional<result<void>> outcome_;

  std::string greeting_;
  link_description description_;
};

using core_ptr = std::unique_ptr<connection_core>;

}  // namespace rdmio::detail
