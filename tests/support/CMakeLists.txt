add_library(test_devices STATIC devices.cpp)
target_include_directories(test_devices PUBLIC ${PROJECT_SOURCE_DIR}/tests)

add_library(test_support STATIC checks.cpp child_process.cpp pattern.cpp pending.cpp usage.cpp)
target_include_directories(test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests
  PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_support PUBLIC rdmio GTest::gtest)
# So that a program can bring its own operator new.
set_source_files_properties(usage.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(test_certificates STATIC certificates.cpp)
target_include_directories(test_certificates PUBLIC ${PROJECT_SOURCE_DIR}/tests
  PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_features(test_certificates PUBLIC cxx_std_23)
target_compile_options(test_certificates PRIVATE ${unoptimised})
target_link_libraries(test_certificates PRIVATE OpenSSL::SSL OpenSSL::Crypto)
