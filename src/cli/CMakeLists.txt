find_package(CLI11 2.1 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.11 REQUIRED)

# A library, so that tests can run both ends on simulated cards.
add_library(rdmio_subcommands STATIC
  client.cpp console.cpp devices.cpp json.cpp keygen.cpp ping.cpp placement.cpp serve.cpp
  service.cpp
  bench/bench.cpp bench/one_sided.cpp bench/rpc_workload.cpp bench/workloads.cpp memory_services.cpp
  pipe/io_thread.cpp pipe/pipe.cpp pipe/progress.cpp pipe/standard_io.cpp pipe/transfer.cpp)
target_include_directories(rdmio_subcommands PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(rdmio_subcommands PUBLIC RDMIO_VERSION="${PROJECT_VERSION}")
target_link_libraries(rdmio_subcommands
  PUBLIC rdmio::rdmio fmt::fmt PRIVATE nlohmann_json::nlohmann_json OpenSSL::SSL OpenSSL::Crypto)

add_executable(rdmio_command arguments.cpp main.cpp)
target_link_libraries(rdmio_command PRIVATE rdmio_subcommands CLI11::CLI11)
set_target_properties(rdmio_command PROPERTIES OUTPUT_NAME rdmio)

# These two run once, and optimising their headers would only slow the build.
set_source_files_properties(arguments.cpp json.cpp PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")
# The measured loops. In one unit with all the rest, g++ runs out of its allowance for inlining.
set_source_files_properties(serve.cpp bench/workloads.cpp bench/rpc_workload.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_subdirectory(doctor)
add_subdirectory(gpu)
add_subdirectory(verify)
if(BUILD_SHARED_LIBS)
  rdmio_link_internals(.)
endif()
