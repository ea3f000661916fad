#pragma once

#include <rdmio/error.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rdmio::cli {

struct gid_report {
  std::uint32_t index = 0;
  std::string gid;
  std::string_view type;
  std::string netdev;
};

struct port_report {
  unsigned port = 0;
  std::string_view state;
  std::string_view link_type;
  unsigned mtu = 0;
  unsigned max_mtu = 0;
  unsigned lid = 0;
  std::uint64_t max_message_size = 0;
  std::vector<gid_report> gids = {};
};

struct device_limit {
  /// The key in JSON. With spaces for underscores it is the label in text.
  std::string_view name;
  std::uint64_t value = 0;
};

struct device_report {
  std::string name;
  /// Why the rest is missing or incomplete, or empty.
  std::string problem;
  std::string guid;
  std::string firmware;
  bool atomics = false;
  /// These three are what trials have found.
  bool memory_windows = false;
  std::string_view window_trial;
  std::uint32_t inline_size = 0;
  std::vector<device_limit> limits;
  std::vector<port_report> ports;
};

/// Each device that libibverbs lists.
result<std::vector<device_report>> inspect_devices();

}  // namespace rdmio::cli
