#pragma once

#include <rdmio/clock.hpp>
#include <rdmio/error.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/bytes.hpp"

// The messages of docs/rpc.md, as pure functions.

namespace rdmio::detail {

inline constexpr std::uint32_t rpc_version = 2;
inline constexpr std::size_t most_rpc_calls = 65536;
inline constexpr std::size_t longest_rpc_error = 4096;

/// What a server lets each client have in flight.
struct rpc_limits {
  std::uint32_t calls = 0;
  std::uint64_t bytes = 0;

  /// Both ends go by this. One call alone may have any size.
  bool admit(std::uint64_t in_flight, std::uint64_t added) const noexcept {
    return in_flight == 0 || in_flight + added <= bytes;
  }
};

std::vector<std::byte> encode_rpc_hello();
result<> decode_rpc_hello(byte_view bytes);
std::vector<std::byte> encode_rpc_welcome(const rpc_limits& limits);
result<rpc_limits> decode_rpc_welcome(byte_view bytes);

enum class rpc_type : std::uint8_t {
  call = 1,
  timed_call,
  cancel,
  reply,
  failure,
  released,
  /// A failure of a call whose handler never started.
  not_run,
  // The four steps of a drain.
  going_away,
  last_call,
  all_refused,
  drained
};

inline constexpr std::size_t rpc_header_size = 8;
using rpc_header_bytes = std::array<std::byte, rpc_header_size>;

struct rpc_header {
  std::uint32_t id = 0;
  rpc_type type{};
  /// The size of a call's method name, or the `errc` of a cancel or a failure.
  std::uint8_t code = 0;

  rpc_header_bytes encode() const noexcept {
    rpc_header_bytes bytes;
    store(bytes.data(),
          id | std::uint64_t{std::to_underlying(type)} << 32 | std::uint64_t{code} << 40);
    return bytes;
  }

  /// The type is none of the known ones if the header is short or malformed.
  static rpc_header decode(byte_view frame) noexcept {
    if (frame.size() < rpc_header_size) return {};
    const auto word = load<std::uint64_t>(frame.data());
    if (word >> 48 != 0) return {};
    return {static_cast<std::uint32_t>(word), static_cast<rpc_type>(word >> 32 & 0xff),
            static_cast<std::uint8_t>(word >> 40)};
  }
};

/// All that comes before a call's payload.
struct rpc_call_head {
  static constexpr std::size_t largest = rpc_header_size + 8 + 256;

  std::string_view method;
  std::optional<duration> time_left;

  std::size_t size() const noexcept {
    return rpc_header_size + (time_left ? 8 : 0) + round_up(method.size(), 8);
  }

  /// Writes `size()` bytes. The method's name is 1 to 255 bytes.
  void encode(std::uint32_t id, std::byte* to) const noexcept {
    const rpc_header header{id, time_left ? rpc_type::timed_call : rpc_type::call,
                            static_cast<std::uint8_t>(method.size())};
    store(to + size() - 8, std::uint64_t{0});
    std::memcpy(to, header.encode().data(), rpc_header_size);
    to += rpc_header_size;
    if (time_left) {
      store(to, static_cast<std::uint64_t>(std::max(*time_left, duration::zero()).count()));
      to += 8;
    }
    std::memcpy(to, method.data(), method.size());
  }

  /// False if the frame is too short for what its header says, or names no method.
  bool decode(const rpc_header& header, byte_view frame) noexcept {
    const bool timed = header.type == rpc_type::timed_call;
    const std::size_t name_at = rpc_header_size + (timed ? 8 : 0);
    if (header.code == 0 || frame.size() < name_at + round_up(header.code, 8)) return false;
    method = as_text(frame.subspan(name_at, header.code));
    if (timed) {
      constexpr std::uint64_t longest = duration::max().count();
      time_left = duration(std::min(load<std::uint64_t>(&frame[rpc_header_size]), longest));
    }
    return true;
  }
};

/// What follows the header of a `failure` or a `not_run`, cut to `room` bytes.
std::string encode_rpc_failure(const error& cause, std::size_t room);
/// The error that such a frame stands for. It is the handshake's if `method` is empty.
error decode_rpc_failure(const rpc_header& header, byte_view frame,
                         std::string_view method) noexcept;
/// What a call that a draining server has not started fails with.
error server_is_draining() noexcept;

/// `what` is "call" or "reply".
error too_large_for(const char* what, std::size_t size, std::size_t limit) noexcept;

/// "the peer broke the RPC protocol: it `what`".
error rpc_violation(const char* what) noexcept;

}  // namespace rdmio::detail
