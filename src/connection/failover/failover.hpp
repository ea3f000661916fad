#pragma once

#include <optional>

#include "connection/failover/join_listener.hpp"

namespace rdmio::detail {

class connection_context;
class path_search;

class failover_events {
 public:
  /// Does nothing if the path is suspended already. It may end the connection.
  virtual void lose_path(const error& cause) noexcept = 0;
  /// As `path::resume`.
  virtual void resume(link_ptr next, std::uint64_t peer_received, std::uint64_t peer_written,
                      bool dialled) noexcept = 0;
  virtual void on_peer_lost(const error& cause) noexcept = 0;
  virtual void on_bulk_dialled(result<link_ptr> opened) noexcept = 0;
  /// At the server, which sends `answer` if it keeps the link.
  virtual void on_bulk_join(link_ptr opened, const join_record& answer) noexcept = 0;

 protected:
  ~failover_events() = default;
};

/// Gives a connection a new path when its queue pair has failed or been stopped.
///
/// Both ends dial the other's `join_listener`. The client's link becomes the path. The server's
/// only tells the client of the failure, and shows whether the client is still there.
/// The client dials the same way for a queue pair that carries bulk data.
class failover final : private join_target {
 public:
  failover(connection_context& owner, failover_events& events, join_ticket ticket,
           const hello& peer, bool is_client) noexcept;
  virtual ~failover();

  /// The path has been suspended. The connection fails with `cause` unless the peer gives a sign of
  /// life within `patience`.
  void search(const error& cause, duration patience) noexcept;
  /// As `connection_context::dial_for_bulk`. The dial ends with the path.
  result<bool> dial_for_bulk() noexcept;
  /// The connection has ended.
  void stop() noexcept;

 private:
  struct bulk_dial;

  result<ip_address> peer_listener() const;
  void bulk_dialled() noexcept;
  void on_join(handshake& talk, const join_record& said) noexcept override;
  void on_listener_lost(const error& cause) noexcept override;
  void leave_listener() noexcept { ticket_.reset(); }
  void search_ended() noexcept;
  join_record record() const noexcept;
  void take(handshake& talk, const join_record& said, const error& cause) noexcept;

  connection_context& context_;
  failover_events& events_;
  std::optional<join_ticket> ticket_;
  join_token peer_token_;
  std::uint16_t peer_port_;
  bool is_client_;
  /// Paths in a row that have delivered nothing of ours.
  int fruitless_ = 0;
  std::uint64_t peer_received_ = 0;
  /// The number of the attempt that made the newest path.
  std::uint64_t attempt_ = 0;
  std::unique_ptr<path_search> search_;
  std::unique_ptr<bulk_dial> bulk_dial_;
  operation_node leave_later_;
};

}  // namespace rdmio::detail
