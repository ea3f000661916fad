#pragma once

#include <memory>
#include <string>

#include "base/ip_address.hpp"
#include "connection/opening/handshake.hpp"

namespace rdmio::detail {

/// A link that leads to the server, ready for the client's hello.
struct path {
  std::unique_ptr<handshake> talk;
  /// Why each better transport was not used.
  std::string reason;
};

task<result<path>> open_shm_path(loop& owner, std::string name, const link_settings& settings);

/// For `auto://` it meets the server over TCP, and takes the best allowed transport on which the
/// same listener answers, leaving time to fall back before `deadline`.
task<result<path>> open_path(loop& owner, url_scheme scheme, ip_address server,
                             const link_settings& settings, time_point deadline);

}  // namespace rdmio::detail
