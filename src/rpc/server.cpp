#include <rdmio/rpc/server.hpp>
#include <rdmio/task_group.hpp>

#include <stdexcept>

#include "api/listener_core.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "loop/loop_core.hpp"
#include "rpc/rpc_session.hpp"

namespace rdmio::rpc {
namespace {

using server_core = std::shared_ptr<detail::rpc_server>;

task<result<>> serve_session(std::unique_ptr<detail::rpc_session> session) {
  co_return co_await session->serve();
}

/// Not a coroutine itself, so that the client counts from now.
task<result<>> serve_client(const server_core& core, connection peer) {
  auto serving = serve_session(std::make_unique<detail::rpc_session>(core, std::move(peer)));
  serving.set_home(detail::core_of(core->owner));
  return serving;
}

task<result<>> serve_all(server_core core, detail::listener_ref source) {
  task_group clients(core->owner);
  for (;;) {
    auto peer = co_await detail::accept_operation(source ? *source : nullptr);
    if (peer) {
      // Without the memory for it, this client is dropped.
      detail::had_memory([&] { clients.spawn(serve_client(core, std::move(*peer))); });
      continue;
    }
    co_await clients.join();
    if (peer.error() != errc::closed) co_return detail::failure(peer.error());
    // Fails if the wait for the clients was cancelled.
    co_return co_await core->owner.yield();
  }
}

}  // namespace

server::server(loop& owner, const server_options& options) {
  if (options.max_handlers == 0 || options.max_bytes_per_client == 0 || options.max_bytes == 0)
    throw std::invalid_argument(
        "rdmio: max_handlers, max_bytes and max_bytes_per_client must be at least 1");
  if (options.max_calls_per_client == 0 || options.max_calls_per_client > detail::most_rpc_calls)
    throw std::invalid_argument("rdmio: max_calls_per_client must be 1 to 65,536");
  core_ = std::make_shared<detail::rpc_server>(owner, options);
}

server::~server() = default;

void server::add(std::string_view method, handler answer) {
  const std::string name = "rdmio: the method " + detail::quote(method);
  if (method.empty() || method.size() > max_method_size)
    throw std::invalid_argument(name + " needs a name of 1 to 255 bytes");
  if (!answer) throw std::invalid_argument(name + " needs a handler");
  if (!core_->methods.try_emplace(std::string(method), std::move(answer)).second)
    throw std::invalid_argument(name + " has been added already");
}

task<result<>> server::serve(listener& source) {
  auto serving = serve_all(core_, detail::listener_core::watch(source));
  serving.set_home(detail::core_of(core_->owner));
  return serving;
}

task<result<>> server::serve(connection peer) { return serve_client(core_, std::move(peer)); }
std::size_t server::clients() const noexcept { return core_->sessions; }

}  // namespace rdmio::rpc
