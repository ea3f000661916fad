find_package(GTest REQUIRED)
set(RDMIO_LEFT_OUT "" CACHE STRING "Cases that sim_tests and transport_tests leave out, as a:b")

# add_test_program(NAME TIMEOUT SECONDS [LABEL LABEL] SOURCES FILE... [LIBRARIES TARGET...])
function(add_test_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT;LABEL" "SOURCES;LIBRARIES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} test_support GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name})
  if(CMAKE_CROSSCOMPILING) # an emulator runs it
    math(EXPR arg_TIMEOUT "${arg_TIMEOUT} * 5")
  endif()
  set_tests_properties(${name} PROPERTIES TIMEOUT ${arg_TIMEOUT} LABELS "${arg_LABEL}")
endfunction()

# Optimising assertions takes longer than running them.
set(unoptimised -O0 -U_FORTIFY_SOURCE)
if(RDMIO_PRECOMPILE_HEADERS)
  include(precompiled_headers.cmake)
endif()

# These either do much work themselves, or test what the optimiser makes of coroutines.
add_subdirectory(support)
add_subdirectory(campaign)
add_subdirectory(loop)

add_compile_options(${unoptimised})
add_subdirectory(base)
add_subdirectory(verbs)
add_subdirectory(wire)
add_subdirectory(transport)
add_subdirectory(conformance)
add_subdirectory(threads)
add_subdirectory(asio)
add_subdirectory(rpc)
add_subdirectory(engine)
if(RDMIO_SANITIZE STREQUAL thread) # whose preset builds only that target
  add_dependencies(thread_tests engine_tests lease_stress)
endif()
add_subdirectory(shortages)
add_subdirectory(sim)
add_subdirectory(gpu)
add_subdirectory(package)
if(RDMIO_BUILD_COMMAND)
  add_subdirectory(cli)
endif()
add_subdirectory(scale)
add_subdirectory(faults)
if(RDMIO_PRECOMPILE_HEADERS)
  use_precompiled_headers()
endif()
if(BUILD_SHARED_LIBS) # the docs' programs and the examples still load librdmio.so
  rdmio_link_internals(.)
endif()

# The code in the docs must include what it needs.
add_subdirectory(docs)
