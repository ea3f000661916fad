#pragma once

#include <array>
#include <string>
#include <vector>

namespace rdmio::cli {

enum class severity {
  ok,
  /// It works, and could be faster.
  advice,
  /// Something is unavailable or scarce, which may be intended.
  warning,
  /// Something that should work does not.
  problem,
};

inline const char* to_string(severity level) {
  return std::array{"ok", "advice", "warning", "problem"}.at(static_cast<std::size_t>(level));
}

struct finding {
  severity level = severity::ok;
  std::string text;
  /// A shell command, perhaps with a comment. Everything but `ok` has one.
  std::string fix = {};
};

using findings = std::vector<finding>;

}  // namespace rdmio::cli
