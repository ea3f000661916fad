add_test_program(loop_tests TIMEOUT 120
  SOURCES compiler_test.cpp loop_test.cpp operation_test.cpp racing_test.cpp sharing_test.cpp
          signals_test.cpp task_test.cpp waiting_test.cpp)
target_include_directories(loop_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
set_source_files_properties(compiler_test.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
