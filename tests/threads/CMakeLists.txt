add_test_program(thread_tests TIMEOUT 240 LABEL threads SOURCES loop_threads_test.cpp
  handing_over_test.cpp memory_threads_test.cpp rpc_loops_test.cpp
  LIBRARIES conformance_thread_cases conformance_host_subjects)
target_include_directories(thread_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
