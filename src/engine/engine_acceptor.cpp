#include "engine/engine_acceptor.hpp"

#include "engine/engine_session.hpp"
#include "engine/engine_url.hpp"

namespace rdmio {
namespace detail {
namespace {

/// What is kept of peers that have left before they were accepted. A program that only lends
/// blocks never accepts.
constexpr std::size_t most_departed_peers = 1024;
constexpr std::size_t most_departed_bytes = std::size_t{256} << 20;

}  // namespace

/// Accepts fail when it goes, even with a task that has never run.
struct engine_acceptor::listener_part {
  listener_part(listener made, std::shared_ptr<engine_mailbox<engine_peer>> peers) noexcept
      : own(std::move(made)), unaccepted(std::move(peers)) {}
  ~listener_part() { unaccepted->end(engine_closed()); }

  listener own;
  std::shared_ptr<engine_mailbox<engine_peer>> unaccepted;
};

result<engine_listener> engine_acceptor::open(const std::shared_ptr<engine_core>& engine,
                                              std::string_view url, listen_options options) {
  if (const auto open = engine->usable(); !open) return std::unexpected(open.error());
  nonblocking_scope::forbid();
  options.connection = with_frame_room(url, options.connection);
  // Here, since a slow name server would hold up a loop's revokes and timers.
  const auto urls = look_up_url(url);
  if (!urls) return std::unexpected(urls.error().with_context("cannot listen"));
  const duration hello_timeout = time_in_url(url, "handshake_timeout", options.handshake_timeout);
  // A port that is free on one address may be taken on the next.
  for (int tries = urls->size() > 1 && port_in_url(url) == "0" ? 16 : 1;;) {
    const auto self = std::make_shared<engine_acceptor>(engine, hello_timeout);
    const auto started = self->listen_on_all(*urls, options);
    if (started) return engine_listener(self);
    self->close();
    if (--tries == 0 || started.error() != errc::address_in_use)
      return std::unexpected(started.error());
  }
}

/// On those that this host has, all with one port.
result<void> engine_acceptor::listen_on_all(const std::vector<std::string>& urls,
                                            const listen_options& options) {
  result<void> first_failure;
  for (const std::string& each : urls) {
    const std::string url = parts_.empty() ? each : url_with_port(each, port_in_url(address_));
    std::optional<listener_share> share;
    for (const auto& thread : engine_->threads()) {
      auto added = thread->call([&] { return add_part(*thread, share, url, options); });
      if (added) continue;
      // Moving on from a taken address would hide a second server behind the same name.
      if (share || added.error() == errc::address_in_use || added.error() == errc::no_resources)
        return added;
      if (first_failure) first_failure = added;
      break;
    }
  }
  return parts_.empty() ? first_failure : result<void>();
}

result<void> engine_acceptor::add_part(engine_thread& thread, std::optional<listener_share>& share,
                                       std::string_view url, const listen_options& options) {
  auto made = share ? listen(thread.owner(), *share) : listen(thread.owner(), url, options);
  if (!made) return std::unexpected(made.error());
  if (!share) share = made->share();
  if (parts_.empty()) address_ = made->address();
  auto part = std::make_shared<listener_part>(std::move(*made), unaccepted_);
  parts_.emplace_back(&thread, part);
  thread.spawn(take_clients(shared_from_this(), thread, std::move(part)));
  return {};
}

task<> engine_acceptor::take_clients(std::shared_ptr<engine_acceptor> self, engine_thread& thread,
                                     std::shared_ptr<listener_part> part) {
  while (true) {
    auto client = co_await part->own.accept().stop_on(thread.closing());
    if (!client) {
      if (client.error() != errc::cancelled) self->unaccepted_->end(client.error());
      co_return;
    }
    thread.spawn(serve(self, thread, std::move(*client)));
  }
}

task<> engine_acceptor::serve(std::shared_ptr<engine_acceptor> self, engine_thread& thread,
                              connection client) {
  const std::string address = client.peer_address();
  engine_session session(self->engine_, thread, std::move(client));
  auto peer = co_await session.greet(false).timeout(self->hello_timeout_).stop_on(thread.closing());
  if (!peer) {
    if (peer.error() != errc::cancelled)
      thread.warn(address + " is not served: " + peer.error().message());
    co_return;
  }
  session.answer();
  self->unaccepted_->put(engine_peer(std::move(*peer)));
  co_await session.run();
  self->forget_old_peers(thread);
}

void engine_acceptor::forget_old_peers(const engine_thread& thread) {
  std::size_t peers = 0;
  std::size_t bytes = 0;
  std::size_t with_messages = 0;
  unaccepted_->drop_if([&](const engine_peer& each) {
    const session_port& port = *each.handle_->port;
    if (!port.has_ended) return false;
    const std::size_t unread = port.inbox->weight();
    bytes += unread;
    ++peers;
    const bool is_dropped =
        peers > 1 && (peers > most_departed_peers || bytes > most_departed_bytes);
    if (is_dropped && unread > 0) ++with_messages;
    return is_dropped;
  });
  if (with_messages > 0) {
    thread.warn("dropped the messages of " + counted(with_messages, "peer") +
                " that had left, and that nobody had accepted");
  }
}

engine_operation<engine_peer> engine_acceptor::accept() {
  if (const auto open = engine_->usable(); !open)
    return failed_operation<engine_peer>(open.error());
  return unaccepted_->take();
}

void engine_acceptor::close() {
  if (engine_->inherited()) return;
  unaccepted_->end({errc::closed, "the listener has been closed"});
  unaccepted_->drop_if([](const engine_peer& /*each*/) { return true; });
  for (const auto& each : parts_) {
    static_cast<void>(each.first->call([&] {
      if (const auto part = each.second.lock()) part->own.close();
      return true;
    }));
  }
}

}  // namespace detail

const std::string& engine_listener::address() const noexcept { return core_->address(); }
engine_operation<engine_peer> engine_listener::accept() const { return core_->accept(); }
void engine_listener::close() const { core_->close(); }

}  // namespace rdmio
