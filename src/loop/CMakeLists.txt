target_sources(rdmio PRIVATE
  descriptor_waits.cpp frame_cache.cpp frame_reserve.cpp inbox.cpp log_queue.cpp loop_core.cpp
  loop_handle.cpp offload.cpp reactor.cpp shared_wait.cpp sleep_operation.cpp task_group.cpp
  timer_queue.cpp workers.cpp)
