add_test_program(base_tests TIMEOUT 60 SOURCES error_test.cpp prometheus_test.cpp text_test.cpp)
target_include_directories(base_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
