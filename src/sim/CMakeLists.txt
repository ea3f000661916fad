# Always static: a definition in the program itself wins over every shared library's.
add_library(rdmio_sim STATIC
  address.cpp buffer.cpp cm_address.cpp cm_channel.cpp cm_connection.cpp cm_wire.cpp
  completion.cpp device.cpp fabric.cpp faults.cpp memory.cpp post.cpp profile.cpp queue_pair.cpp
  queue_pair_state.cpp ready_flag.cpp requester.cpp responder.cpp shared_queue.cpp
  device_writes.cpp late_writes.cpp timed_wire.cpp world.cpp)
add_library(rdmio::sim ALIAS rdmio_sim)
set_target_properties(rdmio_sim PROPERTIES EXPORT_NAME sim POSITION_INDEPENDENT_CODE ON)
target_compile_features(rdmio_sim PUBLIC cxx_std_23)
target_compile_options(rdmio_sim PRIVATE -fno-semantic-interposition)
target_include_directories(rdmio_sim
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${PROJECT_SOURCE_DIR}/src)
# rdma-core still supplies the headers, and the functions that only name a constant.
target_link_libraries(rdmio_sim PUBLIC PkgConfig::rdmio_rdma_core Threads::Threads)

# Taking the whole archive, ahead of every library, makes the link order irrelevant. Exporting the
# symbols lets a shared librdmio find them.
target_link_options(rdmio_sim INTERFACE
  "LINKER:--whole-archive,$<TARGET_FILE:rdmio::sim>,--no-whole-archive"
  "LINKER:--export-dynamic-symbol=ibv_*,--export-dynamic-symbol=_ibv_*"
  "LINKER:--export-dynamic-symbol=rdma_*")

if(NOT PROJECT_IS_TOP_LEVEL AND NOT RDMIO_INSTALL)
  set_target_properties(rdmio_sim PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
