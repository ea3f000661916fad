#pragma once

#include <rdmio/connection.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/commands.hpp"
#include "cli/verify/host_report.hpp"

namespace rdmio::cli {

enum class check_status {
  not_run,
  passed,
  /// It cannot be done on this transport or card.
  skipped,
  failed,
};

struct conclusion {
  check_status status = check_status::not_run;
  std::string text = {};
  std::optional<double> bytes_per_s = {};
};

struct check_report {
  std::string_view name;
  conclusion found = {};
  double seconds = 0;
  /// What the client counted meanwhile.
  connection_stats counters = {};
};

struct verify_report {
  verify_settings settings;
  /// What the first connection took.
  std::optional<transport_info> path = {};
  host_summary client = {};
  host_summary server = {};
  std::vector<check_report> checks = {};
  /// What did not fail, and should be known.
  std::vector<std::string> warnings = {};
  std::vector<std::string> log = {};

  std::size_t count(check_status wanted) const {
    return std::ranges::count_if(checks, [&](auto& each) { return each.found.status == wanted; });
  }
  bool passed() const { return count(check_status::failed) + count(check_status::not_run) == 0; }

  /// That of the slower end.
  std::optional<double> port_bits_per_s() const {
    return std::min(client.port_bits_per_s, server.port_bits_per_s);
  }
};

}  // namespace rdmio::cli
