target_sources(rdmio PRIVATE
  client.cpp rpc_call.cpp rpc_client.cpp rpc_connection.cpp rpc_dialler.cpp rpc_server.cpp
  rpc_session.cpp rpc_session_life.cpp rpc_thread.cpp rpc_wire.cpp served_call.cpp server.cpp
  serving.cpp)
