#pragma once

#include <map>

#include "connection/connection_core.hpp"
#include "connection/rma/exposed_windows.hpp"

namespace rdmio::detail {

class rail_set;

/// One further pair of cards: a connection of its own, which carries only slices and ends with its
/// first queue pair. So its keys, bulk data and requests work as those of any other.
class rail final : public list_hook<rail>, private rail_events {
 public:
  /// It can throw, and then leaves `opened` to the caller.
  rail(rail_set& owner, unsigned slot, const join_route& route, core_ptr& opened);
  virtual ~rail();

  unsigned slot() const noexcept { return slot_; }
  const join_route& route() const noexcept { return route_; }
  connection_core& core() const noexcept { return *core_; }

  /// Offers the peer on this rail what it has been offered on the path. If that fails, the rail
  /// only takes no slices of it.
  void mirror(const mirrored_bytes& original) noexcept;
  void revoke(std::uint64_t id) noexcept;
  /// It may end the rail.
  void cut(std::uint64_t id) noexcept;
  /// Whether the peer may still reach those bytes on this rail.
  bool holds(std::uint64_t id) const noexcept;
  /// Forgets a mirror that has ended, and returns its id.
  std::optional<std::uint64_t> take_ended() noexcept;

 private:
  struct mirror_window : list_hook<mirror_window> {
    rail* home = nullptr;
    window_state state;
  };

  void on_progress() noexcept override;
  void on_peer_moved(std::uint64_t total) noexcept override;
  void on_ended(const error& cause) noexcept override;

  rail_set& owner_;
  unsigned slot_;
  join_route route_;
  core_ptr core_;
  std::map<std::uint64_t, mirror_window> mirrors_;
  list<mirror_window> ended_;
};

}  // namespace rdmio::detail
