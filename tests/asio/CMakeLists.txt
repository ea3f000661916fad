# Asio takes long to compile, so each program is one source and serves both the host and the lab.
add_executable(asio_tests adapter_test.cpp)
target_link_libraries(asio_tests PRIVATE test_certificates)
set(programs asio_tests)

# The adapter is the same for Boost, so the sanitizers need not see it twice.
if(NOT RDMIO_SANITIZE)
  find_package(Boost 1.79 CONFIG REQUIRED)
  find_package(OpenSSL 3 REQUIRED)
  add_executable(boost_asio_tests boost/libraries_test.cpp)
  target_link_libraries(boost_asio_tests PRIVATE Boost::headers OpenSSL::SSL)
  list(APPEND programs boost_asio_tests)
endif()

foreach(name IN LISTS programs)
  target_link_libraries(${name} PRIVATE test_support test_devices GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name} --gtest_filter=-*/rdma*)
  add_test(NAME ${name}_in_lab COMMAND ${name} --gtest_filter=*/rdma*)
  set_tests_properties(${name}_in_lab PROPERTIES LABELS lab FAIL_REGULAR_EXPRESSION "Running 0 tests")
endforeach()
