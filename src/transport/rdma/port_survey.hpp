#pragma once

#include <rdmio/verbs/device.hpp>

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

  /// Of the named device, or of all that can be opened. At least one. Valid until the next call.
  result<const std::vector<surveyed_port>*> ports(const std::string& device_name);
  /// For when what it said has not served.
  void forget() noexcept { ports_.clear(); }

 private:
  loop_core& loop_;
  std::vector<surveyed_port> ports_;
  std::string device_name_;
  time_point read_at_;
};

}  // namespace rdmio::detail
