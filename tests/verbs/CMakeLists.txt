add_library(verbs_test_fixture STATIC fixture.cpp)
target_link_libraries(verbs_test_fixture PUBLIC rdmio test_devices GTest::gtest)

# These cases ask nothing of a device but the verbs contract, so a simulated one can run them too.
add_library(verbs_test_cases OBJECT connection_test.cpp resource_test.cpp transfer_test.cpp)
target_link_libraries(verbs_test_cases PUBLIC verbs_test_fixture)

add_executable(verbs_tests kernel_test.cpp)
target_link_libraries(verbs_tests PRIVATE verbs_test_cases GTest::gtest_main)
add_test(NAME verbs_tests COMMAND verbs_tests)
set_tests_properties(verbs_tests PROPERTIES LABELS lab)

add_executable(verbs_host_tests host_test.cpp)
target_link_libraries(verbs_host_tests PRIVATE verbs_test_fixture GTest::gtest_main)
add_test(NAME verbs_host_tests COMMAND verbs_host_tests)

# This one deletes its devices, so it boots a guest of its own.
add_executable(verbs_removal_tests removal_test.cpp)
target_link_libraries(verbs_removal_tests PRIVATE verbs_test_fixture GTest::gtest_main)
add_test(NAME verbs_removal_tests
         COMMAND ${PROJECT_SOURCE_DIR}/scripts/lab --timeout 300 $<TARGET_FILE:verbs_removal_tests>)
set_tests_properties(verbs_removal_tests PROPERTIES LABELS lab-host)
