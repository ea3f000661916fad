target_sources(rdmio PRIVATE
  link.cpp socket_acceptor.cpp
  rdma/rdma_transport.cpp
  shm/shm_link.cpp shm/shm_mapping.cpp shm/shm_setup.cpp shm/shm_transport.cpp
  tcp/tcp_link.cpp tcp/tcp_liveness.cpp tcp/tcp_transport.cpp)
