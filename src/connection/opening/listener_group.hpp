#pragma once

#include <rdmio/loop.hpp>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "connection/opening/handshake_codec.hpp"
#include "connection/opening/settings.hpp"

namespace rdmio::detail {

class listener_core;

/// Points to a listener until it is closed. Only the listener's thread looks inside. It is shared
/// so that work which was posted to that thread can tell.
using listener_ref = std::shared_ptr<listener_core*>;

/// The listeners that serve one address, each on its own loop. It is shared by all of them and by
/// their tickets. The public members do not change after `listen` has returned; the functions are
/// thread-safe.
class listener_group {
 public:
  struct member {
    /// Has the member's loop call `work`, if the listener is still open by then.
    void post(std::move_only_function<void(listener_core&)> work) const;
    /// Whether its loop has stalled, so that more posts would only pile up.
    bool is_swamped() const noexcept { return *unserved >= 256; }

    loop_handle loop;
    listener_ref listener;
    /// Shared with the posts, which count themselves off.
    std::shared_ptr<std::atomic<int>> unserved = std::make_shared<std::atomic<int>>(0);
  };

  explicit listener_group(listen_settings given) : settings(std::move(given)) {}

  result<void> join(member added);
  void leave(const listener_ref& listener) noexcept;
  /// Whose turn it is. Call it only while there is a member.
  member next(transport_kind kind);
  std::vector<member> members();
  /// No more clients will come. Tells the members, each on its own loop.
  void end(const error& cause) noexcept;

  const listen_settings settings;
  std::string address;
  std::vector<std::string> addresses;
  routes offered;

 private:
  std::mutex mutex_;
  std::vector<member> members_;
  /// Apart, because an `auto://` client knocks twice: over TCP to ask, then where it will stay.
  std::map<transport_kind, std::size_t> turns_;
  std::optional<error> ending_;
};

}  // namespace rdmio::detail
