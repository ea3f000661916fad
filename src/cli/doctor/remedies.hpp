#pragma once

#include <rdmio/connection.hpp>

#include <optional>
#include <string>

#include "base/url.hpp"
#include "cli/doctor/finding.hpp"

// What to do about a transfer that failed.

namespace rdmio::cli {

enum class trial_step { connecting, small_message, large_message };

struct trial {
  /// The last that was begun.
  trial_step step = trial_step::connecting;
  std::optional<error> failed;
  transport_info path;
  std::size_t size = 0;
};

/// Nothing unless a limit of the process is the cause.
std::optional<std::string> limit_fix(const error& cause);

/// For a trial that failed. `tried` is the transport, if it is one of those of `auto://`.
std::string remote_fix(const trial& done, const detail::url& server,
                       std::optional<transport_kind> tried = {});

/// For a transport that `auto://` passed over, with the library's `reasons` for all of them.
finding judge_passed_over(transport_kind kind, const std::string& reasons,
                          const detail::url& server, bool has_device);

}  // namespace rdmio::cli
