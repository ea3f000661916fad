# Programs for scripts/compare, which builds them when it needs them.
add_executable(bare_ring EXCLUDE_FROM_ALL bare_ring.cpp)

# The header comes with valgrind.
find_path(RDMIO_CALLGRIND_HEADERS valgrind/callgrind.h)
if(RDMIO_CALLGRIND_HEADERS)
  add_executable(message_cost EXCLUDE_FROM_ALL message_cost.cpp meter.cpp)
  target_include_directories(message_cost SYSTEM PRIVATE ${RDMIO_CALLGRIND_HEADERS})
  target_link_libraries(message_cost PRIVATE rdmio::sim rdmio::rdmio)
endif()
