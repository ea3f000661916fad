#include "engine/peer_handle.hpp"

#include <unordered_set>

#include "engine/engine_session.hpp"
#include "engine/lease_token.hpp"

namespace rdmio {
namespace detail {
namespace {

/// A job that keeps the connection open.
std::shared_ptr<engine_job> job_on(const std::shared_ptr<peer_handle>& peer) {
  auto job = std::make_shared<engine_job>(engine_job::kind::work);
  job->keep(peer);
  return job;
}

/// An engine may use its own lease. A block that is both a source and a destination would then
/// bring whichever of its contents the timing gave.
result<void> check_overlap(engine_core& engine, const lease_token& token, const block_set& ours) {
  const auto lease = engine.find_lease(token);
  const auto theirs = lease ? lease->blocks().value_or(nullptr) : nullptr;
  if (!theirs || theirs->pool != ours.pool || theirs->numbers.size() != ours.numbers.size())
    return {};
  std::unordered_set<std::int64_t> moved;
  // A block that is copied onto itself does not change.
  for (std::size_t i = 0; i < ours.numbers.size(); ++i) {
    if (ours.numbers[i] != theirs->numbers[i]) moved.insert(theirs->numbers[i]);
  }
  for (std::size_t i = 0; i < ours.numbers.size(); ++i) {
    const std::int64_t block = ours.numbers[i];
    if (block != theirs->numbers[i] && moved.contains(block))
      return bad_argument("block " + std::to_string(block) + " is both a source and a destination");
  }
  return {};
}

}  // namespace

peer_handle::peer_handle(std::shared_ptr<session_port> to, const connection& link, bool dialled)
    : port(std::move(to)),
      address(link.peer_address()),
      identity(link.peer_identity()),
      transport(link.transport()),
      max_message_size(link.max_message_size() - sizeof(engine_frame_header)),
      dialled_(dialled) {}

peer_handle::~peer_handle() {
  if (!dialled_ || !port->engine->usable()) return;
  port->thread.post([to = port] {
    if (to->session != nullptr) to->session->close();
  });
}

}  // namespace detail

engine_operation<> engine_peer::start(rights what, const engine_pool& local, block_list blocks,
                                      std::span<const std::byte> token, gpu_stream after) const {
  using namespace detail;
  const std::string_view doing = what == rights::read ? "cannot read" : "cannot write";
  const auto refuse = [&](const error& why) { return failed_operation(why.with_context(doing)); };
  const std::shared_ptr<session_port>& port = handle_->port;
  const std::shared_ptr<pool_core>& pool = local.handle_->core;
  if (const auto open = port->engine->usable(); !open) return refuse(open.error());
  if (pool->engine != port->engine)
    return refuse({errc::invalid_argument, "the pool belongs to another engine than the peer"});
  const auto parsed = parse_token(token);
  if (!parsed) return refuse(parsed.error());
  auto selected = pool->select(std::move(blocks), what == rights::read, after);
  if (!selected) return refuse(selected.error());
  if (const auto apart = check_overlap(*port->engine, *parsed, **selected); !apart)
    return refuse(apart.error());

  auto job = job_on(handle_);
  port->thread.post([port, doing,
                     order = transfer_start{engine_promise(job), what, *parsed, pool,
                                            std::move(*selected)}]() mutable {
    if (port->session != nullptr) return port->session->transfers().start(std::move(order));
    order.done.set(result<void>(std::unexpect, port->cause.with_context(doing)));
  });
  return engine_operation<>(std::move(job));
}

engine_operation<> engine_peer::read(const engine_pool& into, block_list blocks,
                                     std::span<const std::byte> token, gpu_stream after) const {
  return start(rights::read, into, std::move(blocks), token, after);
}

engine_operation<> engine_peer::write(const engine_pool& from, block_list blocks,
                                      std::span<const std::byte> token, gpu_stream after) const {
  return start(rights::write, from, std::move(blocks), token, after);
}

engine_operation<> engine_peer::send(std::span<const std::byte> bytes, gpu_stream after,
                                     std::shared_ptr<void> owner) const {
  using namespace detail;
  const std::shared_ptr<session_port>& port = handle_->port;
  if (const auto open = port->engine->usable(); !open) return failed_operation(open.error());
  if (bytes.size() > max_message_size()) {
    return failed_operation({errc::too_large, "cannot send " + counted(bytes.size(), "byte") +
                                                  ": max_message_size allows " +
                                                  std::to_string(max_message_size())});
  }
  const auto location = bytes.empty() ? result<memory_location>() : locate(bytes.data());
  if (!location) return failed_operation(location.error().with_context("cannot send"));
  auto job = job_on(handle_);
  outgoing_message next{.done = engine_promise(job)};
  if (location->gpu || after.is_named()) {
    auto written = gpu_fence::record(bytes, after);
    if (!written) return failed_operation(written.error().with_context("cannot send"));
    next.owner = std::move(owner);
    next.borrowed = bytes;
    next.written = std::move(*written);
  } else {
    next.copy.assign(bytes.begin(), bytes.end());
  }
  port->thread.post([port, next = std::move(next)]() mutable {
    if (port->session != nullptr) return port->session->messages().send(std::move(next));
    next.done.set(result<void>(std::unexpect, port->cause.with_context("cannot send")));
  });
  return engine_operation<>(std::move(job));
}

engine_operation<engine_message> engine_peer::receive() const {
  const detail::session_port& port = *handle_->port;
  if (port.engine->inherited())
    return detail::failed_operation<engine_message>(detail::engine_inherited());
  return port.inbox->take(handle_);
}

engine_operation<> engine_peer::close() const {
  using namespace detail;
  const std::shared_ptr<session_port>& port = handle_->port;
  if (const auto open = port->engine->usable(); !open) return failed_operation(open.error());
  auto job = std::make_shared<engine_job>(engine_job::kind::work);
  job->keep(std::make_shared<stop_link>(job->stop(), port->abort));
  port->thread.post([port, done = engine_promise(job)]() mutable {
    if (port->outcome) return done.set(*port->outcome);
    port->closers.push_back(std::move(done));
    if (port->session != nullptr) port->session->close();
  });
  return engine_operation<>(std::move(job));
}

const std::string& engine_peer::address() const noexcept { return handle_->address; }
const std::string& engine_peer::identity() const noexcept { return handle_->identity; }
const transport_info& engine_peer::transport() const noexcept { return handle_->transport; }
std::size_t engine_peer::max_message_size() const noexcept { return handle_->max_message_size; }

}  // namespace rdmio
