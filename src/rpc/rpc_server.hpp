#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/rpc/server.hpp>

#include <map>
#include <string>

#include "rpc/rpc_wire.hpp"

namespace rdmio::detail {

/// What the sessions of one server share: the methods, and the places for running handlers.
class rpc_server {
 public:
  using method_table = std::map<std::string, rpc::handler, std::less<>>;
  using method = method_table::value_type;

  rpc_server(loop& home, const rpc::server_options& options);

  /// Null if there is none. A method is never removed.
  method* find(std::string_view name) noexcept {
    if (latest_ != nullptr && latest_->first == name) [[likely]]
      return latest_;
    const auto found = methods.find(name);
    return found != methods.end() ? latest_ = &*found : nullptr;
  }

  /// While a session waits in line, no place is free.
  bool take_place() noexcept {
    if (free_places_ == 0) return false;
    --free_places_;
    return true;
  }

  void return_place() noexcept {
    ++free_places_;
    if (!line_.empty()) [[unlikely]]
      share_places();
  }

  bool over_budget() const noexcept { return bytes_held >= max_bytes_; }

  /// For a session that has a call to start.
  void join_line(rpc_session& waiting) noexcept;

  loop& owner;
  const rpc_limits limits;
  method_table methods;
  std::size_t sessions = 0;
  /// Of all clients' calls and unsent replies.
  std::uint64_t bytes_held = 0;

 private:
  void share_places() noexcept;

  method* latest_ = nullptr;
  std::size_t free_places_;
  std::size_t max_bytes_;
  list<rpc_session> line_;
};

}  // namespace rdmio::detail
