#include <rdmio/engine.hpp>

#include "engine/engine_acceptor.hpp"
#include "engine/engine_session.hpp"
#include "engine/engine_url.hpp"
#include "engine/pool_core.hpp"

namespace rdmio {
namespace detail {
namespace {

task<> dial_engine(std::shared_ptr<engine_core> engine, engine_thread& thread,
                   task<result<connection>> connecting, duration timeout,
                   std::optional<engine_promise> done) {
  const std::stop_source stop;
  const stop_link with_operation(done->stop(), stop);
  const stop_link with_engine(thread.closing(), stop);
  const auto fail = [&](const error& why) {
    done->set(
        result<void>(std::unexpect, thread.closing().stop_requested() ? engine_closed() : why));
  };
  const time_point began = thread.owner().now();
  auto link = co_await std::move(connecting).stop_on(stop.get_token());
  if (!link) co_return fail(link.error());
  const std::string address = link->peer_address();
  engine_session session(std::move(engine), thread, std::move(*link));
  const duration left = std::max(timeout - (thread.owner().now() - began), duration::zero());
  auto peer = co_await session.greet(true).timeout(left).stop_on(stop.get_token());
  if (!peer) co_return fail(peer.error().with_context("no engine has answered at " + address));
  done->set(result<engine_peer>(std::in_place, std::move(*peer)));
  done.reset();
  co_await session.run();
}

}  // namespace
}  // namespace detail

engine::engine() : engine(engine_options()) {}

engine::engine(const engine_options& options)
    : core_(std::make_shared<detail::engine_core>(options)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only in a callback, where it would deadlock
engine::~engine() {
  if (!core_->inherited()) {
    core_->close();
    return;
  }
  // A forked child has none of the threads, which may have been changing anything. So one share is
  // never given up.
  union kept_for_good {
    ~kept_for_good() {}  // NOLINT(modernize-use-equals-default): that would be deleted
    std::shared_ptr<detail::engine_core> core;
  };
  const kept_for_good kept{core_};
}

result<engine_listener> engine::listen(std::string_view url, const listen_options& options) const {
  return detail::engine_acceptor::open(core_, url, options);
}

engine_operation<engine_peer> engine::connect(std::string_view url,
                                              const connect_options& options) const {
  using namespace detail;
  if (const auto open = core_->usable(); !open) return failed_operation<engine_peer>(open.error());
  connect_options widened = options;
  widened.connection = with_frame_room(url, options.connection);
  auto job = std::make_shared<engine_job>(engine_job::kind::work);
  engine_thread& thread = core_->next_peer_thread();
  // It waits until `connect` has copied the text that the options point to.
  const auto started = thread.call([&] {
    thread.spawn(dial_engine(core_, thread, rdmio::connect(thread.owner(), url, widened),
                             time_in_url(url, "timeout", options.timeout), engine_promise(job)));
    return true;
  });
  if (!started) job->complete(std::unexpected(started.error()));
  return engine_operation<engine_peer>(std::move(job));
}

engine_operation<engine_pool> engine::register_pool(const std::vector<pool_region>& regions,
                                                    std::size_t block_bytes,
                                                    pool_options options) const {
  return detail::pool_core::open(core_, regions, block_bytes, std::move(options));
}

result<std::map<std::string, std::uint64_t>> engine::counters() const { return core_->count(); }
void engine::close() const { core_->close(); }
bool engine::poll() const { return !core_->inherited() && core_->threads()[0]->poll(); }

}  // namespace rdmio
