#pragma once

#include <rdmio/listener.hpp>
#include <rdmio/rpc/reply.hpp>
#include <rdmio/rpc/session.hpp>
#include <rdmio/stats.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace rdmio::detail {

class rpc_server;
class rpc_thread;

using rpc_hook = std::move_only_function<task<result<>>(rpc::session&)>;

template <class Hook>
task<result<>> run_hook(Hook& hook, rpc::session& client) {
  using returned = std::invoke_result_t<Hook&, rpc::session&>;
  if constexpr (std::is_void_v<returned>) {
    hook(client);
    co_return {};
  } else if constexpr (!operation<returned>) {
    co_return hook(client);
  } else if constexpr (std::is_void_v<typename returned::result_type>) {
    co_await hook(client);
    co_return {};
  } else {
    co_return co_await hook(client);
  }
}

template <class Hook>
rpc_hook as_hook(Hook hook) {
  return [kept = std::move(hook)](rpc::session& client) mutable { return run_hook(kept, client); };
}

}  // namespace rdmio::detail

namespace rdmio::rpc {

/// The longest name of a method.
inline constexpr std::size_t max_method_size = 255;

/// One call, as its handler sees it. It lasts until the reply has been sent.
struct request {
  payload body;
  std::string_view method;
  /// On the server's loop's clock. `time_point::max()` if the call has no `timeout`.
  time_point deadline;
  /// For its addresses, greeting, buffers and one-sided operations. Do not send or receive on it.
  connection& peer;
  rpc::session& session;
};

/// A coroutine that answers one call. An error that it returns or throws reaches the caller.
/// It is cancelled, like any task, when its caller gives up or goes away, or the deadline passes.
using handler = std::move_only_function<task<result<reply>>(request&)>;

struct server_options {
  /// The most handlers that run at once. Further calls wait, and clients take turns. At least 1.
  std::size_t max_handlers = 1024;
  /// The most calls that one client has at the server. It holds further ones back. 1 to 65,536.
  std::size_t max_calls_per_client = 256;
  /// The same for the bytes of those calls, though one call alone may be larger. While this many
  /// bytes wait for a client in two or more replies, none of its calls is started. At least 1.
  std::size_t max_bytes_per_client = std::size_t{16} << 20;
  /// While all clients' calls and unsent replies come to this, a client that has replies to take
  /// gets no further calls read or started. At least 1.
  std::size_t max_bytes = std::size_t{256} << 20;
};

/// Methods by name. It belongs to its loop's thread. Destroying it does not end `serve`.
class server {
 public:
  /// Gives the server of one loop its methods and hooks.
  using setup = std::function<void(server& each, loop& its_loop)>;

  /// Throws `std::invalid_argument` if an option is out of range.
  explicit server(loop& owner, const server_options& options = {});
  /// Serves on `loops` loops, 1 to 1,024: `owner`, and others with its options on threads of their
  /// own. Each has its own handlers and limits. This calls `prepare` for one after the other, on
  /// that loop's thread, and rethrows what it throws. Nothing can be added afterwards. Destroying
  /// the server destroys the other loops.
  server(loop& owner, std::size_t loops, const setup& prepare, const server_options& options = {});
  server(const server&) = delete;
  server& operator=(const server&) = delete;
  ~server();

  /// Throws `std::invalid_argument` if the name is empty, too long or taken.
  void add(std::string_view method, handler answer);

  /// Each of these two takes one callable of a `session&`, which may be a coroutine, and returns
  /// nothing or a `result<>`. A second one throws `std::logic_error`.
  ///
  /// This one runs before a client's first call. If it fails, the client gets its error. It is
  /// cancelled if the client goes away.
  template <std::invocable<session&> Hook>
  void on_connect(Hook hook) {
    set_hook(true, detail::as_hook(std::move(hook)));
  }
  /// This one runs for each client that got past that, once it has gone and its handlers have
  /// ended. It is never cancelled. An error from it goes to the log.
  template <std::invocable<session&> Hook>
  void on_disconnect(Hook hook) {
    set_hook(false, detail::as_hook(std::move(hook)));
  }

  /// Serves the listener's clients, on all its loops. Once the listener is closed, as by `drain`,
  /// it succeeds when the last of them has left. Cancelling it drops the clients, cancels their
  /// handlers and waits for those. Destroying the listener closes it.
  task<result<>> serve(listener& source);

  /// The same for one client. Succeeds if that leaves in good order.
  task<result<>> serve(connection peer);

  /// Stops for good, on all its loops: closes the listeners that it serves, sends the clients
  /// elsewhere, and finishes the calls that have started. No other call runs.
  ///
  /// After `limit`, or if it is cancelled, it drops the clients and cancels their handlers. It
  /// fails once those have ended. A handler or a hook must spawn it, and not wait for it.
  task<result<>> drain(detail::any_duration limit = std::chrono::seconds(30));

  // These two are for all its loops, and any thread may call them.
  /// How many clients it is serving, such as for a listener's filter to limit.
  std::size_t clients() const noexcept;
  /// In the order of the names.
  std::vector<method_stats> stats() const;

 private:
  friend detail::rpc_thread;
  explicit server(std::shared_ptr<detail::rpc_server> core) noexcept;

  void set_hook(bool connecting, detail::rpc_hook hook);

  // Shared with each `serve`, whose task a loop may destroy after this.
  std::shared_ptr<detail::rpc_server> core_;
};

}  // namespace rdmio::rpc
