# End-to-end tests of the built command and the examples.

if(RDMIO_SANITIZE)
  set(archive_mib 64)
  # A sanitized process takes seconds to start in the lab. These reach code that nothing else does.
  set(lab_cases devices.*:rping.*)
else()
  set(archive_mib 1024)
  set(lab_cases *)
endif()

find_package(nlohmann_json REQUIRED)
add_library(json_fields STATIC fields.cpp)
target_include_directories(json_fields PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(json_fields PRIVATE nlohmann_json::nlohmann_json)

add_library(command_harness OBJECT fixture.cpp process.cpp transport_test.cpp)
target_include_directories(command_harness
  PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_compile_definitions(command_harness PRIVATE RDMIO_COMMAND="$<TARGET_FILE:rdmio_command>")
target_link_libraries(command_harness PUBLIC rdmio json_fields GTest::gtest_main)
add_dependencies(command_harness rdmio_command)

add_executable(command_tests
  credentials_test.cpp doctor_test.cpp peer_test.cpp pipe_test.cpp usage_test.cpp verify_test.cpp)
target_link_libraries(command_tests
  PRIVATE command_harness rdmio_diagnosis rdmio_subcommands test_certificates)
target_compile_definitions(command_tests PRIVATE RDMIO_ARCHIVE_MIB=${archive_mib})
if(NOT RDMIO_SANITIZE)
  target_sources(command_tests PRIVATE broker_test.cpp examples_test.cpp store_test.cpp)
  target_compile_definitions(command_tests PRIVATE RDMIO_EXAMPLES="$<TARGET_FILE_DIR:example_echo_server>")
  add_dependencies(command_tests transport_examples)
endif()
add_test(NAME command_tests COMMAND command_tests)

add_executable(command_lab_tests lab_test.cpp)
target_link_libraries(command_lab_tests PRIVATE command_harness test_devices)
if(NOT RDMIO_SANITIZE) # there, neither the examples are built nor their cases run
  set(qpid_client $<TARGET_FILE:example_qpid_client>)
  target_sources(command_lab_tests PRIVATE store_test.cpp)
  target_compile_definitions(command_lab_tests PRIVATE RDMIO_EXAMPLES="$<TARGET_FILE_DIR:example_qpid_client>")
  add_dependencies(command_lab_tests example_qpid_client example_replicated_store)
endif()
target_compile_definitions(command_lab_tests PRIVATE RDMIO_QPID_CLIENT="${qpid_client}")
add_test(NAME command_lab_tests COMMAND command_lab_tests --gtest_filter=${lab_cases})
set_tests_properties(command_lab_tests PROPERTIES
  LABELS lab TIMEOUT 600 FAIL_REGULAR_EXPRESSION "Running 0 tests")

add_test_program(verify_sim_tests TIMEOUT 300
  SOURCES verify_sim_test.cpp ../campaign/locked_limit.cpp
  LIBRARIES rdmio_subcommands rdmio::sim json_fields)

add_test_program(gpu_command_tests TIMEOUT 300
  SOURCES gpu_test.cpp gpu_sim_test.cpp fixture.cpp process.cpp
  LIBRARIES rdmio_subcommands rdmio::sim fake_cuda json_fields)
target_compile_definitions(gpu_command_tests PRIVATE
  RDMIO_COMMAND="$<TARGET_FILE:rdmio_command>" RDMIO_FAKE_DRIVER="$<TARGET_FILE_DIR:fake_cuda>")
add_dependencies(gpu_command_tests rdmio_command)

if(NOT RDMIO_SANITIZE) # there, no test that starts the lab runs
  add_executable(two_hosts_tests two_hosts_test.cpp rails_test.cpp ../faults/fixture.cpp)
  target_link_libraries(two_hosts_tests PRIVATE fault_traffic json_fields GTest::gtest_main)
  target_compile_definitions(two_hosts_tests PRIVATE
    RDMIO_COMMAND="$<TARGET_FILE:rdmio_command>" FAULT_PEER="$<TARGET_FILE:fault_peer>")
  add_dependencies(two_hosts_tests rdmio_command)
  set(agent ${PROJECT_SOURCE_DIR}/tests/faults/agent.sh)
  add_test(NAME two_hosts_tests
    COMMAND ${PROJECT_SOURCE_DIR}/scripts/lab --timeout 580 --memory 2048 --roce-links 3
            --peer "'${agent}' peer"
            ${agent} main $<TARGET_FILE:two_hosts_tests>)
  set_tests_properties(two_hosts_tests PROPERTIES LABELS lab-host TIMEOUT 600)
endif()
