#pragma once

#include <rdmio/operation.hpp>
#include <rdmio/transfer.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace rdmio {

/// The most windows that one end of a connection may have open.
inline constexpr std::size_t max_windows = 16'384;

namespace detail {
struct window_access;
struct window_state;
}  // namespace detail

/// Names a peer's window, or a part of it. It holds no address or key, and works only on the
/// connection that the window was exposed on. Send it on that connection too, so that it cannot
/// arrive before the offer.
class remote_window {
 public:
  static constexpr std::size_t encoded_size = 32;

  /// Names no window.
  remote_window() = default;

  /// The format never changes.
  std::array<std::byte, encoded_size> encode() const noexcept;
  /// Reads the first `encoded_size` bytes, or fails with `errc::invalid_argument`.
  [[nodiscard]] static result<remote_window> decode(std::span<const std::byte> bytes) noexcept;

  /// For the end that uses the window: a part, or `errc::invalid_argument` if it does not lie
  /// inside. It fails too on the owner's own `window::remote()`, since a part would not limit the
  /// peer. To offer less, expose a view of just those bytes.
  [[nodiscard]] result<remote_window> subwindow(std::uint64_t offset,
                                                std::uint64_t size) const noexcept;

  std::uint64_t size() const noexcept { return size_; }
  rdmio::rights rights() const noexcept { return rights_; }

  bool operator==(const remote_window& other) const noexcept { return encode() == other.encode(); }

 private:
  friend detail::window_access;

  std::uint64_t id_ = 0;
  std::uint64_t offset_ = 0;
  std::uint64_t size_ = 0;
  rdmio::rights rights_ = rdmio::rights::none;
  bool at_owner_ = false;
};

namespace detail {

struct revoke_request : waiting_node<void> {
  explicit revoke_request(window_state* target) noexcept : window(target) {}
  revoke_request(revoke_request&&) noexcept = default;
  ~revoke_request() { cancel(errc::cancelled); }

  scheduler* home() const noexcept;
  bool start(const start_context& context) noexcept;
  void cancel(errc why) noexcept;

  window_state* window;
};

class [[nodiscard]] revoke_operation : public awaitable<revoke_operation, revoke_request> {
 public:
  using awaitable::awaitable;
};

}  // namespace detail

/// Bytes that one peer may reach, from `connection::expose`. It keeps a `buffer`, `message` or
/// `memory` alive while it is open; other bytes must outlive it. It belongs to its loop's thread,
/// and closes by itself when its connection ends.
class window {
 public:
  window() noexcept;
  window(window&& other) noexcept;
  window& operator=(window&& other) noexcept;
  /// Cuts access at once. The peer's transfers on it fail, and the connection goes on.
  ~window();

  /// What to send to the peer.
  remote_window remote() const noexcept;
  /// Those of a window from `connection::share`. They last as long as this does.
  std::span<std::byte> bytes() const noexcept;
  /// Whether the peer can still reach the bytes.
  bool is_open() const noexcept;

  /// Tells the peer, waits for its transfers, and cuts access. After `grace_period`, or if
  /// cancelled, it cuts access as the destructor does. So it always succeeds, and then no peer can
  /// read or change the bytes. Yields `result<void>`.
  detail::revoke_operation revoke() noexcept { return detail::revoke_operation(state_.get()); }

 private:
  friend detail::window_access;

  std::unique_ptr<detail::window_state> state_;
};

}  // namespace rdmio
