cmake_minimum_required(VERSION 3.25)
if(RDMIO_COMPILER_NAMES) # from a preset. An environment that comes first in PATH has the choice
  find_program(CMAKE_CXX_COMPILER NAMES ${RDMIO_COMPILER_NAMES} NAMES_PER_DIR REQUIRED)
endif()
project(rdmio VERSION 0.2.0 DESCRIPTION "Asynchronous RDMA for C++, as easy as sockets"
        LANGUAGES CXX)

if(PROJECT_IS_TOP_LEVEL) # a project that contains this one has its own use for the name
  option(BUILD_TESTING "Build the tests and examples" ON)
endif()
option(RDMIO_BUILD_COMMAND "Build the rdmio command" ${PROJECT_IS_TOP_LEVEL})
option(RDMIO_BUILD_PYTHON "Build the Python module, which needs nanobind" OFF)
option(RDMIO_INSTALL "Add rules that install rdmio" ${PROJECT_IS_TOP_LEVEL})
option(RDMIO_WERROR "Treat compiler warnings as errors" OFF)
option(RDMIO_UNITY_BUILD "Compile the sources of each folder together" ON)
option(RDMIO_PRECOMPILE_HEADERS "Precompile the headers that most sources include" OFF)
set(RDMIO_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/compiler.cmake)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(rdmio_rdma_core REQUIRED IMPORTED_TARGET libibverbs librdmacm)

add_subdirectory(src)
if(RDMIO_INSTALL)
  include(cmake/install.cmake)
endif()
if(RDMIO_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/debian.cmake)
endif()

if(PROJECT_IS_TOP_LEVEL AND BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
  if(NOT RDMIO_SANITIZE) # these reach nothing that the tests do not
    add_subdirectory(examples)
    add_subdirectory(benchmarks)
  endif()
endif()
if(RDMIO_BUILD_PYTHON)
  add_subdirectory(python)
endif()
