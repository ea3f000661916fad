#include "rpc/rpc_server.hpp"

#include "rpc/rpc_session.hpp"
#include "rpc/rpc_thread.hpp"

namespace rdmio::detail {

rpc_server::rpc_server(loop& home, const rpc::server_options& options,
                       std::shared_ptr<server_group> shared)
    : owner(home),
      group(std::move(shared)),
      limits{static_cast<std::uint32_t>(options.max_calls_per_client),
             options.max_bytes_per_client},
      free_places_(options.max_handlers),
      max_bytes_(options.max_bytes) {}

rpc_server::~rpc_server() = default;

bool rpc_server::is_session(const void* root) const noexcept {
  for (const rpc_session* each = sessions.first(); each != nullptr; each = sessions.after(*each)) {
    if (each->root() == root) return true;
  }
  return false;
}

void rpc_server::join_line(rpc_session& waiting) noexcept {
  if (!waiting.list_hook<rpc_session>::linked()) line_.push_back(waiting);
  share_places();
}

void rpc_server::share_places() noexcept {
  while (free_places_ > 0 && !line_.empty()) {
    rpc_session& first = line_.pop_front();
    if (!first.wants_place()) continue;
    --free_places_;
    first.use_place();
    if (first.wants_place()) line_.push_back(first);
  }
}

}  // namespace rdmio::detail
