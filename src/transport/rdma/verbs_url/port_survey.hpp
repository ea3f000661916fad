#pragma once

#include <rdmio/verbs/device.hpp>

#include <map>
#include <string>
#include <vector>

#include "loop/loop_core.hpp"

namespace rdmio::detail {

struct surveyed_port {
  std::string device;
  bool iwarp = false;
  std::uint8_t number = 0;
  ibv_port_attr attributes{};
  std::vector<verbs::gid_entry> gids;
};

/// The ports of this host's devices. Reading them takes a system call for each of up to a thousand
/// GID slots, so a loop keeps what it has read for a second.
class port_survey final : public service {
 public:
  explicit port_survey(loop_core& loop) noexcept : loop_(loop) {}

  /// Of the named devices, or of all that can be opened. At least one. Valid until the next call.
  result<const std::vector<surveyed_port>*> ports(const std::string& device_name);
  /// For when what it said has not served.
  void forget() noexcept { readings_.clear(); }
  /// The same after a moment, so that clients which ask for the impossible cannot keep it reading.
  void doubt(const std::string& device_name) noexcept;

 private:
  struct reading {
    std::vector<surveyed_port> ports;
    time_point read_at;
    time_point good_until;
  };

  loop_core& loop_;
  /// By the device name that was asked for.
  std::map<std::string, reading> readings_;
};

}  // namespace rdmio::detail
