# Fails each allocation and each system call in turn. ../campaign does so with the verbs calls.
add_test_program(shortage_tests TIMEOUT 300 LIBRARIES test_certificates rdmio::sim
  SOURCES lives.cpp saboteur.cpp shortage_test.cpp)
target_include_directories(shortage_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
if(RDMIO_SANITIZE OR CMAKE_CROSSCOMPILING) # where all of them take minutes
  set_tests_properties(shortage_tests PROPERTIES ENVIRONMENT RDMIO_ALLOCATION_STEP=7)
endif()

file(STRINGS saboteur.cpp wrapped REGEX "^RDMIO_WRAP")
list(TRANSFORM wrapped REPLACE "^RDMIO_WRAP.([a-z0-9_]+).*" "LINKER:--wrap=\\1")
target_link_options(shortage_tests PRIVATE ${wrapped})
set_property(DIRECTORY PROPERTY CMAKE_CONFIGURE_DEPENDS saboteur.cpp)
