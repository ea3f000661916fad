#include "cli/verify/verify.hpp"

#include <fmt/format.h>

#include <array>

#include "base/failure.hpp"
#include "base/stats_fields.hpp"
#include "base/text.hpp"
#include "cli/json.hpp"
#include "cli/verify/checks.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

struct planned_check {
  std::string_view name;
  task<conclusion> (*start)(verification& run);
  bool measures = false;
};

/// Each comes after those that it builds on, so the first failure is nearest to the cause. A card
/// may fetch a buffer's message with a read.
constexpr auto all_checks = std::to_array<planned_check>({
    {"connection", check_connection},
    {"messages", check_messages},
    {"reads", check_reads},
    {"writes", check_writes},
    {"batches", check_batches},
    {"atomics", check_atomics},
    {"buffer messages", check_buffer_messages},
    {"cancellation", check_cancellation},
    {"revocation", check_revocation},
    {"reconnection", check_reconnection},
    {"failover", check_failover},
    {"message speed", [](verification& run) { return measure_speed(run, "bandwidth"); }, true},
    {"read speed", [](verification& run) { return measure_speed(run, "read"); }, true},
    {"write speed", [](verification& run) { return measure_speed(run, "write"); }, true},
});

task<result<conclusion>> catching(task<conclusion> check) {
  try {
    co_return co_await check;
  } catch (const std::bad_expected_access<error>& thrown) {
    co_return failure(thrown.error());
  } catch (const std::bad_alloc&) {
    co_return failure(out_of_memory());
  }
}

task<result<conclusion>> attempt(verification& run, const planned_check& check) {
  const verify_settings& settings = run.report.settings;
  const duration limit = settings.timeout + (check.measures ? 2 * settings.length : duration());
  const time_point start = run.owner.now();
  const auto found = co_await catching(check.start(run)).timeout(limit);
  if (found) co_return found;
  error cause = found.error();
  if (cause == errc::timed_out && run.owner.now() - start >= limit) {
    cause = {errc::timed_out, fmt::format("no answer before the check's {} were up (if the link is "
                                          "just slow, raise --timeout)",
                                          format_duration(limit))};
  }
  co_return failure(run.step.empty() ? cause : in_context(run.step, cause));
}

bool is_silence(const error& cause) {
  return cause == errc::timed_out || cause == errc::peer_lost || cause == errc::unreachable;
}

/// What a new connection adds to a check's failure. It tells a server or a link that has gone from
/// a fault in some of the traffic.
std::string diagnose(const error& cause, const result<conclusion>& again) {
  if (!again) {
    return fmt::format(
        "; a new connection fails too{}: {}",
        is_silence(again.error()) ? ", so the link is cut or the server is stopped" : "",
        again.error().message());
  }
  if (!is_silence(cause)) return {};
  return "; small messages pass on a new connection, so the link came back, is slow, or loses "
         "large packets (check each switch's MTU)";
}

void inspect_client(loop& owner, verify_report& report) {
  const std::string device = report.path ? report.path->device : "";
  report.client = read_host(as_json(inspect_host(owner, report.settings.url, device))).value();
}

void warn_of_copies(verify_report& report, std::string_view who, const host_summary& end,
                    std::uint64_t before) {
  if (end.copy_fallbacks <= before) return;
  const std::string why =
      end.locked_memory ? fmt::format("its locked-memory limit is {} (raise `ulimit -l` there)",
                                      format_size(*end.locked_memory))
                        : "its card refused to register memory";
  report.warnings.push_back(
      fmt::format("{} had to copy {} of its transfers: {}", who, end.copy_fallbacks - before, why));
}

result<void> verdict_on(const verify_report& report) {
  for (const check_report& check : report.checks) {
    if (check.found.status == check_status::failed)
      return failure(errc::io_error, fmt::format("{}: {}", check.name, check.found.text));
  }
  return {};
}

}  // namespace

verify_report plan_checks(loop& owner, const verify_settings& settings) {
  verify_report report{settings};
  for (const planned_check& check : all_checks) report.checks.push_back({check.name});
  inspect_client(owner, report);
  return report;
}

task<result<void>> run_checks(loop& owner, verify_report& report,
                              std::function<void(const check_report&)> progress) {
  verification run{owner, report};
  const planned_check& visit = all_checks.front();
  std::uint64_t earlier_copies = 0;
  bool reachable = true;
  for (std::size_t index = 0; index < all_checks.size() && reachable; ++index) {
    check_report& check = report.checks[index];
    const connection_stats before = owner.stats().traffic;
    const time_point start = owner.now();
    const auto found = co_await attempt(run, all_checks[index]);
    check.found = found ? *found : conclusion{check_status::failed, found.error().message()};
    check.seconds = std::chrono::duration<double>(owner.now() - start).count();
    check.counters = owner.stats().traffic;
    for (const auto& field : connection_fields) check.counters.*field.value -= before.*field.value;

    if (index == 0) {
      reachable = found.has_value();
      earlier_copies = report.server.copy_fallbacks;
      inspect_client(owner, report);
    } else if (!found && found.error() != errc::io_error) {
      // Wrong data, and what the server has answered, need no further explanation.
      const auto again = co_await attempt(run, visit);
      reachable = again.has_value();
      check.found.text += diagnose(found.error(), again);
    }
    progress(check);
  }

  // For the counters at the end.
  if (reachable) {
    const auto last = co_await attempt(run, visit);
    if (!last)
      report.warnings.push_back("the server's counters are old: " + last.error().message());
  }
  inspect_client(owner, report);
  warn_of_copies(report, "this end", report.client, 0);
  warn_of_copies(report, "the server", report.server, earlier_copies);
  co_return verdict_on(report);
}

}  // namespace rdmio::cli
