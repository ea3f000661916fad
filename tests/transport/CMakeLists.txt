# What only one transport has. Everything that they share is in ../conformance.
add_executable(transport_tests fixture.cpp auto_test.cpp fork_races_test.cpp host_limits_test.cpp
  namespaces_test.cpp shm_fetching_test.cpp shm_test.cpp tcp_test.cpp tls_test.cpp
  credential_files_test.cpp)
target_link_libraries(transport_tests PRIVATE decoder_checks test_certificates test_support GTest::gtest_main)
target_compile_definitions(transport_tests PRIVATE RDMIO_PEER="$<TARGET_FILE:conformance_peer>")
add_dependencies(transport_tests conformance_peer)
add_test(NAME transport_tests COMMAND transport_tests --gtest_filter=-*_as_root.*:${RDMIO_LEFT_OUT})

# Namespaces and a second user take root, which everyone is in the lab.
add_test(NAME transport_tests_as_root
  COMMAND ${PROJECT_SOURCE_DIR}/scripts/lab $<TARGET_FILE:transport_tests> --gtest_filter=*_as_root.*)
set_tests_properties(transport_tests_as_root PROPERTIES
  LABELS lab-host FAIL_REGULAR_EXPRESSION "Running 0 tests")
