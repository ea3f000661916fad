# Parsing these takes about half of a typical test's time to compile. They are precompiled twice,
# since a compiler accepts them only at the level of optimisation that they were made with.
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
foreach(level IN ITEMS optimised unoptimised)
  add_library(${level}_headers OBJECT ${CMAKE_CURRENT_BINARY_DIR}/empty.cpp)
  target_link_libraries(${level}_headers PRIVATE rdmio GTest::gtest)
  target_precompile_headers(${level}_headers PRIVATE
    <gtest/gtest.h> <rdmio/rdmio.hpp> <algorithm> <deque> <random> <thread>)
  set_target_properties(${level}_headers PROPERTIES EXCLUDE_FROM_ALL ON)
endforeach()
target_compile_options(unoptimised_headers PRIVATE ${unoptimised})

# For every target in the folders that have been added so far.
function(use_precompiled_headers)
  get_directory_property(folders SUBDIRECTORIES)
  foreach(folder IN LISTS folders)
    get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
    foreach(target IN LISTS targets)
      # Some use neither rdmio nor GoogleTest.
      target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/include)
      target_compile_options(${target} PRIVATE
        $<TARGET_PROPERTY:GTest::gtest,INTERFACE_COMPILE_OPTIONS>)
      target_compile_definitions(${target} PRIVATE
        $<TARGET_PROPERTY:GTest::gtest,INTERFACE_COMPILE_DEFINITIONS>)
      get_target_property(options ${target} COMPILE_OPTIONS)
      if(-O0 IN_LIST options)
        target_precompile_headers(${target} REUSE_FROM unoptimised_headers)
      else()
        target_precompile_headers(${target} REUSE_FROM optimised_headers)
      endif()
    endforeach()
  endforeach()
endfunction()
