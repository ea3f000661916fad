#pragma once

#include <rdmio/detail/connection_operations.hpp>
#include <rdmio/detail/scatter_operation.hpp>
#include <rdmio/detail/transfer_operations.hpp>
#include <rdmio/memory.hpp>
#include <rdmio/message.hpp>
#include <rdmio/options.hpp>
#include <rdmio/stats.hpp>
#include <rdmio/task.hpp>
#include <rdmio/window.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace rdmio {

class loop;

namespace detail {
struct connection_access;
}  // namespace detail

/// One end of a reliable, ordered exchange of messages. It belongs to its loop's thread.
///
/// Any number of operations may be pending; messages arrive in the order in which they started,
/// and receives are served first come, first served. The connection must exist when an operation
/// starts, and may be moved or destroyed after that. An operation keeps alive any `buffer`,
/// `message` or `memory` that it is handed, or handed a view of. Other borrowed bytes must last
/// until it completes.
///
/// An operation on a `memory` of a GPU first waits for all that the GPU has been given, or with
/// `.after(stream)` for that stream. It completes only once none of its copies is running.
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
  /// A part is text, a contiguous range of bytes, a `message`, or one of the types of
  /// <rdmio/memory.hpp>. One that owns its bytes and is moved in is kept by the operation; any
  /// other is borrowed. A send that is cancelled delivers nothing, and the connection stays usable.
  ///
  /// The peer fetches a part of `zero_copy_threshold` or more for itself, if it lies in a `buffer`
  /// or `memory` (on shm: a buffer from `allocate`). A message may have 8 such parts and 1,536
  /// other bytes; more are all copied. Such a send completes once the peer's loop has done so. From
  /// the moment that it may, cancelling makes it succeed: on shm at once, and on a card in 20 ms.
  ///
  /// `.independent()` lets it pass writes, and if it is small also larger messages.
  template <detail::payload... Parts>
    requires(sizeof...(Parts) > 0)
  auto send(Parts&&... parts) {
    return detail::send_operation<detail::kept<Parts>...>(
        *sending_, request_kind::message, detail::keep(std::forward<Parts>(parts))...);
  }

  /// The same for a list of parts. The list is borrowed too, unless it is moved in.
  detail::gather_operation<detail::part_list> send(
      std::span<const std::span<const std::byte>> parts) noexcept {
    return {*sending_, request_kind::message, parts};
  }
  template <detail::temporary_list List>
  detail::gather_operation<List> send(List&& parts) noexcept {
    return {*sending_, request_kind::message, std::forward<List>(parts)};
  }

  /// The same for a list of views, whose large parts the peer can fetch. It allocates.
  detail::view_list_operation send(std::span<const memory_view> parts) noexcept {
    return {*sending_, parts};
  }

  /// Takes a copy of the message now, or fails with `errc::would_block` while earlier sends wait,
  /// the peer's window is full, or a write of the caller's own request is unfinished.
  template <detail::payload Part>
  [[nodiscard]] result<void> try_send(Part&& part) {
    if constexpr (detail::registered<Part>) {
      if (detail::part_of(part).on_device)
        return std::unexpected(error(errc::unsupported, "try_send takes no device's memory"));
    }
    const auto bytes = detail::view_of(part);
    if (sending_->send_at_once(bytes)) [[likely]]
      return {};
    return send_copy(bytes);
  }

  /// Waits until `try_send` has room. Yields `result<void>`.
  detail::control_operation writable() noexcept { return {core_.get(), request_kind::writable}; }

  /// The bytes of started sends that the transport has not taken yet.
  std::size_t queued_bytes() const noexcept;

  /// Yields `result<message>`. Messages that arrived before the connection ended come first; then
  /// `errc::end_of_stream` if the peer finished in good order, and another error if not.
  /// A receive that is cancelled or destroyed loses no message.
  detail::receive_operation receive() noexcept { return detail::receive_operation(*receiving_); }

  /// Copies the next message into `into`, and yields its size as `result<std::size_t>`. If it does
  /// not fit, this fails with `errc::too_large` and the message stays next in line.
  /// After a failure, `into` may hold anything.
  detail::read_operation receive_into(std::span<std::byte> into) noexcept {
    return {*receiving_, receive_kind::message_into, into};
  }

  /// The same for a string, an array or a vector of `char` or `unsigned char`. It is not resized.
  template <detail::fillable Bytes>
  detail::read_operation receive_into(Bytes&& into) noexcept {
    return {*receiving_, receive_kind::message_into, detail::room_of(into)};
  }

  /// The same for a `buffer`, a `memory` or a view, into which a card can fetch the message. Once
  /// that has begun, cancelling gives it `grace_period` to succeed before it takes effect.
  template <detail::registered Memory>
  detail::held_read_operation receive_into(Memory&& into) noexcept {
    static_assert(std::is_lvalue_reference_v<Memory> || std::same_as<Memory, memory_view>,
                  "nobody could read what it receives");
    return {*receiving_, detail::part_of(into)};
  }

  /// The same for a list of places on one GPU, which it fills one after another. It allocates.
  detail::scatter_operation receive_into(std::span<const memory_view> places) noexcept {
    return {*receiving_, places};
  }

  /// As `loop::allocate`. On shm the buffer lies in memory that this connection's peer has mapped,
  /// so that it can fetch a large message with one copy. That peer can read all such buffers at any
  /// time.
  [[nodiscard]] result<buffer> allocate(std::size_t size) noexcept;
  [[nodiscard]] result<buffer> allocate_for_overwrite(std::size_t size) noexcept;

  // One-sided operations. A card that can confine its keys serves them even while the owner's
  // process is stopped; otherwise the owner's loop does. They pass messages that wait. Every
  // message, write, read and atomic takes effect after the writes before it, but anything may pass
  // a read or an atomic that has not completed. One that is marked `.independent()` keeps its order
  // only with others that are.
  //
  // One that is outside the window or its rights is refused whole. One that is cancelled stops
  // where it is, and completes once its buffer is safe: at once, or when a card has done what it
  // was given or been stopped. A write that fails also fails what its request has started behind
  // it. The connection stays usable.

  /// Lets this connection's peer reach `bytes`, until the window is revoked or destroyed. Yields
  /// `result<window>`.
  detail::expose_operation expose(memory_view bytes, rights allowed) noexcept {
    return {core_.get(), detail::part_of(bytes), allowed};
  }
  /// The same for `size` new zeros, which the window owns, with all rights. A peer on shm reaches
  /// up to 16 MiB of those, in all, with its own loads and stores, without this end's loop.
  detail::expose_operation share(std::size_t size) noexcept { return {core_.get(), size}; }

  /// Fills `into` from the peer's window, starting at `offset` there. Yields `result<void>`, as do
  /// the other reads and writes.
  detail::transfer_operation read(const memory_view& into, const remote_window& from,
                                  std::uint64_t offset = 0) noexcept {
    return one_range(transfer_kind::read, into, from, offset);
  }
  /// Reads any number of ranges. The list is copied.
  detail::transfer_operation read(memory_view into, const remote_window& from,
                                  std::span<const transfer> ranges) noexcept {
    return batch(transfer_kind::read, into, from, ranges);
  }

  /// Succeeds once the bytes have reached the peer.
  detail::transfer_operation write(const memory_view& from, const remote_window& to,
                                   std::uint64_t offset = 0) noexcept {
    return one_range(transfer_kind::write, from, to, offset);
  }
  detail::transfer_operation write(memory_view from, const remote_window& to,
                                   std::span<const transfer> ranges) noexcept {
    return batch(transfer_kind::write, from, to, ranges);
  }

  /// A `write`, and without waiting for it a `send` of `parts`, which the peer sees only after all
  /// of the data. If either is refused, neither starts.
  template <detail::payload... Parts>
    requires(sizeof...(Parts) > 0)
  auto write_then_send(memory_view from, const remote_window& to, std::uint64_t offset,
                       Parts&&... parts) {
    return detail::write_then_send_operation(write(from, to, offset),
                                             send(std::forward<Parts>(parts)...));
  }
  template <detail::payload... Parts>
    requires(sizeof...(Parts) > 0)
  auto write_then_send(memory_view from, const remote_window& to, std::span<const transfer> ranges,
                       Parts&&... parts) {
    return detail::write_then_send_operation(write(from, to, ranges),
                                             send(std::forward<Parts>(parts)...));
  }

  /// Adds to the 8-aligned 64-bit word at `offset`, and yields its old value as
  /// `result<std::uint64_t>`.
  detail::atomic_operation fetch_add(const remote_window& in, std::uint64_t offset,
                                     std::uint64_t addend) noexcept {
    return atomic(transfer_kind::fetch_add, in, offset, addend, 0);
  }
  /// Stores `desired` if the word holds `expected`, and yields its old value either way.
  detail::atomic_operation compare_swap(const remote_window& in, std::uint64_t offset,
                                        std::uint64_t expected, std::uint64_t desired) noexcept {
    return atomic(transfer_kind::compare_swap, in, offset, expected, desired);
  }

  /// Succeeds once the peer's library holds everything sent before it, and fails if any of that was
  /// lost. Yields `result<void>`, as do the next three.
  detail::control_operation flush() noexcept { return {core_.get(), request_kind::flush}; }

  /// Ends sending, then flushes. The peer gets `errc::end_of_stream` after the last message, and
  /// may go on sending. Cancelling it only stops the wait.
  detail::control_operation shutdown() noexcept { return {core_.get(), request_kind::shutdown}; }

  /// Discards unread and future input, shuts down, waits for this end's one-sided operations,
  /// revokes its windows and ends the connection. It succeeds only if the peer's library holds
  /// everything sent. After `close_timeout`, or if cancelled, it aborts.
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
  /// The name in the certificate that the peer has proved: its first URI, else its first DNS name,
  /// else its common name. Empty if it has proved none, as with a pre-shared key.
  std::string_view peer_identity() const noexcept;
  /// URLs, such as "rdma://192.0.2.7:7471".
  std::string local_address() const;
  std::string peer_address() const;
  transport_info transport() const;
  /// The limit that both ends agreed on.
  std::size_t max_message_size() const noexcept;
  connection_stats stats() const noexcept;
  /// Each rail that it has used, in the order of their coming.
  std::vector<rail_stats> rails() const;

 private:
  friend detail::connection_access;
  friend class stream;
  using request_kind = detail::request::kind;
  using receive_kind = detail::receive_request::kind;
  using transfer_kind = detail::transfer_kind;
  using transfer_order = detail::transfer_order;

  explicit connection(std::unique_ptr<detail::connection_core> core) noexcept;
  result<void> send_copy(std::span<const std::byte> bytes) noexcept;
  void drop_core() noexcept;

  RDMIO_INLINE detail::transfer_operation one_range(transfer_kind what, const memory_view& local,
                                                    const remote_window& remote,
                                                    std::uint64_t offset) noexcept {
    return {core_.get(), [&] {
              return transfer_order{
                  what, remote, detail::memory_access::part(local), {0, offset, local.size()}};
            }};
  }
  detail::transfer_operation batch(transfer_kind what, const memory_view& local,
                                   const remote_window& remote,
                                   std::span<const transfer> ranges) noexcept {
    return {core_.get(), [&] {
              return transfer_order{.what = what,
                                    .remote = remote,
                                    .local = detail::part_of(local),
                                    .batched = true,
                                    .batch = ranges};
            }};
  }
  RDMIO_INLINE detail::atomic_operation atomic(transfer_kind what, const remote_window& remote,
                                               std::uint64_t offset, std::uint64_t operand,
                                               std::uint64_t desired) noexcept {
    return {core_.get(), [&] {
              return transfer_order{.what = what,
                                    .remote = remote,
                                    .single = {0, offset, sizeof operand},
                                    .operand = operand,
                                    .desired = desired};
            }};
  }

  std::unique_ptr<detail::connection_core> core_;
  /// Parts of the core, and never null.
  detail::send_lane* sending_ = &detail::send_lane::none;
  detail::receive_lane* receiving_ = &detail::receive_lane::none;
};

/// Connects to `url`: `shm://name`, or `host:port` behind `rdma://`, `verbs://`, `qpid://`,
/// `tcp://`, `auto://` or nothing, which means auto. It succeeds once the server's library has
/// accepted.
task<result<connection>> connect(loop& owner, std::string_view url,
                                 const connect_options& options = {});

}  // namespace rdmio
