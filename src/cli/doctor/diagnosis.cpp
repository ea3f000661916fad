#include "cli/doctor/diagnosis.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/text.hpp"

namespace rdmio::cli {
namespace {

using detail::format_size;
using enum severity;

/// Linux's default, under which rdmio's own defaults work.
constexpr std::uint64_t least_locked_memory = std::uint64_t{8} << 20;
/// Twice the default `pool_limit`, since pools take half of the limit.
constexpr std::uint64_t ample_locked_memory = std::uint64_t{512} << 20;
/// More than the headers of RoCE v2 over IPv6, with a VLAN tag.
constexpr unsigned roce_header_room = 104;

std::string on_the_host(const host_facts& host, const std::string& command) {
  return host.in_container ? command + "  # on the container's host" : command;
}

finding missing_module(const host_facts& host, severity level, const std::string& module,
                       std::string_view effect) {
  return {level, fmt::format("the kernel module {} is not loaded, {}", module, effect),
          on_the_host(host, "sudo modprobe " + module)};
}

finding diagnose_file(const host_facts& host, const device_file& file) {
  if (file.open_errno == 0) return {ok, file.path + " can be opened"};
  const std::string text = fmt::format("cannot open {}: {}", file.path,
                                       std::generic_category().message(file.open_errno));
  if (file.open_errno == EACCES) {
    return {
        problem, text,
        fmt::format("sudo chmod 666 {}  # the package rdma-core does so at each boot", file.path)};
  }
  if (host.in_container) return {problem, text, "docker run --device /dev/infiniband ..."};
  if (file.open_errno == EPERM) {
    return {problem, text + " (a device cgroup forbids it)",
            fmt::format("sudo systemctl set-property UNIT DeviceAllow='{} rw'", file.path)};
  }
  std::string number = file.number;
  std::ranges::replace(number, ':', ' ');
  return {
      problem, text,
      fmt::format("sudo mkdir -p /dev/infiniband && sudo rm -f {0} && sudo mknod -m 666 {0} c {1}",
                  file.path, number)};
}

finding no_device(const host_facts& host) {
  const std::string interface =
      host.main_interface.empty() || host.in_container ? "INTERFACE" : host.main_interface;
  return {warning,
          "no RDMA device. Meanwhile shm://, tcp:// and auto:// work, and Soft-RoCE adds a slow "
          "device to any Ethernet interface",
          on_the_host(host, "sudo modprobe rdma_rxe && sudo rdma link add rxe0 type rxe netdev " +
                                interface)};
}

finding diagnose_locked_memory(const host_facts& host, const locked_limits& locked) {
  if (!locked.soft) return {ok, "locked memory has no limit"};
  const std::string limit = "the locked-memory limit is " + format_size(*locked.soft);
  if (*locked.soft >= ample_locked_memory) return {ok, limit};
  std::string fix =
      "sudo prlimit --pid $$ --memlock=unlimited  # for a service: LimitMEMLOCK=infinity";
  if (host.in_container) fix = "docker run --ulimit memlock=-1 ...";
  if (!locked.hard || *locked.hard >= ample_locked_memory) fix = "ulimit -l \"$(ulimit -H -l)\"";
  if (*locked.soft < least_locked_memory)
    return {warning, limit + ", which is enough for few RDMA connections or none", fix};
  return {advice, limit + ", which bounds RDMA's buffer pools and the memory that can be pinned",
          fix};
}

finding diagnose_huge_pages(const host_facts& host) {
  if (host.free_huge_pages > 0)
    return {ok, fmt::format("{} huge pages of 2 MiB are free", host.free_huge_pages)};
  if (host.transparent_huge_pages) return {ok, "transparent huge pages are available"};
  return {advice, "there are no huge pages, so large buffers cost more to register and to use",
          on_the_host(host, "echo madvise | sudo tee /sys/kernel/mm/transparent_hugepage/enabled")};
}

/// A port of a device that can be opened.
class port_diagnosis {
 public:
  port_diagnosis(const host_facts& host, const kernel_device& device, const port_report& port)
      : host_(host), device_(device), port_(port), name_(fmt::format("port {}", port.port)) {
    if (device.interfaces.contains(port.port)) interface_ = device.interfaces.at(port.port);
  }

  finding inactive(severity level) const {
    const std::string text = fmt::format("{} is {}", name_, port_.state);
    if (port_.link_type == "InfiniBand") {
      if (port_.state == "down") {
        return {level, text + ": check its cable and the switch",
                fmt::format("ibstat {} {}  # until the physical state is LinkUp", device_.name,
                            port_.port)};
      }
      return {level, text + ": no subnet manager has configured it",
              "sudo apt-get install opensm  # on one host of the fabric, or turn on the switch's"};
    }
    if (host_.disabled_interfaces.contains(interface_)) {
      return {level, text + ", because its interface is",
              fmt::format("sudo ip link set {} up", interface_)};
    }
    return {level, text + ": check its cable and the switch",
            fmt::format("sudo ethtool {}  # until it detects a link", interface_)};
  }

  void add_active(findings& found) const {
    found.push_back(
        {ok, fmt::format("{} is active: {}, MTU {}", name_, port_.link_type, port_.mtu)});
    if (port_.link_type != "RoCE") return;
    found.push_back(roce_version());
    if (port_.mtu >= port_.max_mtu) return;
    found.push_back(
        {advice,
         fmt::format("{} could have an MTU of {}, if its peers and the switches between "
                     "them all get the same",
                     name_, port_.max_mtu),
         fmt::format("sudo ip link set {} mtu {}", interface_, port_.max_mtu + roce_header_room)});
  }

  finding no_address() const {
    const std::string_view rest = port_.link_type == "iWARP" ? "" : " (verbs:// does not)";
    const std::string text =
        fmt::format("{} has no IP address, which rdma:// needs{}", name_, rest);
    if (port_.link_type == "InfiniBand" && !device_.interfaces.contains(port_.port))
      return {warning, text, "sudo modprobe ib_ipoib  # then give the new interface an address"};
    return {port_.link_type == "InfiniBand" ? warning : problem, text,
            "sudo ip address add ADDRESS/PREFIX dev " + interface_ +
                (host_.in_container ? "  # or: docker run --network host ..." : "")};
  }

 private:
  finding roce_version() const {
    const auto is_v2 = [](const gid_report& entry) { return entry.type == "RoCE v2"; };
    const auto is_routable = [&](const gid_report& entry) {
      return is_v2(entry) && !entry.gid.starts_with("fe80:");
    };
    auto best = std::ranges::find_if(port_.gids, is_routable);
    if (best == port_.gids.end()) best = std::ranges::find_if(port_.gids, is_v2);
    if (best == port_.gids.end()) {
      return {warning,
              name_ + " has no RoCE v2 GID: it reaches only RoCE v1 peers on its own Ethernet",
              "sudo cma_roce_mode -d DEVICE -m 1  # on peers that have RoCE v2"};
    }
    if (device_.roce_v1_settings.contains(port_.port)) {
      return {warning, name_ + " is set to RoCE v1 for rdma://, which routers do not forward",
              "echo 'RoCE v2' | sudo tee " + device_.roce_v1_settings.at(port_.port)};
    }
    return {ok, fmt::format("{} has RoCE v2 at GID {}, {}", name_, best->index, best->gid)};
  }

  const host_facts& host_;
  const kernel_device& device_;
  const port_report& port_;
  std::string name_;
  std::string interface_ = "INTERFACE";
};

bool can_be_opened(const std::optional<device_file>& file) { return file && file->open_errno == 0; }

}  // namespace

bool is_active(const port_report& port) { return port.state.starts_with("active"); }

findings diagnose_host(const host_facts& host, const locked_limits& locked) {
  findings found;
  for (const std::string& module : host.missing_drivers)
    found.push_back(missing_module(host, warning, module, "so a network card here has no RDMA"));
  if (host.devices.empty()) {
    found.push_back(no_device(host));
  } else {
    found.push_back(host.connection_manager
                        ? diagnose_file(host, *host.connection_manager)
                        : missing_module(host, problem, "rdma_ucm", "and rdma:// needs it"));
    found.push_back(diagnose_locked_memory(host, locked));
  }
  found.push_back(diagnose_huge_pages(host));
  return found;
}

findings diagnose_device(const host_facts& host, const kernel_device& device,
                         std::span<const device_report> usable, bool has_address) {
  if (!device.file) return {missing_module(host, problem, "ib_uverbs", "and programs need it")};
  findings found{diagnose_file(host, *device.file)};
  if (!can_be_opened(device.file)) return found;

  const auto report = std::ranges::find(usable, device.name, &device_report::name);
  if (report == usable.end()) {
    found.push_back({problem, "libibverbs has no provider library for it",
                     "sudo apt-get install ibverbs-providers"});
    return found;
  }
  if (!report->problem.empty()) {
    found.push_back(
        {problem, report->problem, "sudo dmesg | grep " + device.name + "  # says why"});
    return found;
  }
  found.push_back({ok, "its provider library opens it"});

  // A spare port, or a spare card, is no fault.
  const bool host_has_active_port = std::ranges::any_of(usable, [](const device_report& other) {
    return std::ranges::any_of(other.ports, is_active);
  });
  for (const port_report& port : report->ports) {
    const port_diagnosis examined(host, device, port);
    if (!is_active(port)) {
      found.push_back(examined.inactive(host_has_active_port ? warning : problem));
      continue;
    }
    examined.add_active(found);
    if (!has_address && can_be_opened(host.connection_manager))
      found.push_back(examined.no_address());
  }
  return found;
}

}  // namespace rdmio::cli
