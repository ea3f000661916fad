# One suite for every transport. A program links the cases that suit it, and a file that defines
# subjects() (see environment.hpp).
add_library(conformance_fixture STATIC environment.cpp fixture.cpp)
target_link_libraries(conformance_fixture PUBLIC test_certificates test_support)

# These keep both ends on one loop and use no clock but the loop's, so a simulated card can run them.
add_library(conformance_cases OBJECT
  budgets_test.cpp bystanders_test.cpp cancelling_test.cpp connecting_test.cpp ending_test.cpp
  credentials_test.cpp flow_test.cpp giving_back_test.cpp keeping_test.cpp lifetimes_test.cpp messages_test.cpp
  observing_test.cpp one_sided_test.cpp passing_test.cpp registration_test.cpp stream_test.cpp
  shared_windows_test.cpp trespass_test.cpp zero_copy_test.cpp)
target_include_directories(conformance_cases PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(conformance_cases PUBLIC conformance_fixture)

# These need a card, real or simulated.
add_library(conformance_card_cases OBJECT
  new_paths_test.cpp qpid_peer.cpp qpid_test.cpp sharing_test.cpp wire_tap_test.cpp)
target_include_directories(conformance_card_cases PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(conformance_card_cases PUBLIC conformance_fixture)

# These need the real system: other processes, descriptors and the heap.
add_executable(conformance_peer peer.cpp)
target_link_libraries(conformance_peer PRIVATE rdmio)
add_library(conformance_system_cases OBJECT costs_test.cpp fork_test.cpp
  memory_processes_test.cpp processes_test.cpp)
target_link_libraries(conformance_system_cases PUBLIC conformance_fixture)
target_compile_definitions(conformance_system_cases PRIVATE
  RDMIO_PEER="$<TARGET_FILE:conformance_peer>")

add_library(conformance_thread_cases OBJECT threads_test.cpp)
target_link_libraries(conformance_thread_cases PUBLIC conformance_fixture)

add_library(conformance_host_subjects OBJECT host_subjects.cpp)
target_link_libraries(conformance_host_subjects PUBLIC conformance_fixture)

# On the host, the cases with threads are part of thread_tests.
add_executable(conformance_tests)
target_link_libraries(conformance_tests PRIVATE
  conformance_cases conformance_system_cases conformance_host_subjects GTest::gtest_main)
add_dependencies(conformance_tests conformance_peer)
set(transports tcp shm auto psk_tcp)
if(NOT RDMIO_SANITIZE) # the sanitizers see the other ways on the simulator
  list(APPEND transports cert_shm clear_auto)
endif()
foreach(transport IN LISTS transports)
  add_test(NAME conformance_${transport} COMMAND conformance_tests --gtest_filter=*/${transport})
  set_tests_properties(conformance_${transport} PROPERTIES
    TIMEOUT 240 FAIL_REGULAR_EXPRESSION "Running 0 tests")
endforeach()

add_test_program(conformance_rdma_tests TIMEOUT 600 LABEL lab SOURCES rdma_subjects.cpp
  LIBRARIES conformance_cases conformance_system_cases conformance_thread_cases
            conformance_card_cases test_devices)
add_dependencies(conformance_rdma_tests conformance_peer)
# The simulator runs every case on every subject. Emulation is slow, so here the variants of rdma://
# leave out what they do not change. Run the program by hand for all of it.
set(left_out messages.of_64_mib* costs.steady* *five_seconds *paused_for* streams.* rpc_*
             threads.* windows.windows_come_and_go*)
list(TRANSFORM left_out APPEND /verbs_* OUTPUT_VARIABLE left_out_for_verbs)
list(APPEND left_out cancelling.* connecting.* keeping.* observing.*)
list(TRANSFORM left_out APPEND /shared_*)
if(RDMIO_SANITIZE)
  # The sanitizers see the variants and RPC on the simulator.
  list(APPEND left_out */verbs_* */shared_* rpc_*)
endif()
list(APPEND left_out */psk_* */clear_* */verbs_cert_* credentials.* tapped_wire.*)
string(JOIN : left_out ${left_out} ${left_out_for_verbs})
set_tests_properties(conformance_rdma_tests PROPERTIES ENVIRONMENT
  "GTEST_FILTER=-${left_out}")

# With credentials, only what a driver could change.
if(NOT RDMIO_SANITIZE)
  string(JOIN : with_credentials tapped_wire.shows* credentials.a_wrong_key* credentials.a_chain*
         new_paths.finish*/psk_* new_paths.finish*/clear_*)
  add_test(NAME conformance_rdma_credentials
           COMMAND conformance_rdma_tests --gtest_filter=${with_credentials})
  set_tests_properties(conformance_rdma_credentials PROPERTIES LABELS lab TIMEOUT 240)
endif()
