add_library(rdmio)
add_library(rdmio::rdmio ALIAS rdmio)
target_compile_features(rdmio PUBLIC cxx_std_23)
target_include_directories(rdmio
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(rdmio PUBLIC PkgConfig::rdmio_rdma_core Threads::Threads)
# The headers inline parts of `detail`, so the binary interface lasts only for a minor version.
set_target_properties(rdmio PROPERTIES POSITION_INDEPENDENT_CODE ON VERSION ${PROJECT_VERSION}
                                       SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
# Pairing neighbouring counters into vectors costs the fast path more than it saves.
target_compile_options(rdmio PRIVATE -fno-semantic-interposition -fno-tree-slp-vectorize)
if(BUILD_SHARED_LIBS)
  include(${PROJECT_SOURCE_DIR}/cmake/exports.cmake)
endif()
if(RDMIO_PRECOMPILE_HEADERS)
  target_precompile_headers(rdmio PRIVATE <rdmio/rdmio.hpp> <algorithm> <deque> <mutex> <thread>)
endif()

# One folder for each layer, lowest first.
add_subdirectory(base)
add_subdirectory(loop)
add_subdirectory(verbs)
add_subdirectory(memory)
add_subdirectory(wire)
add_subdirectory(transport)
add_subdirectory(path)
add_subdirectory(connection)
add_subdirectory(api)
add_subdirectory(rpc)
add_subdirectory(engine)

# One translation unit for each layer, and one for each transport.
set_target_properties(rdmio PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources rdmio SOURCES)
foreach(source IN LISTS sources)
  cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE path)
  string(REGEX MATCH "^(transport/)?([a-z]+)/" folders ${path})
  set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${CMAKE_MATCH_2})
endforeach()

add_subdirectory(c)
if(RDMIO_BUILD_COMMAND)
  add_subdirectory(cli)
endif()
add_subdirectory(sim)
