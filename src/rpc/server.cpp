#include <rdmio/rpc/server.hpp>

#include <stdexcept>

#include "api/listener_core.hpp"
#include "base/text.hpp"
#include "rpc/rpc_thread.hpp"
#include "rpc/serving.hpp"

namespace rdmio::rpc {
namespace {

constexpr std::size_t most_loops = 1024;

task<result<>> at_home(const detail::server_core& core, task<result<>> work) {
  work.set_home(detail::core_of(core->owner));
  return work;
}

void check_unsealed(const detail::rpc_server& core) {
  if (core.sealed)
    throw std::logic_error("rdmio: add a server's methods and hooks in its setup function");
}

}  // namespace

server::server(std::shared_ptr<detail::rpc_server> core) noexcept : core_(std::move(core)) {}

server::server(loop& owner, const server_options& options) {
  if (options.max_handlers == 0 || options.max_bytes_per_client == 0 || options.max_bytes == 0)
    throw std::invalid_argument(
        "rdmio: max_handlers, max_bytes and max_bytes_per_client must be at least 1");
  if (options.max_calls_per_client == 0 || options.max_calls_per_client > detail::most_rpc_calls)
    throw std::invalid_argument("rdmio: max_calls_per_client must be 1 to 65,536");
  core_ = std::make_shared<detail::rpc_server>(owner, options,
                                               std::make_shared<detail::server_group>());
}

server::server(loop& owner, std::size_t loops, const setup& prepare, const server_options& options)
    : server(owner, options) {
  if (loops == 0 || loops > most_loops || !prepare)
    throw std::invalid_argument("rdmio: a server needs 1 to 1,024 loops, and a setup for them");
  if (loops > 1 && detail::core_of(owner).options().clock != nullptr)
    throw std::invalid_argument("rdmio: a loop with a clock of its own cannot share a server");
  prepare(*this, owner);
  core_->sealed = true;
  while (core_->threads.size() + 1 < loops) core_->threads.emplace_back(*core_, options, prepare);
}

server::~server() {
  // A forked child has no such threads, and must not join them.
  if (core_->group->made.inherited() && !core_->threads.empty()) {
    static_cast<void>(new (std::nothrow) detail::server_core(std::move(core_)));
    return;
  }
  // Their handlers must not outlive what the program has made before the server.
  for (const detail::rpc_thread& each : core_->threads) each.stop();
  for (detail::rpc_thread& each : core_->threads) each.join();
}

void server::add(std::string_view method, handler answer) {
  check_unsealed(*core_);
  const std::string name = "rdmio: the method " + detail::quote(method);
  if (method.empty() || method.size() > max_method_size)
    throw std::invalid_argument(name + " needs a name of 1 to 255 bytes");
  if (!answer) throw std::invalid_argument(name + " needs a handler");
  if (core_->methods.contains(method))
    throw std::invalid_argument(name + " has been added already");
  core_->methods.try_emplace(std::string(method), std::move(answer),
                             core_->group->add_counters(method));
}

void server::set_hook(bool connecting, detail::rpc_hook hook) {
  check_unsealed(*core_);
  detail::rpc_hook& place = connecting ? core_->on_connect : core_->on_disconnect;
  if (place) throw std::logic_error("rdmio: the server has that hook already");
  place = std::move(hook);
}

task<result<>> server::serve(listener& source) {
  return at_home(
      core_, detail::serve_listener(core_, detail::listener_core::watch(source), source.share()));
}

task<result<>> server::serve(connection peer) {
  return at_home(core_, detail::serve_one(core_, std::move(peer)));
}

task<result<>> server::drain(detail::any_duration limit) {
  return at_home(core_, detail::drain_server(core_, limit.value));
}

std::size_t server::clients() const noexcept { return core_->group->clients; }

std::vector<method_stats> server::stats() const { return core_->group->stats(); }

}  // namespace rdmio::rpc
