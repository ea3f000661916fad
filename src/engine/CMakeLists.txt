target_sources(rdmio PRIVATE
  block_cursor.cpp block_stream.cpp engine.cpp engine_acceptor.cpp engine_core.cpp engine_frame.cpp
  engine_job.cpp engine_queue.cpp engine_session.cpp engine_thread.cpp engine_url.cpp
  lease_core.cpp lease_token.cpp message_channel.cpp peer_handle.cpp pool_core.cpp
  transfer_client.cpp transfer_server.cpp)
