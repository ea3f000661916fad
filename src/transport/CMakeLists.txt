target_sources(rdmio PRIVATE
  ip_socket.cpp link.cpp replay_log.cpp socket_acceptor.cpp rdma/card.cpp rdma/card_exposure.cpp rdma/card_path.cpp
  rdma/bulk_link.cpp rdma/card_trial.cpp rdma/offering_link.cpp rdma/partition.cpp rdma/tcp_port.cpp
  rdma/cm_failures.cpp rdma/completion_poller.cpp rdma/device_context.cpp rdma/pair_link.cpp
  rdma/rdma_acceptor.cpp rdma/rdma_addresses.cpp rdma/rdma_dial.cpp rdma/rdma_link.cpp
  rdma/rdma_link_lifetime.cpp rdma/receive_ledger.cpp rdma/receive_queue.cpp rdma/receive_ring.cpp
  rdma/send_queue.cpp rdma/sent_packets.cpp rdma/shared_receives.cpp rdma/qpid/qpid_link.cpp
  rdma/qpid/qpid_queues.cpp rdma/qpid/qpid_transport.cpp rdma/qpid/qpid_wire.cpp
  rdma/verbs_url/port_choice.cpp rdma/verbs_url/port_survey.cpp
  rdma/verbs_url/verbs_addresses.cpp tcp/tcp_link_lifetime.cpp rdma/verbs_url/verbs_transport.cpp
  shm/shm_link.cpp shm/shm_mapping.cpp shm/shm_path.cpp shm/shm_setup.cpp shm/shm_transport.cpp
  shm/shared_window.cpp shm/shm_users.cpp tcp/tcp_link.cpp tcp/tcp_liveness.cpp tcp/tcp_transport.cpp)
