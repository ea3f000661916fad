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
  /// Set if this end has its pages.
  mapped_window mapped;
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
  /// For a window that has just been exposed.
  void map(std::uint64_t id, mapped_window pages) noexcept;
  /// The connection has ended.
  void unmap_all() noexcept;

  void forget_keys() noexcept;

  /// Null if there is none, or it has been revoked.
  peer_window* find(std::uint64_t id) noexcept;
  /// The same, but null too unless it is mapped.
  const peer_window* find_mapped(std::uint64_t id) noexcept {
    if (last_mapped_ != nullptr && last_mapped_->id == id) [[likely]]
      return last_mapped_;
    const peer_window* const found = mapped_ > 0 ? find(id) : nullptr;
    return found != nullptr && found->mapped ? last_mapped_ = found : nullptr;
  }
  /// Ends a use that the caller has counted in `users`.
  void leave(peer_window& used) noexcept;
  /// Tells the peer of revoked windows that are no longer in use.
  void pump() noexcept;

 private:
  const path& path_;
  /// Not hashed, since the peer chooses the ids.
  std::map<std::uint64_t, peer_window> windows_;
  list<peer_window> releasable_;
  std::size_t mapped_ = 0;
  const peer_window* last_mapped_ = nullptr;
};

}  // namespace rdmio::detail
