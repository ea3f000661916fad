#pragma once

#include <rdmio/loop.hpp>

#include <array>
#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/failure.hpp"
#include "connection/opening/settings.hpp"
#include "wire/handshake_codec.hpp"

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
    /// Has the member's loop call `work`, if the listener is still open by then and there is the
    /// memory for it.
    template <class Work>
    void post(Work work) const noexcept {
      ++*unserved;
      const bool posted = had_memory([&] {
        loop.post([target = listener, count = unserved, work = std::move(work)]() mutable {
          --*count;
          if (*target != nullptr) work(**target);
        });
      });
      if (!posted) --*unserved;
    }
    /// Whether its loop has stalled, so that more posts would only pile up.
    bool is_swamped() const noexcept { return *unserved >= 256; }

    loop_handle loop;
    listener_ref listener;
    /// Requested when no more clients will come.
    remote_call* ended;
    /// Shared with the posts, which count themselves off.
    std::shared_ptr<std::atomic<int>> unserved = std::make_shared<std::atomic<int>>(0);
  };

  explicit listener_group(listen_settings given) : settings(std::move(given)) {}

  result<void> join(member added);
  void leave(const listener_ref& listener) noexcept;
  /// Whose turn it is. Call it only while there is a member.
  member next(transport_kind kind) noexcept;
  /// Leaves out the swamped ones.
  void post_to_all(void (*work)(listener_core&)) noexcept;
  /// No more clients will come. Tells the members, each on its own loop.
  void end(const error& cause) noexcept;
  /// Only after that.
  error ending() noexcept;

  const listen_settings settings;
  std::string address;
  std::vector<std::string> addresses;
  routes offered;
  std::optional<ip_address> meeting;

 private:
  std::mutex mutex_;
  std::vector<member> members_;
  /// Apart, because an `auto://` client knocks twice: over TCP to ask, then where it will stay.
  std::array<std::size_t, 3> turns_{};
  std::optional<error> ending_;
};

}  // namespace rdmio::detail
