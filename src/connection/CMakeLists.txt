target_sources(rdmio PRIVATE
  connect.cpp connection.cpp connection_core.cpp control_outbox.cpp handshake.cpp
  handshake_codec.cpp listener.cpp listener_core.cpp listener_group.cpp listening.cpp
  message_queue.cpp path_choice.cpp reassembly_budget.cpp receiver.cpp sender.cpp settings.cpp)

target_sources(rdmio PRIVATE
  atomic_claim.cpp exposed_windows.cpp fetcher.cpp lender.cpp one_sided.cpp peer_windows.cpp requester.cpp
  responder.cpp transfer_codec.cpp user_transfer.cpp window.cpp)

target_sources(rdmio PRIVATE census.cpp prometheus_text.cpp)
