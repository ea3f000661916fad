#pragma once

#include <memory>
#include <mutex>

#include "loop/log_queue.hpp"
#include "path/tls/credential_set.hpp"

namespace rdmio::detail {

class tls_context;

/// The credentials of a `connect` or a listener. The loops of a listener share them, so it is
/// thread-safe.
class credentials {
 public:
  static result<std::shared_ptr<credentials>> load(const connection_options& options,
                                                   bool for_server);

  /// Keeps the old ones if it fails.
  result<void> replace(const connection_options& options, bool for_server);

  /// For one handshake. A server's follow their files, unless those cannot be used, as in the
  /// middle of a renewal.
  std::shared_ptr<const tls_context> current(log_queue& log);

 private:
  std::mutex mutex_;
  std::shared_ptr<const tls_context> context_;
  /// What the log has been told since the files were last good.
  std::string complaint_;
};

}  // namespace rdmio::detail
