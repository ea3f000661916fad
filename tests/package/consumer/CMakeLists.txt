# A user's project. The tests put the README's example and examples/simulated_card.cpp beside it.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES CXX)

if(FETCH_FROM)
  include(FetchContent)
  FetchContent_Declare(rdmio GIT_REPOSITORY ${FETCH_FROM} GIT_TAG main)
  FetchContent_MakeAvailable(rdmio)
else()
  set(WANTED 0.2 CACHE STRING "The version to ask for")
  find_package(rdmio ${WANTED} REQUIRED)
endif()

include(CTest)
if(NOT BUILD_TESTING)
  message(FATAL_ERROR "rdmio has turned this project's tests off")
endif()

add_executable(readme readme.cpp)
target_link_libraries(readme PRIVATE rdmio::rdmio)
add_executable(simulated simulated_card.cpp)
target_link_libraries(simulated PRIVATE rdmio::sim rdmio::rdmio)
