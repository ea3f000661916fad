target_sources(rdmio PRIVATE
  connection.cpp connection_core.cpp control_outbox.cpp message_queue.cpp reassembly_budget.cpp
  receiver.cpp receiver_large.cpp receiver_window.cpp sender.cpp sender_announced.cpp
  sender_window.cpp window_budget.cpp
  opening/connect.cpp opening/handshake.cpp opening/handshake_codec.cpp opening/listener.cpp
  opening/listener_core.cpp opening/listener_group.cpp opening/listening.cpp
  opening/path_choice.cpp opening/settings.cpp
  rendezvous/rendezvous_receiver.cpp rendezvous/rendezvous_sender.cpp
  rma/atomic_claim.cpp rma/exposed_windows.cpp rma/one_sided.cpp rma/peer_windows.cpp
  rma/requester.cpp rma/responder.cpp rma/transfer_codec.cpp rma/user_transfer.cpp rma/window.cpp
  stats/prometheus_text.cpp stats/stats_registry.cpp)
