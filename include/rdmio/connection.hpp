#pragma once

#include <rdmio/detail/connection_operations.hpp>
#include <rdmio/message.hpp>
#include <rdmio/options.hpp>
#include <rdmio/task.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace rdmio {

class loop;

/// The path that a connection took.
struct transport_info {
  transport_kind kind = transport_kind::tcp;
  /// The RDMA device, or empty.
  std::string device;
  /// For `auto://`, at the connecting end: why each better transport was not used. Else empty.
  std::string reason;

  std::string_view name() const noexcept { return to_string(kind); }
};

/// Counters of one connection since it opened.
struct connection_stats {
  std::uint64_t messages_sent = 0;
  std::uint64_t bytes_sent = 0;
  /// What has arrived whole, whether or not it has been received yet.
  std::uint64_t messages_received = 0;
  std::uint64_t bytes_received = 0;
  /// Times that sending waited for the peer's application to receive.
  std::uint64_t window_stalls = 0;
  /// Times that sending waited for the transport: credits, queue slots, ring or socket space.
  std::uint64_t credit_stalls = 0;
  /// What was handed to the transport: SEND work requests, ring records or socket writes.
  std::uint64_t packets_sent = 0;
  /// RDMA: the packets that were posted inline, and those that asked for a completion.
  std::uint64_t inline_packets = 0;
  std::uint64_t signalled_packets = 0;
  /// Calls that started the card, woke an shm peer or wrote to the socket.
  std::uint64_t doorbells = 0;
  /// RDMA: completions of all kinds.
  std::uint64_t completions = 0;
};

/// One end of a reliable, ordered exchange of messages. It belongs to its loop's thread.
///
/// Any number of operations may be pending; start order is wire order, and receives are served
/// first come, first served. The connection must exist when an operation starts, and may be moved
/// or destroyed after that. Borrowed bytes must last until the operation completes.
class connection {
 public:
  /// Not connected: every operation fails with `errc::closed`.
  connection() noexcept;
  connection(connection&& other) noexcept;
  connection& operator=(connection&& other) noexcept;
  /// Aborts, unless the connection has ended. Call `close()` first to be sure of delivery.
  ~connection();

  /// Sends the parts as one message. Yields `result<void>`; success means that the bytes are yours
  /// again, not that they have arrived.
  ///
  /// A part is text, a contiguous range of bytes or a `message`. One that owns its bytes and is
  /// moved in is kept by the operation; any other is borrowed.
  /// A send that is cancelled delivers nothing, and the connection stays usable.
  template <detail::payload... Parts>
    requires(sizeof...(Parts) > 0)
  auto send(Parts&&... parts) {
    return detail::send_operation<detail::kept<Parts>...>(
        core_.get(), request_kind::message, detail::keep(std::forward<Parts>(parts))...);
  }

  /// The same for a list of parts, which is borrowed too.
  detail::gather_operation send(std::span<const std::span<const std::byte>> parts) noexcept {
    return {core_.get(), request_kind::message, parts};
  }

  /// Takes a copy of the message now, or fails with `errc::would_block` while earlier sends wait or
  /// the peer's window is full.
  template <detail::payload Part>
  result<void> try_send(Part&& part) {
    const auto bytes = detail::view_of(part);
    if (detail::send_at_once(core_.get(), bytes)) [[likely]]
      return {};
    return send_copy(bytes);
  }

  /// Waits until `try_send` has room. Yields `result<void>`.
  detail::control_operation writable() noexcept { return {core_.get(), request_kind::writable}; }

  /// The bytes of started sends that the transport has not taken yet.
  std::size_t queued_bytes() const noexcept;

  /// Yields `result<message>`. Messages that arrived before the connection ended come first; then
  /// `errc::end_of_stream` if the peer finished in good order, and another error if not.
  /// A receive that is cancelled loses no message.
  detail::receive_operation receive() noexcept { return {core_.get(), receive_kind::message}; }

  /// Copies the next message into `into`, and yields its size as `result<std::size_t>`. If it does
  /// not fit, this fails with `errc::too_large` and the message stays next in line.
  /// After a failure, `into` may hold anything.
  detail::read_operation receive_into(std::span<std::byte> into) noexcept {
    return {core_.get(), receive_kind::message_into, into};
  }

  /// Succeeds once the peer's library holds everything sent before it, and fails if any of that was
  /// lost. Yields `result<void>`, as do the next three.
  detail::control_operation flush() noexcept { return {core_.get(), request_kind::flush}; }

  /// Ends sending, then flushes. The peer gets `errc::end_of_stream` after the last message, and
  /// may go on sending. Cancelling it only stops the wait.
  detail::control_operation shutdown() noexcept { return {core_.get(), request_kind::shutdown}; }

  /// Discards unread and future input, shuts down and ends the connection. It succeeds only if the
  /// peer's library holds everything sent. After `close_timeout`, or if cancelled, it aborts.
  detail::control_operation close() noexcept { return {core_.get(), request_kind::close}; }

  /// Waits for the connection to end. Succeeds if either end closed it in good order.
  detail::control_operation closed() noexcept { return {core_.get(), request_kind::closed}; }

  /// Ends the connection now. Pending operations fail with `errc::closed`, and the peer's with
  /// `errc::peer_lost`. Messages in either direction may be lost.
  void abort() noexcept;

  /// False once the connection has ended, for whatever reason.
  bool is_open() const noexcept;

  /// What the peer said in the handshake: the client's greeting, or the server's reply.
  std::string_view greeting() const noexcept;
  /// URLs, such as "rdma://192.0.2.7:7471".
  std::string local_address() const;
  std::string peer_address() const;
  transport_info transport() const;
  /// The limit that both ends agreed on.
  std::size_t max_message_size() const noexcept;
  connection_stats stats() const noexcept;

 private:
  friend detail::connection_core;
  friend class stream;
  using request_kind = detail::request::kind;
  using receive_kind = detail::receive_request::kind;

  explicit connection(std::unique_ptr<detail::connection_core> core) noexcept;
  result<void> send_copy(std::span<const std::byte> bytes);

  std::unique_ptr<detail::connection_core> core_;
};

/// Connects to `url`: `shm://name`, or `host:port` behind `rdma://`, `verbs://`, `tcp://`,
/// `auto://` or nothing, which means auto. It succeeds once the server's library has accepted.
task<result<connection>> connect(loop& owner, std::string_view url,
                                 const connect_options& options = {});

}  // namespace rdmio
