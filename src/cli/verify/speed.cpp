#include <fmt/format.h>

#include "cli/bench/bench.hpp"
#include "cli/bench/workloads.hpp"
#include "cli/console.hpp"
#include "cli/verify/checks.hpp"

namespace rdmio::cli {

task<conclusion> measure_speed(verification& run, std::string_view test) {
  const verify_settings& given = run.report.settings;
  bench_settings settings;
  settings.test = &*std::ranges::find(workloads(), test, &workload::name);
  settings.url = given.url;
  settings.size = std::min(settings.test->default_size, run.pinnable_size());
  settings.length = given.length;
  settings.timeout = given.timeout;
  run.step = fmt::format("bench {}", test);
  const bench_report measured = (co_await bench(run.owner, settings)).value();
  run.require_same_path(measured.path);

  const double bits_per_s = measured.bytes_per_s() * 8;
  const auto port = run.report.port_bits_per_s();
  const std::string share =
      port ? fmt::format("{:.0f}% of the port's {:g} Gb/s", 100 * bits_per_s / *port, *port / 1e9)
           : "the port's rate is unknown";
  co_return conclusion{check_status::passed,
                       fmt::format("{}b/s; {}", rounded_count(bits_per_s), share),
                       measured.bytes_per_s()};
}

}  // namespace rdmio::cli
