#pragma once

#include <rdmio/error.hpp>
#include <rdmio/options.hpp>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "wire/frame.hpp"
#include "wire/rail_codec.hpp"

// The payloads of the frames that open a connection. docs/protocol.md describes them.

namespace rdmio::detail {

/// An earlier one is refused. A later one must speak this, or refuse it.
inline constexpr std::uint16_t wire_version = 3;

inline constexpr std::size_t largest_message_limit = std::size_t{1} << 30;
inline constexpr std::size_t smallest_window = std::size_t{1} << 10;
inline constexpr std::size_t largest_window = std::size_t{1} << 30;

/// A secret that an end gives its peer, to present with a new path.
using join_token = std::array<std::uint64_t, 2>;

/// A client's `hello`, and a server's `welcome`.
struct hello {
  std::size_t max_message_size = 0;
  std::size_t window = 0;
  std::string greeting;
  /// Whether this end's card can post atomics.
  bool card_atomics = false;
  /// How far the window can be widened. Not at all if this is no more than `window`.
  std::size_t widest_window = 0;
  std::uint16_t version = wire_version;
  /// Where this end takes new paths, at the address of the first. 0 if it does not.
  std::uint16_t join_port = 0;
  join_token token{};
  /// Without entries if this end keeps to its first route.
  join_addresses addresses = {};

  bool operator==(const hello&) const = default;
};

std::vector<std::byte> encode(const hello& said);
result<hello> decode_hello(byte_view bytes);

/// The flags of a `join`: what its link is for. A `probe` only asks whether the route works, and
/// another `join` may follow it.
enum class join_kind : std::uint8_t { path = 0, probe = 1, rail = 2 };

/// A `join`, and its answer `joined`.
struct join_record {
  join_token token{};
  /// The client numbers its attempts from 1. A server names the last that it has taken. For a rail
  /// it is a `rail_id`.
  std::uint64_t attempt = 0;
  /// The bytes of frames that this end has got and written, on all paths.
  std::uint64_t received = 0;
  std::uint64_t written = 0;
  /// The `join_address` that it comes from.
  std::uint16_t port = 0;
  std::uint8_t card = 0;

  bool operator==(const join_record&) const = default;
};

/// Padded to at least `size`.
std::vector<std::byte> encode(const join_record& said, std::size_t size = 0);
result<join_record> decode_join(byte_view bytes);

error decode_rejection(std::uint8_t flags, byte_view text);

inline constexpr std::size_t least_to_tell_tls = 5;
/// Whether a peer's first bytes, at least so many, begin a TLS handshake or refuse one.
bool starts_tls(byte_view first) noexcept;

/// The version, padded to `size`.
std::vector<std::byte> encode_survey(std::size_t size);
/// Fails for an earlier version, which could not read the answer.
result<void> check_survey(byte_view bytes);

/// One way to reach a listener, or why a transport is not one.
struct route {
  transport_kind kind = transport_kind::tcp;
  bool offered = false;
  /// A URL if it is offered, else the reason. Cut to `max_route_text` on the wire.
  std::string text;
  /// On RDMA: the server's number for the port that has the address, and that port's rate.
  std::uint8_t card = 0;
  std::uint16_t gigabits = 0;
  /// Whether the survey came to this very address.
  bool dialled = false;

  bool operator==(const route&) const = default;
};

inline constexpr std::size_t max_route_text = 240;
/// In one frame. It has the flag `more_routes` if another survey would get more.
inline constexpr std::size_t max_routes = 8;
inline constexpr std::uint8_t more_routes = 1;

/// A server's answer to `survey`.
struct routes {
  /// Random, so that a client can tell that a second path has led to the same listener.
  std::array<std::uint64_t, 2> listener_id{};
  std::vector<route> entries;

  bool operator==(const routes&) const = default;
};

std::vector<std::byte> encode(const routes& known);
result<routes> decode_routes(byte_view bytes);

}  // namespace rdmio::detail
