add_test(NAME layer_check COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers.sh)

# A sanitized library would need the same flags in the program that links it.
if(RDMIO_SANITIZE OR NOT RDMIO_BUILD_COMMAND OR NOT RDMIO_INSTALL)
  return()
endif()
foreach(way IN ITEMS installed fetched)
  add_test(NAME package_${way} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${way}.sh ${CMAKE_COMMAND}
           ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER})
  set_tests_properties(package_${way} PROPERTIES TIMEOUT 600 LABELS package)
endforeach()
# A .deb can depend only on libraries that came from one.
if(NOT EXISTS /etc/debian_version OR NOT rdmio_rdma_core_libibverbs_LIBDIR MATCHES "^/usr/lib")
  set_tests_properties(package_installed PROPERTIES DISABLED ON)
endif()

find_program(RDMIO_CLANG NAMES clang++-19 clang++ NAMES_PER_DIR)
add_test(NAME package_mistakes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mistakes.sh $<TARGET_FILE:rdmio>
         ${CMAKE_CXX_COMPILER} ${RDMIO_CLANG})
set_tests_properties(package_mistakes PROPERTIES LABELS package)
# The script builds it again. This is for the lint.
add_library(returned_buffers OBJECT EXCLUDE_FROM_ALL returned_buffers.cpp)
target_link_libraries(returned_buffers PRIVATE rdmio)
