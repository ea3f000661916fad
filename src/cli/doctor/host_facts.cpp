#include "cli/doctor/host_facts.hpp"

#include <fcntl.h>
#include <net/if.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/descriptor.hpp"

namespace rdmio::cli {
namespace {

using std::filesystem::path;

struct driver_pair {
  const char* network;
  const char* rdma;
};

constexpr std::array<driver_pair, 8> rdma_drivers{{{"mlx5_core", "mlx5_ib"},
                                                   {"mlx4_core", "mlx4_ib"},
                                                   {"ice", "irdma"},
                                                   {"i40e", "irdma"},
                                                   {"bnxt_en", "bnxt_re"},
                                                   {"cxgb4", "iw_cxgb4"},
                                                   {"qede", "qedr"},
                                                   {"hns3", "hns_roce_hw_v2"}}};

// A container may hide any of these files, so none of the readers fails.

bool is_present(const path& file) {
  std::error_code unreadable;
  return exists(file, unreadable);
}

std::string first_line(const path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

unsigned long number_in(const std::string& text) { return std::strtoul(text.c_str(), nullptr, 0); }

std::set<std::string> names_in(const path& folder) {
  std::set<std::string> names;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable))
    names.insert(entry.path().filename());
  return names;
}

std::optional<device_file> device_file_of(const path& root, const path& description) {
  if (!is_present(description)) return std::nullopt;
  device_file file{.path = "/dev/infiniband" / description.filename(),
                   .number = first_line(description / "dev")};
  const path place = root / path(file.path).relative_path();
  const detail::descriptor opened(::open(place.c_str(), O_RDWR | O_CLOEXEC));
  if (!opened) file.open_errno = errno;
  return file;
}

/// A port that is down may have no GID, and one of InfiniBand has no interface in its GIDs.
std::string interface_of(const path& device, unsigned port) {
  std::string name = first_line(device / "ports" / std::to_string(port) / "gid_attrs/ndevs/0");
  if (name.empty()) name = first_line(device / "parent");
  if (!name.empty()) return name;
  for (const std::string& sibling : names_in(device / "device/net")) {
    if (number_in(first_line(device / "device/net" / sibling / "dev_port")) + 1 == port)
      return sibling;
  }
  return {};
}

kernel_device describe_device(const path& root, const std::string& name) {
  kernel_device device{.name = name};
  const path verbs = root / "sys/class/infiniband_verbs";
  for (const std::string& entry : names_in(verbs)) {
    if (first_line(verbs / entry / "ibdev") == name)
      device.file = device_file_of(root, verbs / entry);
  }
  const path folder = root / "sys/class/infiniband" / name;
  for (const std::string& port : names_in(folder / "ports")) {
    const auto number = static_cast<unsigned>(number_in(port));
    if (auto interface = interface_of(folder, number); !interface.empty())
      device.interfaces[number] = std::move(interface);
    const path mode =
        path("sys/kernel/config/rdma_cm") / name / "ports" / port / "default_roce_mode";
    if (first_line(root / mode).contains("v1")) device.roce_v1_settings[number] = "/" / mode;
  }
  return device;
}

std::set<std::string> missing_drivers(const path& root) {
  std::set<std::string> missing;
  for (const auto& [network, rdma] : rdma_drivers) {
    if (is_present(root / "sys/module" / rdma)) continue;
    // The cards that a driver serves are named by their PCI address.
    for (const std::string& entry : names_in(root / "sys/bus/pci/drivers" / network)) {
      if (entry.contains(':')) missing.insert(rdma);
    }
  }
  return missing;
}

/// The first two words of each line.
std::vector<std::pair<std::string, std::string>> pairs_in(const path& file) {
  std::vector<std::pair<std::string, std::string>> pairs;
  std::ifstream text(file);
  for (std::string line; std::getline(text, line);) {
    auto& [first, second] = pairs.emplace_back();
    std::istringstream(line) >> first >> second;
  }
  return pairs;
}

}  // namespace

host_facts gather_host_facts(const path& root) {
  host_facts facts;
  for (const std::string& name : names_in(root / "sys/class/infiniband"))
    facts.devices.push_back(describe_device(root, name));
  facts.connection_manager = device_file_of(root, root / "sys/class/misc/rdma_cm");
  facts.missing_drivers = missing_drivers(root);

  for (const auto& [interface, destination] : pairs_in(root / "proc/net/route")) {
    if (destination == "00000000" && facts.main_interface.empty()) facts.main_interface = interface;
  }
  for (const std::string& name : names_in(root / "sys/class/net")) {
    const unsigned long flags = number_in(first_line(root / "sys/class/net" / name / "flags"));
    if ((flags & IFF_UP) == 0) facts.disabled_interfaces.insert(name);
    if (facts.main_interface.empty() && (flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP)
      facts.main_interface = name;
  }

  facts.in_container = is_present(root / ".dockerenv") || is_present(root / "run/.containerenv") ||
                       is_present(root / "run/secrets/kubernetes.io");
  facts.free_huge_pages =
      number_in(first_line(root / "sys/kernel/mm/hugepages/hugepages-2048kB/free_hugepages"));
  const std::string transparent = first_line(root / "sys/kernel/mm/transparent_hugepage/enabled");
  facts.transparent_huge_pages = !transparent.empty() && !transparent.contains("[never]");
  return facts;
}

}  // namespace rdmio::cli
