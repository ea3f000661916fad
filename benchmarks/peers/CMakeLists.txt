# The programs that `scripts/compare peers` runs beside rdmio. They are a project of their own, so
# that nothing else needs these libraries.
cmake_minimum_required(VERSION 3.25)
project(rdmio_peers C CXX)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra)

find_package(CapnProto 1 CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(iceoryx_posh 2 CONFIG REQUIRED)
find_package(ZeroMQ CONFIG REQUIRED)
file(WRITE ${PROJECT_BINARY_DIR}/versions "gRPC ${gRPC_VERSION}, Cap'n Proto ${CapnProto_VERSION}, "
           "ZeroMQ ${ZeroMQ_VERSION}, iceoryx ${iceoryx_posh_VERSION}\n")

add_library(harness OBJECT harness.cpp)
target_include_directories(harness PUBLIC ../../include ../../src)
target_include_directories(harness SYSTEM PUBLIC ${PROJECT_BINARY_DIR})

add_custom_command(
  OUTPUT echo.pb.cc echo.grpc.pb.cc
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out=. --grpc_out=.
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin> echo.proto
  DEPENDS echo.proto)
add_executable(grpc_peer grpc_peer.cpp echo.pb.cc echo.grpc.pb.cc)
target_link_libraries(grpc_peer PRIVATE harness gRPC::grpc++)
# conda-forge's gRPC needs the newer C++ library that lies beside it.
target_link_directories(grpc_peer PRIVATE $<TARGET_FILE_DIR:gRPC::grpc++>)

capnp_generate_cpp(capnp_sources capnp_headers echo.capnp)
add_executable(capnp_peer capnp_peer.cpp ${capnp_sources})
target_link_libraries(capnp_peer PRIVATE harness CapnProto::capnp-rpc)
target_link_directories(capnp_peer PRIVATE $<TARGET_FILE_DIR:CapnProto::capnp-rpc>)

add_executable(zeromq_peer zeromq_peer.cpp)
target_link_libraries(zeromq_peer PRIVATE harness libzmq)

add_executable(iceoryx_peer iceoryx_peer.cpp)
target_link_libraries(iceoryx_peer PRIVATE harness iceoryx_posh::iceoryx_posh)
