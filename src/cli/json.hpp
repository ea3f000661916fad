#pragma once

#include <span>
#include <string>

#include "cli/bench/report.hpp"
#include "cli/device_report.hpp"

// Everything that `--json` prints. Scripts depend on these keys: add to them, but change none.

namespace rdmio::cli {

std::string as_json(const bench_report& report);
std::string as_json(std::span<const device_report> devices);

}  // namespace rdmio::cli
