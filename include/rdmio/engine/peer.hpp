#pragma once

#include <rdmio/engine/operation.hpp>
#include <rdmio/engine/pool.hpp>
#include <rdmio/options.hpp>

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace rdmio {

namespace detail {
class engine_acceptor;
class peer_handle;
}  // namespace detail

/// A message from a peer. Its copies share the bytes, and may outlive the engine.
class engine_message {
 public:
  engine_message(std::shared_ptr<const void> owner, std::span<const std::byte> bytes) noexcept
      : owner_(std::move(owner)), bytes_(bytes) {}

  std::span<const std::byte> bytes() const noexcept { return bytes_; }
  std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(bytes_.data()), bytes_.size()};
  }

 private:
  std::shared_ptr<const void> owner_;
  std::span<const std::byte> bytes_;
};

/// A connection to another engine, over which each may use the other's leases. Any thread may use
/// it, and its copies are the same peer.
///
/// One from `connect` is closed once its last copy and its operations have gone. One from `accept`
/// is served until either end closes it.
///
/// An operation on a GPU's memory waits for the work that `after` has been given when it is called,
/// by default for all of that GPU's. The call itself does not wait, nor do other transfers.
class engine_peer {
 public:
  explicit engine_peer(std::shared_ptr<detail::peer_handle> handle) noexcept
      : handle_(std::move(handle)) {}

  /// Fills `blocks` from the lease's blocks, in its order. It succeeds only if the lease held
  /// throughout. If it is refused no byte has moved, but after any other failure the blocks may
  /// hold anything. Transfers run side by side, in no order.
  engine_operation<> read(const engine_pool& into, block_list blocks,
                          std::span<const std::byte> token, gpu_stream after = {}) const;
  /// The other way. Success means that all of it has landed. A lease takes one write at a time.
  engine_operation<> write(const engine_pool& from, block_list blocks,
                           std::span<const std::byte> token, gpu_stream after = {}) const;

  /// Sends a copy of `bytes`, behind earlier messages and once earlier writes have completed.
  /// Success means that it has left. If it is cancelled and fails, nothing is delivered.
  ///
  /// A GPU's bytes, and any that wait for a named stream, are not copied by the call, but borrowed
  /// until the operation has completed. `owner` is released, on any thread, once they are no longer
  /// needed.
  engine_operation<> send(std::span<const std::byte> bytes, gpu_stream after = {},
                          std::shared_ptr<void> owner = {}) const;
  engine_operation<> send(std::string_view text) const {
    return send(std::as_bytes(std::span(text)));
  }
  /// Messages that have arrived come first; then `errc::end_of_stream` if the peer closed in good
  /// order, and another error if not. Cancelling loses no message.
  engine_operation<engine_message> receive() const;

  /// Fails the transfers in both directions, and ends the connection. It succeeds once the peer's
  /// engine holds every message. If it is cancelled, or after 10 s, it aborts.
  engine_operation<> close() const;

  /// A URL.
  const std::string& address() const noexcept;
  /// As `connection::peer_identity`.
  const std::string& identity() const noexcept;
  /// As it was when the connection opened.
  const transport_info& transport() const noexcept;
  std::size_t max_message_size() const noexcept;

 private:
  friend detail::engine_acceptor;

  engine_operation<> start(rights what, const engine_pool& local, block_list blocks,
                           std::span<const std::byte> token, gpu_stream after) const;

  std::shared_ptr<detail::peer_handle> handle_;
};

/// Serves other engines, whether or not they are accepted. Any thread may use it, and its copies
/// are the same listener. Dropping it does not close it.
class engine_listener {
 public:
  explicit engine_listener(std::shared_ptr<detail::engine_acceptor> core) noexcept
      : core_(std::move(core)) {}

  /// The URL, with the real port.
  const std::string& address() const noexcept;
  /// The next peer that has connected. Cancelling loses none.
  engine_operation<engine_peer> accept() const;
  /// Frees the address, and fails accepts. Peers that have connected are still served.
  void close() const;

 private:
  std::shared_ptr<detail::engine_acceptor> core_;
};

}  // namespace rdmio
