target_sources(rdmio PRIVATE
  ip_socket.cpp link.cpp socket_acceptor.cpp
  rdma/card.cpp rdma/cm_failures.cpp rdma/completion_poller.cpp rdma/domain.cpp
  rdma/pair_link.cpp rdma/port_choice.cpp rdma/port_survey.cpp
  rdma/qpid_link.cpp rdma/qpid_queues.cpp rdma/qpid_transport.cpp rdma/qpid_wire.cpp
  rdma/receive_ledger.cpp rdma/shared_receives.cpp rdma/verbs_transport.cpp rdma/verbs_wire.cpp
  rdma/rdma_acceptor.cpp rdma/rdma_addresses.cpp rdma/rdma_dial.cpp rdma/rdma_link.cpp
  rdma/rdma_link_lifetime.cpp rdma/rdma_wire.cpp rdma/receive_queue.cpp rdma/send_queue.cpp
  rdma/card_exposure.cpp rdma/card_path.cpp shm/shm_path.cpp
  shm/shm_link.cpp shm/shm_mapping.cpp shm/shm_setup.cpp shm/shm_transport.cpp
  tcp/tcp_link.cpp tcp/tcp_liveness.cpp tcp/tcp_transport.cpp)
