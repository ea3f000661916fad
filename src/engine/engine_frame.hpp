#pragma once

#include <rdmio/engine/pool.hpp>

#include <bit>
#include <cstring>

#include "engine/block_cursor.hpp"

// What engines say to each other. Each frame is one message; docs/engine.md has the format.

namespace rdmio::detail {

static_assert(std::endian::native == std::endian::little, "the frames are written as they lie");

inline constexpr std::uint64_t engine_protocol_version = 1;

/// The client of a transfer is the end that starts it, and its server is the lease's owner.
enum class engine_frame_kind : std::uint32_t {
  client_hello = 0x4e45'4452,  // "RDEN"
  server_hello = 0x4e65'4452,
  message = 1,
  credit,
  request,
  client_ready,
  client_slice,
  client_done,
  client_cancel,
  server_ready,
  server_slice,
  verdict,
};

/// The code of a `client_ready` or `server_ready`, where it is not 0.
inline constexpr std::uint32_t receives_on_gpu = 1;

struct engine_frame_header {
  engine_frame_kind kind{};
  /// A request's `rights`; `receives_on_gpu`; a verdict's `errc`, or 0.
  std::uint32_t code = 0;
  /// A version, a credit or a transfer's number.
  std::uint64_t number = 0;
};

struct engine_frame {
  engine_frame_header header;
  std::span<const std::byte> body;
  /// Set if the frame was too large for the reader's buffer. Otherwise `body` lasts until the next
  /// frame is read.
  std::shared_ptr<const message> owner;
};

struct request_body {
  lease_token token{};
  transfer_shape shape;
};

template <class T>
std::span<const std::byte> wire_bytes(const T& plain) noexcept {
  static_assert(std::has_unique_object_representations_v<T>);
  return std::as_bytes(std::span(&plain, 1));
}

/// Reads the start of `bytes`, which must be long enough.
template <class T>
T from_wire(std::span<const std::byte> bytes) noexcept {
  T plain;
  std::memcpy(&plain, bytes.first(sizeof plain).data(), sizeof plain);
  return plain;
}

/// The text is the peer's, and so is escaped.
result<void> verdict_of(const engine_frame& said);

}  // namespace rdmio::detail
