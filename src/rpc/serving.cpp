#include "rpc/serving.hpp"

#include <rdmio/shield.hpp>
#include <rdmio/task_group.hpp>
#include <rdmio/when_any.hpp>

#include "api/listener_core.hpp"
#include "rpc/rpc_session.hpp"
#include "rpc/rpc_thread.hpp"

namespace rdmio::detail {
namespace {

using session_ptr = std::unique_ptr<rpc_session>;

/// The session must go when it ends, and not only with this frame.
task<> run_session(session_ptr given, result<>* outcome) {
  const session_ptr session = std::move(given);
  auto ended = co_await session->serve();
  if (outcome != nullptr) *outcome = std::move(ended);
}

/// Each session is a spawned task, by which a drain can tell that it is awaited inside one.
task<result<>> spawn_session(session_ptr session) {
  result<> outcome;
  task_group alone(session->home());
  alone.spawn(run_session(std::move(session), &outcome));
  co_await alone.join();
  co_return outcome;
}

/// Yields the spawned task that awaits it.
struct own_root : awaitable<own_root> {
  using result_type = const void*;

  bool start(const start_context& context) noexcept {
    root = context.from.root;
    return true;
  }
  static void cancel(errc /*why*/) noexcept {}
  const void* finish() const noexcept { return root; }

  const void* root = nullptr;
};

}  // namespace

/// Not a coroutine itself, so that the client counts from now.
task<result<>> serve_one(const server_core& core, connection peer) {
  return spawn_session(std::make_unique<rpc_session>(core, std::move(peer)));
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
      had_memory([&, &made = **peer] {
        clients.spawn(run_session(std::make_unique<rpc_session>(core, std::move(made)), nullptr));
      });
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
  const void* const root = co_await own_root();
  if (core->is_session(root))
    co_return failure(errc::invalid_argument,
                      "a drain waits for handlers and hooks, so those must spawn it");
  server_group& group = *core->group;
  group.begin_drain();
  const auto ended = co_await group.drained.wait().timeout(limit);
  if (!group.drained.is_set()) {
    group.overdue.set();
    static_cast<void>(co_await shield(group.drained.wait()));
  }
  if (!group.dropped_answers) co_return {};
  co_return failure(in_context("the drain has dropped clients that had not got all their answers",
                               ended ? errc::timed_out : ended.error()));
}

}  // namespace rdmio::detail
