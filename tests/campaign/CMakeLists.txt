add_test_program(conformance_sim_tests TIMEOUT 240 SOURCES sim_subjects.cpp
  LIBRARIES conformance_cases conformance_card_cases rdmio::sim)

add_library(campaign STATIC delivery.cpp locked_limit.cpp offer.cpp party.cpp party_checks.cpp
  party_windows.cpp services.cpp stage.cpp user_memory.cpp workload.cpp
  fake_host.cpp rail_traffic.cpp rail_workload.cpp)
target_include_directories(campaign PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(campaign PUBLIC test_certificates rdmio::sim rdmio::rdmio)

add_executable(soak soak.cpp)
target_link_libraries(soak PRIVATE campaign fake_cuda)
if(RDMIO_SANITIZE) # where a seed takes ten times as long
  add_test(NAME soak COMMAND soak 500)
  add_test(NAME soak_rails COMMAND soak 200 --rails)
  add_test(NAME soak_gpu COMMAND soak 60 --gpu)
else()
  add_test(NAME soak COMMAND soak 1500)
  add_test(NAME soak_rails COMMAND soak 1000 --rails)
  add_test(NAME soak_gpu COMMAND soak 300 --gpu)
endif()

add_test_program(campaign_tests TIMEOUT 240 LIBRARIES campaign
  SOURCES bulk_test.cpp cards_test.cpp slow_registration_test.cpp
          data_path_test.cpp events_test.cpp failing_calls_test.cpp failover_test.cpp
          fairness_test.cpp handshakes_test.cpp pools_test.cpp races_test.cpp rig.cpp shared_receives_test.cpp
          transfers_test.cpp verbs_url_test.cpp dialling_test.cpp rails_test.cpp)
target_compile_options(campaign_tests PRIVATE ${unoptimised})

# Network namespaces take root, which everyone is in the lab.
add_executable(hosts_tests hosts_test.cpp rig.cpp)
target_link_libraries(hosts_tests PRIVATE campaign test_support GTest::gtest_main)
target_compile_options(hosts_tests PRIVATE ${unoptimised})
add_test(NAME hosts_tests COMMAND ${PROJECT_SOURCE_DIR}/scripts/lab $<TARGET_FILE:hosts_tests>)
set_tests_properties(hosts_tests PROPERTIES LABELS lab-host)
