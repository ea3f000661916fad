#pragma once

#include <rdmio/listener.hpp>
#include <rdmio/rpc/payload.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace rdmio::detail {
class rpc_server;
class served_call;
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
};

/// What a handler answers with.
class reply {
 public:
  reply() = default;

  /// Keeps a `shared_buffer`, and a `buffer`, `payload`, string or vector of bytes that is moved
  /// in. A `memory_view` keeps its buffer, message or pin alive. Copies any other text or bytes.
  template <detail::payload Body>
  reply(Body&& body) : body_(hold(std::forward<Body>(body))) {}

  /// The caller gets both as one payload. A head of up to 1,000 bytes leaves a large body
  /// on the zero-copy path.
  template <detail::payload Body>
  reply(std::string head, Body&& body)
      : head_(std::move(head)), body_(hold(std::forward<Body>(body))) {}

 private:
  friend detail::served_call;

  using body_type = std::variant<detail::held_view, payload, buffer, shared_buffer, std::string,
                                 std::vector<std::byte>>;

  template <class Body>
  static body_type hold(Body&& body) {
    using bare = std::remove_cvref_t<Body>;
    static_assert(!std::same_as<bare, memory>, "reply with its view()");
    if constexpr (std::same_as<bare, shared_buffer> || std::same_as<Body, buffer> ||
                  std::same_as<Body, payload> || std::same_as<Body, std::string> ||
                  std::same_as<Body, std::vector<std::byte>>) {
      return body_type(std::in_place_type<bare>, std::forward<Body>(body));
    } else {
      if constexpr (std::same_as<bare, memory_view>) {
        if (detail::part_of(body).holder != nullptr) return detail::held_view(body);
      }
      const auto bytes = detail::view_of(body);
      return std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    }
  }

  std::string head_;
  body_type body_;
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

/// Methods by name. It belongs to its loop's thread. For several threads, make one on each loop
/// and share a listener. Destroying it does not end `serve`.
class server {
 public:
  /// Throws `std::invalid_argument` if an option is out of range.
  explicit server(loop& owner, const server_options& options = {});
  server(const server&) = delete;
  server& operator=(const server&) = delete;
  ~server();

  /// Throws `std::invalid_argument` if the name is empty, too long or taken.
  void add(std::string_view method, handler answer);

  /// Serves the listener's clients. Once the listener is closed, it succeeds when the last of them
  /// has left. Cancelling it drops the clients, cancels their handlers and waits for those.
  /// Destroying the listener closes it.
  task<result<>> serve(listener& source);

  /// The same for one client. Succeeds if that leaves in good order.
  task<result<>> serve(connection peer);

  /// How many clients it is serving, such as for a listener's filter to limit.
  std::size_t clients() const noexcept;

 private:
  // Shared with each `serve`, whose task a loop may destroy after this.
  std::shared_ptr<detail::rpc_server> core_;
};

}  // namespace rdmio::rpc
