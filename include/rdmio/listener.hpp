#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/options.hpp>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rdmio {

class listener;
class listener_share;

namespace detail {

class listener_core;
class listener_group;

/// It stays in its listener's line until its result has been taken, so that it can give its
/// connection back if it is destroyed before then.
class [[nodiscard]] accept_operation : public awaitable<accept_operation, waiting_node<connection>>,
                                       public list_hook<listener_core> {
 public:
  explicit accept_operation(listener_core* source) noexcept : source_(source) {}
  accept_operation(accept_operation&&) noexcept = default;
  ~accept_operation();

  scheduler* home() const noexcept;
  bool start(const start_context& context) noexcept;
  void cancel(errc why) noexcept;
  result<connection> finish() noexcept;
  static bool gives_back() noexcept { return true; }

 private:
  listener_core* source_;
};

}  // namespace detail

/// Listens on `url`, which has the forms that `connect` takes. Port 0 picks a free port; an empty
/// host or `*` means every address. A host name stands for all of its addresses that this host
/// has. It is looked up in this call, which can block.
[[nodiscard]] result<listener> listen(loop& owner, std::string_view url,
                                      const listen_options& options = {});

/// Joins a listener from another loop. Call it on that loop's thread. New clients then go to the
/// first listener and to each that joined in turn, until the first one is closed.
[[nodiscard]] result<listener> listen(loop& owner, const listener_share& share);

/// A ticket to join a listener. It may be copied to any thread.
class listener_share {
 private:
  friend listener;
  friend result<listener> listen(loop& owner, const listener_share& share);
  explicit listener_share(std::shared_ptr<detail::listener_group> group) noexcept
      : group_(std::move(group)) {}

  std::shared_ptr<detail::listener_group> group_;
};

/// Takes in connections. It belongs to its loop's thread.
class listener {
 public:
  /// Not listening: `accept()` fails with `errc::closed`.
  listener() noexcept;
  listener(listener&& other) noexcept;
  listener& operator=(listener&& other) noexcept;
  ~listener();

  /// Yields `result<connection>`: the next client that passed the handshake and the filter.
  /// Clients that fail never show here. It fails only if it is cancelled, if the listener is
  /// closed, or if the listener's device is removed.
  detail::accept_operation accept() noexcept { return detail::accept_operation(core_.get()); }

  /// Frees the address, aborts the connections that were not accepted yet, and fails pending
  /// accepts with `errc::closed`. Accepted connections carry on.
  void close() noexcept;

  /// The URL that it listens on, with the real port.
  std::string address() const;
  /// The URL of each transport and address that it serves.
  std::vector<std::string> addresses() const;

  /// Takes the credentials in `options` for the clients to come, on all its loops, and ignores the
  /// rest. If it fails, the old ones stay. Only for a listener that has credentials.
  result<void> replace_credentials(const connection_options& options) noexcept;

  /// For spreading its clients over several loops.
  listener_share share() const noexcept;

 private:
  friend detail::listener_core;
  explicit listener(std::unique_ptr<detail::listener_core> core) noexcept;

  std::unique_ptr<detail::listener_core> core_;
};

}  // namespace rdmio
