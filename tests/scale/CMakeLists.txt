# A thousand connections, and huge pages. A sanitizer's allocator would spoil the memory figures, and
# take minutes in the lab.
if(NOT RDMIO_SANITIZE)
  add_test_program(scale_tests TIMEOUT 600 LABEL lab SOURCES huge_pages_test.cpp scale_test.cpp
    LIBRARIES test_devices)
  # The emulator takes up to two minutes for all of them.
  set_tests_properties(scale_tests PROPERTIES ENVIRONMENT RDMIO_TEST_CONNECTIONS=200)
endif()
