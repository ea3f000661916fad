#include "rpc/rpc_thread.hpp"

#include <rdmio/oneshot.hpp>
#include <rdmio/shield.hpp>

#include "api/listener_core.hpp"
#include "loop/workers.hpp"
#include "rpc/serving.hpp"

namespace rdmio::detail {
namespace {

/// `ended` tells the first loop when this frame has gone.
task<> serve_share(server_core core, listener_share share, std::stop_token stop,
                   oneshot<>::sender_type /*ended*/) {
  // If it cannot join, the other loops take its clients.
  const auto own = listen(core->owner, share);
  if (!own) co_return;
  auto serving = serve_listener(core, listener_core::watch(*own), share).stop_on(std::move(stop));
  static_cast<void>(co_await serving);
}

}  // namespace

rpc_thread::rpc_thread(const rpc_server& first, const rpc::server_options& options,
                       const rpc::server::setup& prepare) {
  std::promise<void> prepared;
  std::future<void> outcome = prepared.get_future();
  {
    const signals_blocked inherited;
    thread_ = std::jthread(&rpc_thread::run, this, std::cref(first), std::cref(options),
                           std::cref(prepare), std::move(prepared));
  }
  outcome.get();
}

void rpc_thread::run(const rpc_server& first, const rpc::server_options& options,
                     const rpc::server::setup& prepare, std::promise<void> prepared) {
  const loop_handle first_loop = first.owner.handle();
  std::optional<loop> own;
  std::unique_ptr<rpc::server> server;
  try {
    own.emplace(core_of(first.owner).options());
    server.reset(new rpc::server(std::make_shared<rpc_server>(*own, options, first.group)));
    prepare(*server, *own);
  } catch (...) {
    return prepared.set_exception(std::current_exception());
  }
  server->core_->sealed = true;
  server_ = server->core_;
  loop_ = own->handle();
  prepared.set_value();
  while (!stopping_.is_set()) {
    try {
      static_cast<void>(own->run(stopping_.wait()));
    } catch (...) {
      // What its tasks throw comes from the first loop's `run`.
      had_memory([&] {
        first_loop.post([thrown = std::current_exception()] { std::rethrow_exception(thrown); });
      });
    }
  }
}

task<> rpc_thread::serve(listener_share share) {
  struct stopper {
    ~stopper() { source.request_stop(); }
    std::stop_source source;
  } stop;
  oneshot<> ended;
  loop_.post([this, share, token = stop.source.get_token(), sender = ended.sender()]() mutable {
    const server_core core = server_.lock();
    core->owner.spawn(serve_share(core, share, token, std::move(sender)));
  });
  static_cast<void>(co_await ended.wait());
  // If that was cancelled, the other loop still has handlers to end.
  stop.source.request_stop();
  static_cast<void>(co_await shield(ended.wait()));
}

}  // namespace rdmio::detail
