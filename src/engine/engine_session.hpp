#pragma once

#include "engine/message_channel.hpp"
#include "engine/peer_handle.hpp"
#include "engine/transfer_client.hpp"
#include "engine/transfer_server.hpp"

namespace rdmio::detail {

/// One connection between two engines, from the hellos to its end. It belongs to its loop's thread.
class engine_session {
 public:
  engine_session(std::shared_ptr<engine_core> engine, engine_thread& thread, connection link);
  engine_session(const engine_session&) = delete;
  ~engine_session();

  /// The client speaks first. The server's `answer` follows once the program can accept the peer.
  task<result<std::shared_ptr<peer_handle>>> greet(bool as_client);
  void answer() { stream_.post({engine_frame_kind::server_hello, 0, engine_protocol_version}); }
  /// Serves the connection until it has ended.
  task<> run();
  /// Begins to end it in good order.
  void close() noexcept;

  transfer_client& transfers() noexcept { return client_; }
  message_channel& messages() noexcept { return messages_; }

 private:
  task<> read_frames();
  result<void> on_frame(const engine_frame& said);
  void stop_work(const error& cause) noexcept;
  void on_lost(const error& cause) noexcept;
  task<result<void>> say_goodbye();

  const std::shared_ptr<session_port> port_;
  /// Emptied by the destructor, since its tasks use the other members.
  std::optional<task_group> tasks_;
  block_stream stream_;
  transfer_client client_;
  transfer_server server_;
  message_channel messages_;
  const event ending_;
  /// What has ended the input.
  std::optional<error> lost_;
};

/// Leaves room in `max_message_size` for a frame's header.
connection_options with_frame_room(std::string_view url, connection_options options) noexcept;

}  // namespace rdmio::detail
