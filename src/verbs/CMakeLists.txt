target_sources(rdmio PRIVATE
  cm_channel.cpp cm_id.cpp completions.cpp descriptor.cpp device.cpp failures.cpp memory.cpp
  names.cpp process.cpp queue_pair.cpp shared_contexts.cpp shared_receive_queue.cpp work_request.cpp)
