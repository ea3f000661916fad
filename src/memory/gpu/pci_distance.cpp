#include "memory/gpu/pci_distance.hpp"

#include <algorithm>
#include <fstream>

namespace rdmio::detail {
namespace {

/// A host bridge is named like "pci0000:3a", and the devices below it by their addresses.
std::vector<std::string> way_from_host_bridge(const std::filesystem::path& device) {
  std::vector<std::string> way;
  std::error_code unreadable;
  for (const std::filesystem::path& step : std::filesystem::canonical(device, unreadable)) {
    if (!way.empty() || (step.native().starts_with("pci") && step.native().contains(':')))
      way.push_back(step);
  }
  return way;
}

int numa_node_at(const std::filesystem::path& device) {
  int node = -1;
  return std::ifstream(device / "numa_node") >> node ? node : -1;
}

}  // namespace

pci_distance distance_between(const std::filesystem::path& card, const gpu_facts& device) {
  const std::filesystem::path one = card / "device";
  const std::filesystem::path other = std::filesystem::path(pci_devices) / device.pci_address;
  const auto ours = way_from_host_bridge(one);
  const auto theirs = way_from_host_bridge(other);
  const auto shared = std::ranges::mismatch(ours, theirs).in1 - ours.begin();
  // Two devices below one root port have a switch between them.
  if (shared >= 2) return pci_distance::same_switch;
  const int node = numa_node_at(one);
  return shared == 1 || (node >= 0 && node == numa_node_at(other)) ? pci_distance::same_socket
                                                                   : pci_distance::further;
}

}  // namespace rdmio::detail
