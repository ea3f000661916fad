#pragma once

#include <rdmio/detail/message_frame.hpp>

#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"

// The frames that every transport carries. docs/protocol.md describes them.

namespace rdmio::detail {

enum class frame_type : std::uint8_t {
  message = 0,
  begin = 1,
  fragment = 2,
  announce = 3,
  grant = 4,
  withdraw = 5,
  window = 6,
  flush = 7,
  end = 8,
  confirm = 9,
  goodbye = 10,
  fetched = 11,
  offer = 12,
  expose = 13,
  revoke = 14,
  released = 15,
  write = 16,
  read = 17,
  fetch_add = 18,
  compare_swap = 19,
  answer = 20,
  resend = 21,
  narrowed = 22,
  widen = 23,
  widened = 24,
  abort = 25,
  bulk = 26,
  pull = 27,
  push = 28,
  landed = 29,
  addresses = 30,
  receipt = 31,
  fence = 32,
  rails_wanted = 33,
  moved = 34,
  gpu_ring = 35,

  hello = 0x40,
  welcome = 0x41,
  rejection = 0x42,
  survey = 0x43,
  routes = 0x44,
  join = 0x45,
  joined = 0x46,
  /// A piece of the TLS records that carry all other frames, on a link that is no byte stream.
  tls = 0x47,

  /// This type and all above it are skipped by a receiver that does not know them.
  nothing = 0x80,
};

constexpr bool is_set_up(frame_type type) noexcept {
  return type >= frame_type::hello && type <= frame_type::joined;
}

/// The largest payload of any frame but a fragment.
inline constexpr std::size_t max_frame_payload = std::size_t{64} << 10;

// The flags of a `message` frame.
/// It need not wait for one that is still arriving.
inline constexpr std::uint8_t message_passes = 1;
/// It is dropped if the write before it has been refused.
inline constexpr std::uint8_t message_follows_write = 2;
inline constexpr std::uint8_t message_is_void = 4;
/// Where the flags lie in a header.
inline constexpr std::size_t frame_flags_offset = 5;

/// A flag of an `expose` frame: it has a new key for a window that the peer knows.
inline constexpr std::uint8_t expose_renews = 1;
// The flags of a `confirm` frame.
inline constexpr std::uint8_t confirm_saw_end = 1;
inline constexpr std::uint8_t confirm_closing_too = 2;
/// A flag of a `fence`: the last rail was stopped, and had not failed.
inline constexpr std::uint8_t fence_on_purpose = 1;
/// A flag of a `grant`: the sender must keep the message until it is confirmed, or asked for again.
inline constexpr std::uint8_t grant_is_provisional = 1;

/// The flag of a `fragment` that has the data of the last streamed `write`.
inline constexpr std::uint8_t fragment_of_write = 1;

/// The flags of a `rejection` frame, whose payload is text.
enum class rejection_kind : std::uint8_t {
  by_filter = 0,
  no_room = 1,
  transport_forbidden = 2,
  no_resources = 3,
  other_version = 4,
  needs_credentials = 5,
  has_no_credentials = 6
};

struct frame_header {
  std::uint32_t length = 0;
  frame_type type = frame_type::message;
  std::uint8_t flags = 0;

  constexpr std::uint64_t encode() const noexcept {
    return length | std::uint64_t{static_cast<std::uint8_t>(type)} << 32 |
           std::uint64_t{flags} << 40;
  }

  static constexpr frame_header decode(std::uint64_t word) noexcept {
    return {static_cast<std::uint32_t>(word), static_cast<frame_type>(word >> 32 & 0xff),
            static_cast<std::uint8_t>(word >> 40)};
  }
};

/// Writes the header and the padding, and returns where the payload goes.
inline std::byte* start_frame(std::byte* at, frame_header header) noexcept {
  return start_frame(at, header.encode(), header.length);
}

/// Reads a header exactly once, even from memory that the peer can still change.
inline std::uint64_t load_frame_header(const std::byte* at) noexcept {
  auto word = load<std::uint64_t>(at);
  asm volatile("" : "+r"(word));
  return word;
}

}  // namespace rdmio::detail
