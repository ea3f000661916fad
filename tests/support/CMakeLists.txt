add_library(test_devices STATIC devices.cpp)
target_include_directories(test_devices PUBLIC ${PROJECT_SOURCE_DIR}/tests)
