add_test_program(conformance_sim_tests TIMEOUT 240 SOURCES sim_subjects.cpp
  LIBRARIES conformance_cases conformance_card_cases rdmio::sim)

add_library(campaign STATIC delivery.cpp locked_limit.cpp offer.cpp party.cpp party_checks.cpp
  party_windows.cpp stage.cpp user_memory.cpp workload.cpp)
target_include_directories(campaign PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(campaign PUBLIC rdmio::sim rdmio::rdmio)

add_executable(soak soak.cpp)
target_link_libraries(soak PRIVATE campaign)
add_test(NAME soak COMMAND soak 1500)

add_test_program(campaign_tests TIMEOUT 240 LIBRARIES campaign
  SOURCES data_path_test.cpp events_test.cpp failing_calls_test.cpp races_test.cpp rig.cpp)
target_include_directories(campaign_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)

# Memory, and what sets the other wires apart. They do little work themselves.
set(wire_cases fairness_test.cpp pools_test.cpp shared_receives_test.cpp transfers_test.cpp verbs_url_test.cpp)
target_sources(campaign_tests PRIVATE ${wire_cases})
set_source_files_properties(${wire_cases} PROPERTIES COMPILE_OPTIONS "-O0;-U_FORTIFY_SOURCE")
