target_sources(rdmio PRIVATE
  client.cpp rpc_client.cpp rpc_server.cpp rpc_session.cpp rpc_wire.cpp served_call.cpp server.cpp)
