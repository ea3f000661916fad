#pragma once

#include <rdmio/loop.hpp>
#include <rdmio/rpc/server.hpp>

#include <list>
#include <map>
#include <string>

#include "rpc/rpc_wire.hpp"
#include "rpc/server_group.hpp"

namespace rdmio::detail {

/// What the sessions of one server on one loop share: the methods, and the places for running
/// handlers.
class rpc_server {
 public:
  struct served_method {
    rpc::handler answer;
    method_counters& counters;
  };
  using method_table = std::map<std::string, served_method, std::less<>>;
  using method = method_table::value_type;

  rpc_server(loop& home, const rpc::server_options& options, std::shared_ptr<server_group> shared);
  rpc_server(const rpc_server&) = delete;
  ~rpc_server();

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

  /// Whether that spawned task is one of its sessions, with its handlers and hooks.
  bool is_session(const void* root) const noexcept;

  loop& owner;
  const std::shared_ptr<server_group> group;
  const rpc_limits limits;
  method_table methods;
  rpc_hook on_connect;
  rpc_hook on_disconnect;
  /// Whether the other loops have got their methods, and so this one may get no more.
  bool sealed = false;
  list<rpc_session, rpc_server> sessions;
  /// Of all clients' calls and unsent replies.
  std::uint64_t bytes_held = 0;
  /// The first loop's server has the others.
  std::list<rpc_thread> threads;

 private:
  void share_places() noexcept;

  method* latest_ = nullptr;
  std::size_t free_places_;
  std::size_t max_bytes_;
  list<rpc_session> line_;
};

}  // namespace rdmio::detail
