#pragma once

#include <rdmio/detail/rpc_call.hpp>

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace rdmio::rpc {

struct client_options {
  /// For each attempt to connect. The client copies the text that it points to.
  connect_options connect = {};
  /// Whether calls wait on while the server is down, rather than fail with an attempt that is made
  /// at once.
  bool wait_for_server = false;
  /// With `wait_for_server`, the pause before connecting again
  /// doubles from the first to the longest, and starts over once
  /// a call has been answered. Each is shortened at random, by up to half.
  duration first_pause = std::chrono::milliseconds(20);
  duration longest_pause = std::chrono::seconds(2);
  /// If not 0, the random shortening repeats from this, as a simulation needs.
  std::uint32_t seed = 0;
};

/// Calls the methods of one service. It belongs to its loop's thread. It may outlive the loop,
/// which ends it as destroying it would.
///
/// It connects whenever a call needs it to. A call runs once at most: if its connection is lost, it
/// fails, and may or may not have run. One that a draining server has not started moves to the next
/// connection.
class client {
 public:
  /// Throws `std::invalid_argument` unless 0 < `first_pause` <= `longest_pause`.
  client(loop& owner, std::string_view url, const client_options& options = {});
  /// For several servers, 1 to 1,024, that give the same service. It stays with one until that is
  /// down or drains, and then takes the next that answers.
  client(loop& owner, std::vector<std::string> urls, const client_options& options = {});
  client(loop& owner, std::initializer_list<std::string_view> urls,
         const client_options& options = {})
      : client(owner, std::vector<std::string>(urls.begin(), urls.end()), options) {}
  /// Uses a connection that is open already, whichever end dialled, and never another.
  client(loop& owner, connection peer);
  client(client&& other) noexcept;
  client& operator=(client&& other) noexcept;
  /// Aborts the connection. Pending calls fail with `errc::closed`, and so does a `connect` or a
  /// `close` that starts later. A `close` that has started goes on.
  ~client();

  /// Sends the parts, each of which is as for `connection::send`, to `method`. Yields
  /// `result<payload>`. The name is copied. Calls leave in the order in which they start, unless
  /// they are marked `.independent()`.
  ///
  /// Cancelling a call cancels its handler, without waiting for that. An error from a handler has
  /// its kind, and its text in `error::reply()`.
  template <detail::payload... Parts>
  auto call(std::string_view method, Parts&&... parts) {
    return detail::call_operation<detail::kept<Parts>...>(
        core_.get(), method, detail::keep(std::forward<Parts>(parts))...);
  }

  /// The same for a list of views, buffers or strings. The list is copied, and its bytes are
  /// borrowed or kept alive as a view's are. It allocates.
  template <detail::view_list List>
  detail::list_call_operation call(std::string_view method, List&& parts) noexcept {
    return {core_.get(), method, std::forward<List>(parts)};
  }

  /// Waits for a connection as a call does, and calls nothing.
  task<result<>> connect();

  /// Fails pending and later calls with `errc::closed`, and closes the connection in good order.
  task<result<>> close();

  /// The latest connection, for its addresses, counters, buffers and one-sided operations. Do not
  /// send or receive on it.
  connection& underlying() noexcept;
  /// Counts its connections from 1, for a call's `only_on`. It is 0 before the first.
  std::uint64_t connection_number() const noexcept;

 private:
  // The only owner. Tasks that have not started yet watch it.
  std::shared_ptr<detail::rpc_client> core_;
};

/// False if the call that failed with this is sure not to have run, so that trying again is safe.
/// The kind cannot tell you that, since a handler may return any. `error::with_context` keeps the
/// answer, and an error that a handler returns never passes it on.
inline bool may_have_run(const error& failure) noexcept { return !detail::had_no_effect(failure); }

}  // namespace rdmio::rpc
