#pragma once

#include <rdmio/detail/transfer_operations.hpp>

#include <optional>
#include <string>

#include "connection/connection_context.hpp"
#include "connection/eager/receiver.hpp"
#include "connection/eager/sender.hpp"
#include "connection/failover/failover.hpp"
#include "connection/stats/stats_registry.hpp"
#include "memory/buffer_pool.hpp"

namespace rdmio::detail {

class silence_watch;
struct one_sided;

/// What a connection that is a rail of another tells its owner.
class rail_events {
 public:
  /// It may be able to take a slice that it could not before.
  virtual void on_progress() noexcept = 0;
  virtual void on_peer_moved(std::uint64_t total) noexcept = 0;
  /// The last call. It is `errc::closed` if this end has stopped it.
  virtual void on_ended(const error& cause) noexcept = 0;

 protected:
  ~rail_events() = default;
};

/// What a handshake hands on, beside the link and the peer's words.
struct connection_opening {
  window_claim window;
  /// Only for a link that can be replaced.
  std::optional<route_table> routes = std::nullopt;
  bool is_client = false;
  std::string why_this_path = {};
  bool is_rail = false;
  std::string peer_identity = {};
};

/// An open connection on any transport: routes frames to its parts, and decides how it ends.
/// connection_input.cpp reads frames, connection_path.cpp deals with a path that is lost, and
/// connection_rails.cpp with having rails or being one.
///
/// Closing takes one round trip. The closer sends `end` behind its messages, the peer's library
/// answers `confirm`, and the closer leaves with a `goodbye` that says how many messages it got, so
/// that the peer's own `close` can still tell whether all of its messages arrived.
class connection_core final : public path_events,
                              public connection_context,
                              private failover_events,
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
  void stop_transfers() noexcept override;
  result<buffer> allocate(std::size_t size, contents initial) noexcept;
  /// Why no one-sided operation may start, if so.
  std::optional<error> one_sided_refusal() const noexcept;

  /// Whether this is a forked child, and the connection its parent's.
  bool inherited() const noexcept { return loop_ != nullptr && loop_->inherited(); }
  const sender& output() const noexcept { return sender_; }
  const std::string& greeting() const noexcept { return greeting_; }
  const std::string& peer_identity() const noexcept { return peer_identity_; }
  connection_stats stats() const noexcept;

  std::vector<rail_stats> list_rails() const;

  // While it is open.
  /// Null if its path cannot be replaced.
  const failover* routes() const noexcept { return failover_.get(); }
  void serve_as_rail(rail_events& owner) noexcept;
  /// Ends a rail.
  void lose(const error& cause) noexcept { finish(cause, ending::failed); }
  void post(frame_type type, std::uint64_t number, std::uint8_t flags) noexcept override;
  sender& output() noexcept { return sender_; }
  receiver& input() noexcept { return receiver_; }
  /// It is made on first use, which can throw.
  one_sided& transfers();
  /// Only after that.
  one_sided& started_transfers() const noexcept { return *transfers_; }
  /// Null if there are none yet, or if `one_sided_refusal` or a failed write may refuse the next.
  one_sided* unhindered_transfers() const noexcept {
    return closing_ || sender_.bars_any() ? nullptr : transfers_.get();
  }

  std::size_t on_input(byte_view bytes, block* holder) noexcept override;
  bool on_lone_message(byte_view bytes) noexcept override;
  std::span<std::byte> input_sink() noexcept override { return receiver_.sink(); }
  void on_sink_filled(std::size_t size) noexcept override;
  void on_room() noexcept override;
  void on_receipt_due() noexcept override;
  void on_lost(error cause) noexcept override;
  void on_path_restored() noexcept override;
  void on_broken(const error& cause) noexcept override { fail(cause); }

 private:
  enum class ending { orderly, aborted, failed };

  void loop_ending() noexcept override;

  rail_set* rails() const noexcept override { return rails_.get(); }
  rail_set* want_rails() noexcept override;
  bool waits_for_peer() const noexcept override;
  requester& requests() override;
  bulk_channel& bulk() noexcept override;
  result<bool> dial_for_bulk() noexcept override;
  void pump() noexcept override {
    if (is_open()) on_room();
  }
  void pump_soon() noexcept override;
  void on_gpu_progress() noexcept override;
  void end_copies(std::optional<std::uint64_t> window) noexcept override;
  void replace_path(const error& cause) noexcept override;
  void on_grace_ended() noexcept override;
  void on_atomics_done() noexcept override;
  void confirm() noexcept override;
  void continue_closing() noexcept override;
  void fail(const error& cause) noexcept override;

  void lose_path(const error& cause) noexcept override;
  void resume(link_ptr next, const join_record& said, const error& cause,
              bool moved) noexcept override;
  void on_routes_changed() noexcept override;
  bool has_rail_on(const join_route& route) const noexcept override;
  result<void> on_rail(handshake& talk, const join_route& route, rail_id id,
                       const hello& client) override;
  void on_bulk_dialled(result<link_ptr> opened) noexcept override;
  void on_bulk_join(link_ptr opened, const join_record& answer) noexcept override;
  void on_peer_lost(const error& cause) noexcept override;

  bool has_alternatives() const noexcept;
  void watch_path() noexcept;
  void release_transfers() noexcept;
  rail_set* make_rails() noexcept;
  void on_rail_frame(frame_header header, std::uint64_t number) noexcept;

  std::size_t take_frames(byte_view bytes, block* holder) noexcept;
  bool take_fragment_bytes(byte_view& bytes, block*& holder) noexcept;
  bool take_other_frame(frame_header header, byte_view& bytes, block*& holder) noexcept;
  void on_flagged_message(std::uint8_t flags, byte_view bytes) noexcept;
  void on_transfer_frame(frame_header header, byte_view payload) noexcept;
  void pump_transfers() noexcept;
  void on_number_frame(frame_header header, std::uint64_t number) noexcept;
  void on_ring_frame(std::uint64_t number) noexcept;
  void check_input(bool accepted) noexcept;
  void check_claim(bool possible, const char* what) noexcept;

  void start_closing() noexcept;
  bool transfers_idle() const noexcept;
  void close_timed_out() noexcept;
  void on_goodbye(std::uint64_t messages) noexcept;
  result<void> close_outcome() const noexcept;
  /// Ends the connection. Operations that need it from now on fail with `cause`.
  void finish(const error& cause, ending how) noexcept;

  stats_registry& registry_;
  control_outbox control_;
  sender sender_;
  receiver receiver_;
  std::unique_ptr<one_sided> transfers_;
  std::unique_ptr<failover> failover_;
  std::unique_ptr<silence_watch> silence_;
  std::unique_ptr<rail_set> rails_;
  rail_events* rail_owner_ = nullptr;
  bool is_rail_;
  bool transfers_first_ = false;

  bool closing_ = false;
  bool peer_closing_ = false;
  bool leaving_ = false;
  timer close_timer_;
  request_queue awaiting_close_;

  std::string greeting_;
  std::string peer_identity_;
};

using core_ptr = std::unique_ptr<connection_core>;

}  // namespace rdmio::detail
