#pragma once

#include <rdmio/connection.hpp>
#include <rdmio/engine/peer.hpp>

#include "engine/engine_core.hpp"
#include "engine/engine_mailbox.hpp"

namespace rdmio::detail {

class engine_session;

/// The way from any thread to a session, which it may outlive.
struct session_port {
  session_port(std::shared_ptr<engine_core> owner, engine_thread& home) noexcept
      : engine(std::move(owner)), thread(home) {}

  const std::shared_ptr<engine_core> engine;
  engine_thread& thread;
  std::shared_ptr<engine_mailbox<engine_message>> inbox;
  std::atomic<bool> has_ended = false;

  // For the loop's thread.
  /// Null once it takes no more work.
  engine_session* session = nullptr;
  /// Why not.
  error cause = errc::closed;
  /// How the connection has ended, once it has.
  std::optional<result<void>> outcome;
  std::vector<engine_promise> closers;
  std::stop_source abort;
};

/// What the copies of an `engine_peer` share.
class peer_handle {
 public:
  peer_handle(std::shared_ptr<session_port> to, const connection& link, bool dialled);
  peer_handle(const peer_handle&) = delete;
  ~peer_handle();

  const std::shared_ptr<session_port> port;
  const std::string address;
  const std::string identity;
  const transport_info transport;
  const std::size_t max_message_size;

 private:
  bool dialled_;
};

}  // namespace rdmio::detail
