#include <sys/resource.h>
#include <unistd.h>
#include <rdmio/verbs/process.hpp>

#include <algorithm>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/doctor/child_process.hpp"
#include "cli/doctor/credential_checks.hpp"
#include "cli/doctor/diagnosis.hpp"
#include "cli/doctor/trials.hpp"
#include "cli/json.hpp"
#include "connection/opening/settings.hpp"
#include "path/tls/credential_set.hpp"
#include "transport/rdma/rdma_transport.hpp"

namespace rdmio::cli {
namespace {

using namespace detail;

/// Prints findings as they come, since a trial can take seconds.
class checkup {
 public:
  explicit checkup(const doctor_settings& settings) : settings_(settings) {}

  void examine_host() {
    begin("This host");
    locked_limits locked{.soft = verbs::locked_memory_limit(), .hard = std::nullopt};
    if (rlimit limit{}; ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_max != RLIM_INFINITY)
      locked.hard = limit.rlim_max;
    tell(diagnose_host(host_, locked));
    loop_back("shm://rdmio-doctor-" + std::to_string(::getpid()));
    loop_back("tcp://127.0.0.1:0");
  }

  /// Each in a process of its own, because a context takes hundreds of MiB of a GPU that may be
  /// busy, and lasts as long as its process. So a driver that hangs or crashes is a finding too.
  void examine_gpus() {
    for (int number = 0, count = 1; number < count; ++number) {
      const auto tried =
          run_in_child([number] { return encode(try_gpu(number)); }, settings_.timeout);
      gpu_report found = tried ? decode_gpu_report(*tried) : gpu_report();
      if (!tried) found.problem = tried.error().message();
      found.facts.number = number;
      count = std::max(count, tried || number > 0 ? found.count : count_gpus());
      if (!found.is_absent()) {
        const gpu_facts& facts = found.facts;
        begin(facts.name.empty()
                  ? fmt::format("GPU {}", number)
                  : fmt::format("GPU {}: {} at {}", number, facts.name, facts.pci_address));
        report_.gpus.push_back(found);
      }
      tell(diagnose_gpu(found));
    }
  }

  int count_gpus() const {
    const auto counted = run_in_child(
        [] { return std::to_string(detail::gpu::count().value_or(0)); }, settings_.timeout);
    return counted ? std::stoi(*counted) : 0;
  }

  void examine_devices() {
    // Without a list, each device's own findings say what is in the way.
    const auto usable = inspect_devices().value_or(std::vector<device_report>());
    for (const kernel_device& device : host_.devices) {
      begin(device.name);
      const auto addresses = rdma_addresses(device.name);
      const unsigned problems_before = problems_;
      tell(diagnose_device(host_, device, usable, addresses.has_value()));
      // A transfer would only repeat the problem, less clearly.
      if (problems_ > problems_before) continue;

      const auto report = std::ranges::find(usable, device.name, &device_report::name);
      if (report == usable.end() || std::ranges::none_of(report->ports, is_active)) continue;
      const std::string query = "?device=" + device.name;
      if (addresses) loop_back(addresses->front().to_url(url_scheme::rdma), query);
      if (report->ports.front().link_type != "iWARP") loop_back("verbs://127.0.0.1:0", query);
    }
  }

  void tell_of_credentials(const findings& found) {
    if (!found.empty()) begin("Credentials");
    tell(found);
  }

  result<void> examine_server(const std::string& url) {
    const auto found = try_server(url, settings_.timeout, !host_.devices.empty());
    if (!found) return failure(found.error());
    begin(url);
    tell(*found);
    return {};
  }

  result<void> conclude() const {
    if (settings_.json) say("{}", as_json(report_));
    if (problems_ > 0) {
      return failure(errc::io_error,
                     fmt::format("found {} problem{}", problems_, problems_ == 1 ? "" : "s"));
    }
    if (!settings_.json) say("\nno problem found");
    return {};
  }

 private:
  void loop_back(const std::string& url, const std::string& query = {}) {
    tell({try_loopback(url, query, settings_.timeout)});
  }

  void begin(const std::string& subject) {
    if (!settings_.json) say("{}{}", report_.sections.empty() ? "" : "\n", printable(subject));
    report_.sections.push_back({subject});
  }

  void tell(const findings& found) {
    std::ranges::copy(found, std::back_inserter(report_.sections.back().found));
    for (const auto& [level, text, fix] : found) {
      if (level == severity::problem) ++problems_;
      if (settings_.json) continue;
      say("  {:<9}{}", level == severity::problem ? "PROBLEM" : to_string(level), printable(text));
      if (!fix.empty()) say("           fix: {}", printable(fix));
    }
  }

  const doctor_settings& settings_;
  const host_facts host_ = gather_host_facts("/");
  doctor_report report_;
  unsigned problems_ = 0;
};

/// What the doctor makes of its URL before it tries anything.
struct url_review {
  findings credentials;
  bool worth_dialling = false;
};

result<url_review> review_url(const std::string& text, bool to_listen_on) {
  const auto address = parse_url(text);
  if (!address) return failure(address.error());
  const connection_options files = credentials_in(*address);
  // No client could use those.
  to_listen_on |= !files.cert_file.empty() && files.ca_file.empty();
  url_review made;
  if (has_credentials(files)) made.credentials = check_credentials(files, to_listen_on);
  if (std::ranges::count(made.credentials, severity::problem, &finding::level) > 0) return made;
  if (to_listen_on) {
    if (const auto valid = detail::settle(text, listen_options()); !valid)
      return failure(valid.error());
  } else if (const auto valid = detail::settle(text, connect_options()); !valid) {
    return failure(valid.error());
  }
  made.worth_dialling = !to_listen_on;
  return made;
}

}  // namespace

result<void> run(const doctor_settings& settings) {
  const auto review = settings.url ? review_url(*settings.url, settings.listen) : url_review();
  if (!review) return failure(review.error());
  checkup visit(settings);
  visit.examine_host();
  visit.examine_gpus();
  visit.examine_devices();
  visit.tell_of_credentials(review->credentials);
  if (settings.url && review->worth_dialling) {
    if (auto examined = visit.examine_server(*settings.url); !examined) return examined;
  }
  return visit.conclude();
}

}  // namespace rdmio::cli
