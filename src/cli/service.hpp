#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// How a client asks `serve` for a service. The server's reply repeats a greeting that it knows.

namespace rdmio::cli {

enum class service_kind {
  /// Sends each message back.
  echo,
  /// Counts messages. It answers a marker with the count since the one before, as decimal text.
  sink,
  /// An RPC server with the method "echo".
  rpc,
  /// A sink into a `buffer`.
  buffer_sink,
  /// Answers each message with the name of a window of `size` bytes, and behind that any error as
  /// text.
  window,
  /// An RPC server that also has the method "large", whose reply is a message of `size` bytes.
  replies,
  /// The same, from a `buffer`.
  buffer_replies,
  /// Follows the orders of `verify`, on `size` bytes of ordinary memory.
  verify,
  /// The same on a `buffer`.
  buffer_verify,
  /// As `window`, but on shm from `connection::share`.
  shared_window,
};

/// What RPC adds to the payload of a reply.
inline constexpr std::size_t reply_header_size = 8;

struct service_request {
  service_kind kind = service_kind::echo;
  /// Of every message but markers.
  std::size_t size = 0;
  /// On a wire without empty messages.
  bool markers_have_bytes = false;
  /// In the memory of the server's GPU.
  bool on_gpu = false;

  /// A marker ends a run of messages, and is known by having another size.
  std::size_t marker_size() const noexcept {
    if (markers_have_bytes) return size == 1 ? 2 : 1;
    return size == 0 ? 1 : 0;
  }
  bool is_window() const noexcept {
    return kind == service_kind::window || kind == service_kind::shared_window;
  }
  bool suits_gpu() const noexcept {
    return is_window() || kind == service_kind::echo || kind == service_kind::sink ||
           kind == service_kind::buffer_sink;
  }
  /// Enough for a message or a marker.
  std::size_t room() const noexcept { return size + marker_size(); }
  /// How many transfers to keep going at once. Small messages are copied, so one task keeps up with
  /// them, unless it has to wait for a GPU each time.
  std::size_t lanes(bool with_gpu = false) const noexcept {
    if (!is_window() && !with_gpu && size < least_in_lanes) return 1;
    return std::clamp<std::size_t>(bytes_in_lanes / room(), 2, 32);
  }

  static constexpr std::size_t least_in_lanes = std::size_t{64} << 10;
  static constexpr std::size_t bytes_in_lanes = std::size_t{4} << 20;
};

/// It ends a greeting that asks for GPU memory, and the reply of a server that has it to offer.
inline constexpr std::string_view gpu_suffix = " gpu";

/// Such as "rdmio-bench/1 sink 64".
std::string greeting_for(const service_request& request);
/// Nothing for any other text.
std::optional<service_request> parse_greeting(std::string_view greeting);

}  // namespace rdmio::cli
