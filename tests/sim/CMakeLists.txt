add_library(sim_rig STATIC rig.cpp)
target_link_libraries(sim_rig PUBLIC rdmio::sim GTest::gtest)

add_executable(sim_tests connection_test.cpp fault_test.cpp lifetime_test.cpp quirk_test.cpp
               rule_test.cpp time_test.cpp transfer_test.cpp)
target_link_libraries(sim_tests PRIVATE sim_rig rdmio::rdmio GTest::gtest_main)
add_test(NAME sim_tests COMMAND sim_tests --gtest_filter=-${RDMIO_LEFT_OUT})

add_executable(sim_thread_tests thread_test.cpp)
target_link_libraries(sim_thread_tests PRIVATE sim_rig GTest::gtest_main)
add_test(NAME sim_thread_tests COMMAND sim_thread_tests)
set_tests_properties(sim_thread_tests PROPERTIES LABELS threads)
# The ThreadSanitizer preset builds only that target.
add_dependencies(thread_tests sim_thread_tests)

# The cases that the lab runs on the kernel's drivers keep the simulator honest.
add_executable(sim_verbs_tests verbs_main.cpp)
target_link_libraries(sim_verbs_tests PRIVATE verbs_test_cases rdmio::sim)
add_test(NAME sim_verbs_tests COMMAND sim_verbs_tests)

add_test(NAME sim_defines_every_call
         COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DLIBRARY=$<TARGET_FILE:rdmio>
                 -DSIMULATOR=$<TARGET_FILE:rdmio_sim> -P ${CMAKE_CURRENT_SOURCE_DIR}/symbols.cmake)

# The library's objects once more as a shared library, whichever kind this build makes.
add_library(sim_shared_rdmio SHARED $<TARGET_OBJECTS:rdmio>)
target_link_libraries(sim_shared_rdmio PUBLIC PkgConfig::rdmio_rdma_core Threads::Threads OpenSSL::SSL)
set_target_properties(sim_shared_rdmio PROPERTIES LINKER_LANGUAGE CXX)
add_library(sim_link_check OBJECT link_check.cpp)
target_link_libraries(sim_link_check PRIVATE rdmio::rdmio)
foreach(order IN ITEMS "rdmio_sim;rdmio" "rdmio;rdmio_sim"
                       "rdmio_sim;sim_shared_rdmio" "sim_shared_rdmio;rdmio_sim")
  string(REPLACE ";" "_then_" name "link_${order}")
  add_executable(${name} $<TARGET_OBJECTS:sim_link_check>)
  target_link_libraries(${name} PRIVATE ${order})
  add_test(NAME ${name} COMMAND ${name})
endforeach()
