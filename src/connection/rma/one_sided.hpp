#pragma once

#include "connection/rma/bulk_channel.hpp"
#include "connection/rma/exposed_windows.hpp"
#include "connection/rma/requester.hpp"
#include "connection/rma/responder.hpp"

namespace rdmio::detail {

/// All that a connection has for one-sided operations. It is made on first use.
struct one_sided {
  one_sided(connection_context& owner, sender& messages);

  /// For the frame types from `expose` to `answer`, and from `bulk` to `landed`.
  result<void> on_frame(frame_header header, byte_view payload, bool keys_work);
  /// It may end the connection.
  void on_path_lost() noexcept;
  result<void> pump() noexcept;
  /// Whether ending the connection now would cut none of this end's work short.
  bool idle() const noexcept { return requests.idle() && ours.settled(); }
  void stop(const error& cause) noexcept;

  connection_context& context;
  sender& output;
  exposed_windows ours;
  peer_windows theirs;
  requester requests;
  responder answers;
  bulk_channel bulk;
  /// Holds the `end` frame of a closing connection back, on which the peer is likely to close its
  /// windows.
  request closing_barrier{nullptr, request::kind::barrier};
  /// Runs while the path is about to be stopped.
  timer stop_timer;
  operation_node pump_later;

 private:
  bool answers_first_ = false;
};

}  // namespace rdmio::detail
