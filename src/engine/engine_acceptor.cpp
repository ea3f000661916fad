#include "engine/engine_acceptor.hpp"

#include "engine/engine_session.hpp"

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
  options.connection = with_frame_room(url, options.connection);
  const auto self = std::make_shared<engine_acceptor>(engine, options.handshake_timeout);
  std::optional<listener_share> share;
  for (const auto& thread : engine->threads()) {
    const auto joined = thread->call([&]() -> result<void> {
      auto made = share ? listen(thread->owner(), *share) : listen(thread->owner(), url, options);
      if (!made) return std::unexpected(made.error());
      if (!share) {
        share = made->share();
        self->address_ = made->address();
      }
      auto part = std::make_shared<listener_part>(std::move(*made), self->unaccepted_);
      self->parts_.push_back(part);
      thread->spawn(take_clients(self, *thread, std::move(part)));
      return {};
    });
    if (joined) continue;
    self->close();
    return std::unexpected(joined.error());
  }
  return engine_listener(self);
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
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    static_cast<void>(engine_->threads()[i]->call([&] {
      if (const auto part = parts_[i].lock()) part->own.close();
      return true;
    }));
  }
}

}  // namespace detail

const std::string& engine_listener::address() const noexcept { return core_->address(); }
engine_operation<engine_peer> engine_listener::accept() const { return core_->accept(); }
void engine_listener::close() const { core_->close(); }

}  // namespace rdmio
