# A sanitized library would need the same flags in the program that links it.
if(NOT RDMIO_SANITIZE)
  add_test(NAME package COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh ${CMAKE_COMMAND}
           ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} $<TARGET_EXISTS:rdmio_command>)
  set_tests_properties(package PROPERTIES TIMEOUT 240)
endif()
