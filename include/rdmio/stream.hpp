#pragma once

#include <rdmio/connection.hpp>

#include <cstddef>
#include <span>
#include <utility>

namespace rdmio {

/// A connection seen as a stream of bytes, like a TCP socket. The rules of `connection` apply.
/// Write boundaries are not kept, so `max_message_size` does not limit a write.
class stream {
 public:
  stream() noexcept = default;
  explicit stream(connection carrier) noexcept : connection_(std::move(carrier)) {}

  /// Reads what is there, at least one byte unless `into` is empty. Yields `result<std::size_t>`.
  /// It fails with `errc::end_of_stream` only if the peer finished in good order.
  detail::read_operation read_some(std::span<std::byte> into) noexcept {
    return {*connection_.receiving_, connection::receive_kind::some_bytes, into};
  }
  template <detail::fillable Bytes>
  detail::read_operation read_some(Bytes&& into) noexcept {
    return {*connection_.receiving_, connection::receive_kind::some_bytes, detail::room_of(into)};
  }

  /// Fills `into`. If it fails or is cancelled, the bytes that it had gathered can be read again.
  detail::read_operation read_exactly(std::span<std::byte> into) noexcept {
    return {*connection_.receiving_, connection::receive_kind::all_bytes, into};
  }
  template <detail::fillable Bytes>
  detail::read_operation read_exactly(Bytes&& into) noexcept {
    return {*connection_.receiving_, connection::receive_kind::all_bytes, detail::room_of(into)};
  }

  /// Writes all the parts, which are as for `connection::send`. Yields `result<void>`.
  /// Cancelling a write of which some bytes have left aborts the connection.
  template <detail::payload... Parts>
    requires(sizeof...(Parts) > 0)
  auto write(Parts&&... parts) {
    return detail::send_operation<detail::kept<Parts>...>(
        *connection_.sending_, connection::request_kind::stream_bytes,
        detail::keep(std::forward<Parts>(parts))...);
  }

  detail::gather_operation<detail::part_list> write(
      std::span<const std::span<const std::byte>> parts) noexcept {
    return {*connection_.sending_, connection::request_kind::stream_bytes, parts};
  }
  template <detail::temporary_list List>
  detail::gather_operation<List> write(List&& parts) noexcept {
    return {*connection_.sending_, connection::request_kind::stream_bytes,
            std::forward<List>(parts)};
  }

  detail::control_operation flush() noexcept { return connection_.flush(); }
  /// Half-close: the peer reads the end of the stream, and may go on writing.
  detail::control_operation shutdown() noexcept { return connection_.shutdown(); }
  detail::control_operation close() noexcept { return connection_.close(); }
  void abort() noexcept { connection_.abort(); }

  /// For addresses, counters and `closed()`.
  connection& underlying() noexcept { return connection_; }
  const connection& underlying() const noexcept { return connection_; }

 private:
  connection connection_;
};

}  // namespace rdmio
