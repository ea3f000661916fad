#pragma once

#include <array>
#include <memory>

#include "connection/rails/rail_ledger.hpp"
#include "connection/rails/striper.hpp"

namespace rdmio::detail {

class connection_core;
class failover;
class rail;
class rail_dialler;
struct mirrored_bytes;

/// The rails of a connection, beside its path. It is made when there is first bulk data.
///
/// An end that stops a rail, or loses it, says so in a `fence` frame on the path, and the other end
/// stops its own before it reads on. A slot is used again once both have said so.
class rail_set final : private striper_events {
 public:
  /// It can throw.
  rail_set(connection_context& owner, one_sided& on_path, failover& routes);
  virtual ~rail_set();

  striper& stripes() noexcept { return stripes_; }
  /// Has the client open rails. Returns whether there are any, or may soon be.
  bool want() noexcept;
  bool has_rail_on(const join_route& route) const noexcept;

  // As those of `rail`, on all of them.
  void mirror(mirrored_bytes original) noexcept;
  void revoke(std::uint64_t id) noexcept;
  void cut(std::uint64_t id) noexcept;
  bool holds(std::uint64_t id) const noexcept;

  /// At the server.
  result<void> on_rail(handshake& talk, const join_route& route, rail_id id, const hello& client);
  void on_fence(std::uint64_t word, bool on_purpose) noexcept;
  void on_peer_moved(unsigned slot, std::uint64_t total) noexcept {
    ledger_.on_report(slot, total);
  }
  void on_path_moved() noexcept;
  void on_routes_changed() noexcept;
  /// The connection has ended. After this no rail touches a job's bytes or exposed ones.
  void stop() noexcept;
  /// After that, for the loop's end.
  void release() noexcept;

  void add_counters(connection_stats& total) const noexcept;
  std::vector<rail_stats> list() const;

  // For a rail.
  void on_rail_ended(rail& ended, const error& cause) noexcept;
  void tidy_soon() noexcept;

  // For the dialler.
  /// A slot that both ends know to be empty, and that is not among `taken`.
  std::optional<rail_id> free_slot(unsigned taken) const noexcept;
  /// False if it cannot, and has given the rail up.
  bool adopt(rail_id id, const join_route& route, std::unique_ptr<connection_core> opened) noexcept;
  /// The server may have opened its end.
  void give_up(rail_id id) noexcept;
  const rail* at(unsigned slot) const noexcept { return slots_[slot].working.get(); }

 private:
  /// What is kept of a rail until both ends have stopped it.
  struct loss {
    join_route route;
    error cause;
    bool on_purpose;
  };

  struct slot_state {
    std::unique_ptr<rail> working;
    std::optional<loss> lost;
  };

  void on_moved(unsigned slot, std::size_t bytes) noexcept override;
  void on_job_ended() noexcept override;
  void stop_rail(unsigned slot) noexcept override;

  template <class Visit>
  void for_each_rail(Visit visit) const;
  bool is_free(rail_id id) const noexcept;
  void fence(unsigned slot, bool on_purpose) noexcept;
  void on_fenced(unsigned slot, bool on_purpose) noexcept;
  void tidy() noexcept;
  void log(log_level level, const join_route& route, std::string_view what) const noexcept;

  connection_context& context_;
  one_sided& on_path_;
  failover& routes_;
  striper stripes_;
  rail_ledger ledger_;
  /// The first stands for the path, and stays empty.
  std::array<slot_state, most_rails> slots_;
  unsigned working_ = 0;
  fence_counts own_fences_;
  fence_counts peer_fences_;
  /// Owned: they may have ended inside their own events.
  detail::list<rail> ended_;
  connection_stats of_ended_;
  operation_node tidy_later_;
  /// When they were first wanted, and when the client was last told.
  time_point first_wanted_;
  std::optional<time_point> last_wanted_;
  /// Only at the client.
  std::unique_ptr<rail_dialler> dialler_;
};

}  // namespace rdmio::detail
