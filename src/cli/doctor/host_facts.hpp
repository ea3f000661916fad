#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace rdmio::cli {

/// A character device that the kernel offers.
struct device_file {
  std::string path;
  /// "MAJOR:MINOR".
  std::string number;
  /// Why it cannot be opened, or 0.
  int open_errno = 0;
};

/// An RDMA device as the kernel shows it, whether or not a program can use it.
struct kernel_device {
  std::string name;
  /// Nothing without the module ib_uverbs.
  std::optional<device_file> file = {};
  /// Its network interfaces, by the number of their port.
  std::map<unsigned, std::string> interfaces = {};
  /// The file of a setting that makes rdma_cm use RoCE v1, by the number of its port.
  std::map<unsigned, std::string> roce_v1_settings = {};
};

struct host_facts {
  std::vector<kernel_device> devices;
  /// Nothing without the module rdma_ucm.
  std::optional<device_file> connection_manager;
  /// The modules that would add RDMA to a network card of this host, and are not loaded.
  std::set<std::string> missing_drivers;
  /// The interface of the default route, or else any but the loopback, or empty.
  std::string main_interface;
  std::set<std::string> disabled_interfaces;
  bool in_container = false;
  std::uint64_t free_huge_pages = 0;
  bool transparent_huge_pages = false;
};

/// Reads sys, dev and proc under `root`.
host_facts gather_host_facts(const std::filesystem::path& root);

}  // namespace rdmio::cli
