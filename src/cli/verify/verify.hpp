#pragma once

#include <rdmio/loop.hpp>

#include <functional>

#include "cli/verify/report.hpp"

namespace rdmio::cli {

/// A report in which no check has run yet.
verify_report plan_checks(loop& owner, const verify_settings& settings);

/// Runs them, and calls `progress` after each. Fails with the cause of the first that has failed.
task<result<void>> run_checks(loop& owner, verify_report& report,
                              std::function<void(const check_report&)> progress);

}  // namespace rdmio::cli
