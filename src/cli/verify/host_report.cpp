#include "cli/verify/host_report.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <rdmio/verbs/device.hpp>
#include <rdmio/verbs/process.hpp>

#include <filesystem>
#include <set>

#include "transport/rdma/port_rate.hpp"
#include "transport/rdma/software_drivers.hpp"

namespace rdmio::cli {
namespace {

std::optional<double> port_rate_of(const std::string& name) {
  const auto device = verbs::device::open(name);
  if (!device) return std::nullopt;
  const auto attributes = device->query();
  // The software drivers make a rate up if their interface has none.
  if (!attributes || detail::is_soft_roce(*attributes) || detail::is_soft_iwarp(*attributes))
    return std::nullopt;
  // A connection does not say which port it uses, so the active ones must agree.
  std::set<double> rates;
  for (unsigned number = 1; number <= attributes->phys_port_cnt; ++number) {
    const auto port = device->query_port(static_cast<std::uint8_t>(number));
    if (!port || port->state != IBV_PORT_ACTIVE) continue;
    rates.insert(detail::gigabits_of(*port) * 1e9);
  }
  if (rates.size() != 1 || rates.contains(0)) return std::nullopt;
  return *rates.begin();
}

std::string libibverbs_file() {
  Dl_info found{};
  if (::dladdr(::dlsym(RTLD_DEFAULT, "ibv_wc_status_str"), &found) == 0) return {};
  std::error_code unreadable;
  return std::filesystem::canonical(found.dli_fname, unreadable).filename();
}

}  // namespace

host_report inspect_host(loop& owner, std::string_view url, const std::string& device) {
  host_report host;
  host.url = url;
  if (utsname system{}; ::uname(&system) == 0)
    host.kernel = fmt::format("{} {} {}", system.release, system.version, system.machine);
  host.libibverbs = libibverbs_file();
  host.locked_memory = verbs::locked_memory_limit();
  if (rlimit limit{}; ::getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
    host.descriptors = limit.rlim_cur;
  host.device = device;
  if (!device.empty()) host.port_bits_per_s = port_rate_of(device);
  host.devices = inspect_devices();
  host.counters = owner.stats();
  return host;
}

}  // namespace rdmio::cli
