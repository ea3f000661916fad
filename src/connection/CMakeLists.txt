target_sources(rdmio PRIVATE
  connection.cpp connection_core.cpp control_outbox.cpp message_queue.cpp reassembly_budget.cpp
  receiver.cpp receiver_large.cpp receiver_window.cpp sender.cpp sender_announced.cpp
  sender_window.cpp window_budget.cpp
  opening/connect.cpp opening/handshake.cpp opening/handshake_codec.cpp opening/listener.cpp
  opening/listener_core.cpp opening/listener_group.cpp opening/listening.cpp
  opening/path_choice.cpp opening/settings.cpp
  stats/census.cpp stats/prometheus_text.cpp
  transfers/atomic_claim.cpp transfers/exposed_windows.cpp transfers/fetcher.cpp
  transfers/lender.cpp transfers/one_sided.cpp transfers/peer_windows.cpp transfers/requester.cpp
  transfers/responder.cpp transfers/transfer_codec.cpp transfers/user_transfer.cpp
  transfers/window.cpp)
