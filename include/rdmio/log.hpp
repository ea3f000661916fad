#pragma once

#include <rdmio/detail/language.hpp>

#include <string>
#include <string_view>

namespace rdmio {

enum class log_level {
  info,     ///< A connection has opened, or ended as it should.
  warning,  ///< A connection or an attempt at one has failed, or is slower than it should be.
};

/// What `loop_options::log` is given. Nothing is logged for each message.
struct log_record {
  log_level level;
  /// One line of printable ASCII, whatever a peer has sent. It lasts for the call.
  std::string_view text;
};

/// Makes text from a peer safe to print or log. A backslash, and each byte that is not printable
/// ASCII, becomes `\xNN`.
std::string printable(std::string_view text);

}  // namespace rdmio
