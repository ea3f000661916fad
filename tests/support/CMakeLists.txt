add_library(test_devices STATIC devices.cpp)
target_include_directories(test_devices PUBLIC ${PROJECT_SOURCE_DIR}/tests)

add_library(test_support STATIC checks.cpp child_process.cpp pattern.cpp pending.cpp usage.cpp)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(test_support PUBLIC rdmio GTest::gtest)
