target_sources(rdmio PRIVATE
  connect.cpp connection.cpp listener.cpp listener_core.cpp listener_group.cpp loop.cpp
  loop_memory.cpp prometheus_text.cpp signal_set.cpp)
