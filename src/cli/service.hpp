#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

// How `bench` asks `serve` for a service. The server's reply repeats a greeting that it knows.

namespace rdmio::cli {

enum class service_kind {
  /// Sends each message back.
  echo,
  /// Counts messages. It answers a marker with the count since the one before, as decimal text.
  sink,
  /// An RPC server with the method "echo".
  rpc,
};

struct service_request {
  service_kind kind = service_kind::echo;
  /// Of every message but markers.
  std::size_t size = 0;

  /// A marker ends a run of messages, and is known by having another size.
  std::size_t marker_size() const noexcept { return size == 0 ? 1 : 0; }
  /// Enough for a message or a marker.
  std::size_t room() const noexcept { return size + marker_size(); }
};

/// Such as "rdmio-bench/1 sink 64".
std::string greeting_for(const service_request& request);
/// Nothing for any other text.
std::optional<service_request> parse_greeting(std::string_view greeting);

}  // namespace rdmio::cli
