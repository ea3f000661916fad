#pragma once

#include <rdmio/detail/connection_operations.hpp>

#include <optional>

#include "path/path.hpp"
#include "transport/direct_path.hpp"
#include "transport/transport.hpp"
#include "wire/handshake_codec.hpp"

namespace rdmio::detail {

class bulk_channel;
class gpu_staging;
class rail_set;
class requester;

/// The options that matter after the handshake.
struct connection_tuning {
  duration close_timeout;
  duration grace_period;
  std::size_t zero_copy_threshold;
  /// Both cards can, and this end allows it.
  bool card_atomics;
};

/// What the parts of a connection share, and all that they may ask of the whole.
class connection_context {
 public:
  connection_context(const connection_context&) = delete;

  /// Null once the loop is gone.
  loop_core* loop() const noexcept { return loop_; }
  bool is_open() const noexcept { return !outcome_; }
  const link_description& description() const noexcept { return description_; }
  const connection_tuning& tuning() const noexcept { return tuning_; }
  connection_stats& counters() noexcept { return stats_; }
  void note_fallback(const error& cause) noexcept;

  path& route() noexcept { return path_; }
  link& carrier() const noexcept { return path_.carrier(); }
  bool path_is_up() const noexcept { return path_is_up_; }
  /// Null if the transport has none, and while the path is being replaced.
  direct_path* direct() const noexcept { return path_is_up_ ? carrier().direct() : nullptr; }
  /// The same, if that serves windows.
  direct_path* card() const noexcept { return has_card_ ? direct() : nullptr; }
  bool has_card() const noexcept { return has_card_; }

  /// It is made on first use, which can throw.
  gpu_staging& staging();
  bool has_staging() const noexcept { return staging_ != nullptr; }
  /// Only after that.
  gpu_staging& started_staging() const noexcept { return *staging_; }
  virtual void on_gpu_progress() noexcept = 0;
  /// Some GPU memory is no longer offered: all of `window`, or else a message's. Afterwards no
  /// copy of the peer's touches it.
  virtual void end_copies(std::optional<std::uint64_t> window) noexcept = 0;

  /// Null until there has been bulk data, and where there can be no rails.
  virtual rail_set* rails() const noexcept = 0;
  /// For a large transfer: has rails opened, and is null unless it should be striped.
  virtual rail_set* want_rails() noexcept = 0;
  /// Whether a transfer or an offered message is unfinished.
  virtual bool waits_for_peer() const noexcept = 0;
  /// As `control_outbox::post`. No later message passes the frame.
  virtual void post(frame_type type, std::uint64_t number, std::uint8_t flags = 0) noexcept = 0;

  /// It is made on first use, which can throw.
  virtual requester& requests() = 0;
  /// Only after `requests` has been called.
  virtual bulk_channel& bulk() noexcept = 0;
  /// Starts the dial, which ends in `bulk_channel::on_dialled`. False at the server, which never
  /// dials.
  virtual result<bool> dial_for_bulk() noexcept = 0;
  /// Has everything go on that was told "not now".
  virtual void pump() noexcept = 0;
  virtual void pump_soon() noexcept = 0;
  /// Memory that a card or the peer may be using is needed back now. Gives up the path for that,
  /// or the connection if its path cannot be replaced. Never call it inside a link's event.
  virtual void stop_transfers() noexcept = 0;
  /// Gives up a path that has failed with `cause`. Never call it inside a link's event.
  virtual void replace_path(const error& cause) noexcept = 0;
  /// Calls `stop_transfers` unless the timer is stopped within `grace_period` and within `most`.
  void start_grace(timer& limit, duration most = duration::max()) noexcept;
  virtual void on_atomics_done() noexcept = 0;
  /// Tells the peer how many of its messages have arrived.
  virtual void confirm() noexcept = 0;
  /// Call it when something that `close` waits for has ended. It may end the connection.
  virtual void continue_closing() noexcept = 0;
  virtual void fail(const error& cause) noexcept = 0;

 protected:
  connection_context(link& first, path_events& events, const link_settings& settings,
                     const hello& peer);
  ~connection_context();

  /// The last part of a grace, which is for the card's atomics.
  duration wait_for_atomics() const noexcept;
  /// All but that part has passed.
  virtual void on_grace_ended() noexcept = 0;

  loop_core* loop_;
  path path_;
  connection_stats stats_;
  bool has_card_;
  bool path_is_up_ = true;
  connection_tuning tuning_;
  /// Set once it has ended: success if that was in good order.
  std::optional<result<void>> outcome_;
  link_description description_;
  std::unique_ptr<gpu_staging> staging_;

 private:
  void grace_ended() noexcept { on_grace_ended(); }
};

}  // namespace rdmio::detail
