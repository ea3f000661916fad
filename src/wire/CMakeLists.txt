target_sources(rdmio PRIVATE
  handshake_codec.cpp rail_codec.cpp rdma_codec.cpp transfer_codec.cpp verbs_codec.cpp)
