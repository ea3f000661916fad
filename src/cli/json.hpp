#pragma once

#include <span>
#include <string>

#include "cli/bench/report.hpp"
#include "cli/device_report.hpp"
#include "cli/doctor/report.hpp"
#include "cli/verify/report.hpp"

// Everything that `--json` prints. Scripts depend on these keys: add to them, but change none.

namespace rdmio::cli {

std::string as_json(const bench_report& report);
std::string as_json(std::span<const device_report> devices);
std::string as_json(const doctor_report& report);
std::string as_json(const host_report& host);
std::string as_json(const verify_report& report);

/// Reads what `as_json` has made of a host, which may be a peer's text.
result<host_summary> read_host(const std::string& text);

/// For a child of the doctor's, to tell its parent.
std::string encode(const gpu_report& report);
gpu_report decode_gpu_report(const std::string& text);

}  // namespace rdmio::cli
