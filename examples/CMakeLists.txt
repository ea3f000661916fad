# tests/cli runs these on every transport.
foreach(name IN ITEMS callbacks echo_client echo_server embedding stream threads)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE rdmio::rdmio)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
endforeach()

add_executable(verbs_loopback verbs_loopback.cpp)
target_link_libraries(verbs_loopback PRIVATE rdmio::rdmio)
add_test(NAME example_verbs_loopback
         COMMAND sh -ec [[for pair in ${RDMIO_TEST_DEVICES:?}; do "$0" "${pair#*=}"; done]]
                 $<TARGET_FILE:verbs_loopback>)
set_tests_properties(example_verbs_loopback PROPERTIES LABELS lab)

add_executable(simulated_card simulated_card.cpp)
target_link_libraries(simulated_card PRIVATE rdmio::sim rdmio::rdmio)
add_test(NAME example_simulated_card COMMAND simulated_card)
