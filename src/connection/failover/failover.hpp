#pragma once

#include <optional>

#include "connection/failover/hold_down.hpp"
#include "connection/failover/route_table.hpp"
#include "loop/background_task.hpp"

namespace rdmio::detail {

class connection_context;
class path_search;

class failover_events {
 public:
  /// Does nothing if the path is suspended already. It may end the connection.
  virtual void lose_path(const error& cause) noexcept = 0;
  /// As `path::resume`, for a path that has failed with `cause`. It has `moved` if it takes other
  /// cards than before.
  virtual void resume(link_ptr next, const join_record& said, const error& cause,
                      bool moved) noexcept = 0;
  virtual void on_peer_lost(const error& cause) noexcept = 0;
  virtual void on_routes_changed() noexcept = 0;
  /// Whether a rail works on those cards.
  virtual bool has_rail_on(const join_route& route) const noexcept = 0;
  /// At the server, which answers the `hello` if it takes the rail.
  virtual result<void> on_rail(handshake& talk, const join_route& route, rail_id id,
                               const hello& client) = 0;
  virtual void on_bulk_dialled(result<link_ptr> opened) noexcept = 0;
  /// At the server, which sends `answer` if it keeps the link.
  virtual void on_bulk_join(link_ptr opened, const join_record& answer) noexcept = 0;

 protected:
  ~failover_events() = default;
};

/// Whether a path that has failed so should be looked for on other cards at once.
inline bool blames_route(const error& cause) noexcept {
  return cause.system_errno() == ETIMEDOUT || cause.system_errno() == ENETDOWN ||
         cause == errc::no_device;
}

/// Gives a connection a new path when its own has failed or been stopped.
///
/// Both ends dial the other's `join_listener`. The client's link becomes the path. The server's
/// only tells the client of the failure, and shows whether the client is still there.
/// The client dials the same way for a queue pair that carries bulk data.
///
/// failover_routes.cpp keeps the addresses up to date, orders the routes, and finds the way back
/// from TCP.
class failover final : private join_target {
 public:
  failover(connection_context& owner, failover_events& events, route_table table, const hello& peer,
           bool is_client);
  virtual ~failover();

  bool is_client() const noexcept { return is_client_; }
  /// These three only until `stop`.
  const route_table& table() const noexcept { return *table_; }
  const join_route& route() const noexcept { return route_; }
  join_credentials credentials() const noexcept {
    return {record(), table_->ticket().token(), table_->peer_key()};
  }
  /// Whether there is a route on other cards, and whether any route could take over from this one.
  bool has_other_cards() const noexcept { return has_other_cards_; }
  bool has_alternatives() const noexcept { return has_other_cards_ || has_fallback_; }

  /// Call it once the owner is whole.
  void count_routes() noexcept;
  /// False if the frame is malformed.
  bool on_addresses(byte_view payload) noexcept;
  /// Writes the frame that has waited for room.
  void pump() noexcept;

  /// The path has been suspended. The connection fails with `cause` unless the peer gives a sign of
  /// life within `patience`.
  void search(const error& cause, duration patience) noexcept;
  /// As `connection_context::dial_for_bulk`. The dial ends with the path.
  result<bool> dial_for_bulk() noexcept;
  /// The connection has ended.
  void stop() noexcept;

 private:
  struct bulk_dial;

  join_record record() const noexcept override;
  void on_join(handshake& talk, const join_endpoint& here,
               const join_record& said) noexcept override;
  result<void> on_rail(handshake& talk, const join_endpoint& here, const join_record& said,
                       const hello& client) override;
  void on_endpoints_changed(const error& cause) noexcept override;

  result<join_route> route_of(const handshake& talk, const join_endpoint& here,
                              const join_record& said) const noexcept;
  void bulk_dialled() noexcept;
  void leave_listener() noexcept { table_.reset(); }
  void search_ended() noexcept;
  void take(handshake& talk, const join_route& route, const join_record& said,
            const error& cause) noexcept;

  std::unique_ptr<path_search> plan_search(const error& cause, duration patience);
  void look_for_way_back() noexcept;
  task<result<join_route>> find_way_back();
  void way_back_found() noexcept;

  connection_context& context_;
  failover_events& events_;
  std::optional<route_table> table_;
  /// Of the newest path.
  join_route route_;
  join_token peer_token_;
  bool is_client_;
  bool addresses_due_ = false;
  bool has_other_cards_ = false;
  bool has_fallback_ = false;
  /// Paths in a row that have delivered nothing of ours.
  int fruitless_ = 0;
  std::uint64_t peer_received_ = 0;
  /// The number of the attempt that made the newest path.
  std::uint64_t attempt_ = 0;
  /// One that has just been seen to work, for the next search.
  std::optional<join_route::key> proven_;
  std::unique_ptr<path_search> search_;
  std::unique_ptr<bulk_dial> bulk_dial_;
  hold_down away_from_rdma_;
  std::unique_ptr<background_task<join_route>> way_back_;
  operation_node leave_later_;
};

}  // namespace rdmio::detail
