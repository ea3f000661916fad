target_sources(rdmio PRIVATE
  descriptor_waits.cpp frame_cache.cpp frame_reserve.cpp inbox.cpp log_queue.cpp loop.cpp
  loop_core.cpp reactor.cpp task_group.cpp timer_queue.cpp workers.cpp)
