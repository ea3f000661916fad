#pragma once

#include <future>
#include <thread>

#include "rpc/rpc_server.hpp"

namespace rdmio::detail {

/// A further loop of a server, on a thread of its own.
class rpc_thread {
 public:
  /// Returns once `prepare` has, and rethrows what that throws.
  rpc_thread(const rpc_server& first, const rpc::server_options& options,
             const rpc::server::setup& prepare);

  /// Takes a share of a listener's clients, until the last of those has left.
  task<> serve(listener_share share);
  /// Has the loop destroyed with all that it runs.
  void stop() const noexcept { stopping_.set(); }
  void join() noexcept { thread_.join(); }

 private:
  void run(const rpc_server& first, const rpc::server_options& options,
           const rpc::server::setup& prepare, std::promise<void> prepared);

  event stopping_;
  loop_handle loop_;
  /// Only its own thread uses it.
  std::weak_ptr<rpc_server> server_;
  std::jthread thread_;
};

}  // namespace rdmio::detail
