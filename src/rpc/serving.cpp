#include "rpc/serving.hpp"

#include <rdmio/shield.hpp>
#include <rdmio/task_group.hpp>
#include <rdmio/when_any.hpp>

#include "api/listener_core.hpp"
#include "rpc/rpc_session.hpp"
#include "rpc/rpc_thread.hpp"

namespace rdmio::detail {
namespace {

task<result<>> serve_session(std::unique_ptr<rpc_session> session) {
  co_return co_await session->serve();
}

}  // namespace

/// Not a coroutine itself, so that the client counts from now.
task<result<>> serve_client(const server_core& core, connection peer) {
  return serve_session(std::make_unique<rpc_session>(core, std::move(peer)));
}

task<result<>> serve_listener(server_core core, listener_ref source, listener_share share) {
  const server_group::busy_scope busy(*core->group);
  task_group clients(core->owner);
  for (rpc_thread& each : core->threads) clients.spawn(each.serve(share));
  const auto open = [&source] { return source ? *source : nullptr; };
  std::optional<error> ending;
  while (!ending) {
    auto [first, draining, peer] =
        co_await when_any(core->group->draining.wait(), accept_operation(open()));
    if (draining) {
      if (*draining && open() != nullptr) open()->close();
      ending = *draining ? errc::closed : draining->error();
    } else if (*peer) {
      // Without the memory for it, this client is dropped.
      had_memory([&, &made = **peer] { clients.spawn(serve_client(core, std::move(made))); });
    } else {
      ending = peer->error();
    }
  }
  co_await clients.join();
  if (*ending != errc::closed) co_return failure(*ending);
  if (clients.stop_requested()) co_return co_await core->owner.yield();
  co_return {};
}

task<result<>> drain_server(server_core core, duration limit) {
  if (core->is_inside_handler())
    co_return failure(errc::invalid_argument,
                      "a drain waits for the handlers, so one must spawn it");
  server_group& group = *core->group;
  group.begin_drain();
  const auto ended = co_await group.drained.wait().timeout(limit);
  if (!group.drained.is_set()) {
    group.overdue.set();
    static_cast<void>(co_await shield(group.drained.wait()));
  }
  if (!group.overdue.is_set()) co_return {};
  co_return failure(in_context("the drain has dropped clients whose calls had not ended",
                               ended ? errc::timed_out : ended.error()));
}

}  // namespace rdmio::detail
