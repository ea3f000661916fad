#pragma once

#include <memory>
#include <string>

#include "connection/opening/handshake.hpp"
#include "path/schemes.hpp"

namespace rdmio::detail {

/// A link that leads to the server, ready for the client's hello.
struct dialled_link {
  std::unique_ptr<handshake> talk;
  /// Why each better transport was not used.
  std::string reason;
};

/// For `auto://` it meets the server over TCP, and takes the best allowed transport on which the
/// same listener answers, leaving time to fall back before `deadline`.
task<result<dialled_link>> open_path(loop_core& owner, url_scheme scheme, endpoint server,
                                     const link_settings& settings, time_point deadline);

}  // namespace rdmio::detail
