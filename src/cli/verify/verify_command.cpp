#include <array>
#include <cstdio>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/client.hpp"
#include "cli/console.hpp"
#include "cli/json.hpp"
#include "cli/placement.hpp"
#include "cli/verify/verify.hpp"
#include "connection/opening/settings.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

constexpr std::size_t most_log_lines = 1000;

result<void> save(const verify_report& report) {
  const std::string& path = report.settings.report_file;
  const std::string doing = "cannot write the report to " + quote(path);
  const std::string text = as_json(report) + '\n';
  std::FILE* const file = std::fopen(path.c_str(), "we");
  if (file == nullptr) return system_failure(doing);
  const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (std::fclose(file) != 0 || !written) return system_failure(doing);
  return {};
}

void print_for_people(const check_report& check) {
  constexpr std::array labels{"not run", "ok", "skipped", "FAILED"};
  say("{:<9}{:<17}{}", labels.at(std::to_underlying(check.found.status)), check.name,
      check.found.text);
}

void print_summary(const verify_report& report) {
  for (const std::string& warning : report.warnings) say("warning  {}", warning);
  std::string counts = fmt::format("{} passed", report.count(check_status::passed));
  for (const auto& [status, label] :
       {std::pair(check_status::failed, "failed"), std::pair(check_status::skipped, "skipped"),
        std::pair(check_status::not_run, "not run")}) {
    if (report.count(status) > 0) counts += fmt::format(", {} {}", report.count(status), label);
  }
  if (report.path) {
    counts += " over " + describe(*report.path);
    if (report.path->kind != transport_kind::rdma) counts += ": no RDMA card was tested";
  }
  say("\n{}", counts);
}

}  // namespace

result<void> run(const verify_settings& settings) {
  if (const auto valid = detail::settle(settings.url, connect_options()); !valid)
    return failure(valid.error());
  if (is_qpid(settings.url))
    return failure(errc::invalid_argument, "qpid:// reaches only an echo (use rdma://, or ping)");
  auto options = settle(settings.place);
  if (!options) return failure(options.error());

  verify_report report;
  options->buffer_limit = 2 * largest_message;
  options->log = [&report](const log_record& record) {
    if (report.log.size() < most_log_lines) report.log.emplace_back(record.text);
  };
  loop owner(*options);
  report = plan_checks(owner, settings);
  if (auto saved = save(report); !saved) return saved;
  const auto verified = owner.run(run_checks(owner, report, [&](const check_report& check) {
    // So that a run that is killed, or takes its host down, still leaves a report.
    (void)save(report);
    if (!settings.json) print_for_people(check);
  }));

  const auto saved = save(report);
  if (settings.json) {
    say("{}", as_json(report));
  } else {
    print_summary(report);
    if (saved) say("the report is in {}", printable(settings.report_file));
  }
  return saved ? verified : saved;
}

}  // namespace rdmio::cli
