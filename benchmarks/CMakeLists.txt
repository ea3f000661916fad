# Programs for scripts/compare, which builds them when it needs them.
add_executable(bare_ring EXCLUDE_FROM_ALL bare_ring.cpp)
add_executable(bare_copy EXCLUDE_FROM_ALL bare_copy.cpp)

# For scripts/compare-engine.
add_executable(engine_transfer EXCLUDE_FROM_ALL engine_transfer.cpp)
# It allocates GPU memory through what the library hides.
target_link_libraries(engine_transfer PRIVATE
  $<IF:$<BOOL:${BUILD_SHARED_LIBS}>,rdmio_internals,rdmio>)
target_include_directories(engine_transfer PRIVATE ${PROJECT_SOURCE_DIR}/src)

# Its time is simulated, so its figures repeat exactly and a test can hold them.
add_executable(line_rate line_rate.cpp)
target_link_libraries(line_rate PRIVATE rdmio::sim rdmio::rdmio)
add_test(NAME line_rate COMMAND line_rate 256 4096 5120)

# The header comes with valgrind.
find_path(RDMIO_CALLGRIND_HEADERS valgrind/callgrind.h)
if(RDMIO_CALLGRIND_HEADERS)
  add_executable(message_cost EXCLUDE_FROM_ALL message_cost.cpp meter.cpp)
  target_include_directories(message_cost SYSTEM PRIVATE ${RDMIO_CALLGRIND_HEADERS})
  target_link_options(message_cost PRIVATE LINKER:--wrap=ibv_open_device)
  target_link_libraries(message_cost PRIVATE rdmio::sim rdmio::rdmio)
endif()

add_executable(tls_cost EXCLUDE_FROM_ALL tls_cost.cpp)
target_link_libraries(tls_cost PRIVATE rdmio::sim rdmio::rdmio OpenSSL::SSL OpenSSL::Crypto)
