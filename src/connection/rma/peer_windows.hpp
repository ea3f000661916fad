#pragma once

#include <rdmio/detail/transfer_operations.hpp>

#include <map>

#include "path/path.hpp"
#include "transport/direct_path.hpp"

namespace rdmio::detail {

struct peer_window : window_record, list_hook<peer_window> {
  peer_window(const window_record& said, bool works) noexcept
      : window_record(said), key_works(works) {}

  /// False from the loss of a path until the peer has sent a key for the next.
  bool key_works;
  bool revoked = false;
  /// Our operations that have yet to finish with it.
  std::size_t users = 0;
};

/// What the peer has said that it offers. A `remote_window` is checked against this, so a forged or
/// stale one is refused here and never reaches a card, where it would fail the queue pair.
class peer_windows {
 public:
  explicit peer_windows(const path& out) noexcept : path_(out) {}

  // False if the peer may not say that.
  bool on_expose(const window_record& said, bool key_works);
  bool on_renewed(const window_record& said, bool key_works) noexcept;
  bool on_revoke(std::uint64_t id) noexcept;

  void forget_keys() noexcept;

  /// Null if there is none, or it has been revoked.
  peer_window* find(std::uint64_t id) noexcept;
  /// Ends a use that the caller has counted in `users`.
  void leave(peer_window& used) noexcept;
  /// Tells the peer of revoked windows that are no longer in use.
  void pump() noexcept;

 private:
  const path& path_;
  /// Not hashed, since the peer chooses the ids.
  std::map<std::uint64_t, peer_window> windows_;
  list<peer_window> releasable_;
};

}  // namespace rdmio::detail
