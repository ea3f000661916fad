#pragma once

#include <filesystem>

#include "memory/gpu/gpu.hpp"

namespace rdmio::detail {

/// How far a card's traffic with a GPU has to go.
enum class pci_distance { same_switch, same_socket, further };

/// Where sysfs lists devices by their addresses. Tests point it at a tree of their own.
inline const char* pci_devices = "/sys/bus/pci/devices";

/// `card` is its folder in sysfs. What cannot be read counts as `further`.
pci_distance distance_between(const std::filesystem::path& card, const gpu_facts& device);

}  // namespace rdmio::detail
