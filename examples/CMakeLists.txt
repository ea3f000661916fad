# tests/cli runs these on every transport.
add_custom_target(transport_examples)
foreach(name IN ITEMS broker callbacks echo_client echo_server embedding key_value qpid_client
                      replicated_store rpc stream threads)
  add_executable(example_${name} ${name}.cpp)
  target_link_libraries(example_${name} PRIVATE rdmio::rdmio)
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  add_dependencies(transport_examples example_${name})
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

add_executable(asio_echo asio_echo.cpp)
target_link_libraries(asio_echo PRIVATE rdmio::rdmio)
# Optimising Asio would more than double the time that this takes to build.
target_compile_options(asio_echo PRIVATE -O0 -U_FORTIFY_SOURCE)
# Asio 1.22 does not notice that recent versions of clang have coroutines.
target_compile_definitions(asio_echo PRIVATE ASIO_HAS_CO_AWAIT ASIO_HAS_STD_COROUTINE)
add_test(NAME example_asio_echo COMMAND asio_echo)
set_tests_properties(example_asio_echo PROPERTIES PASS_REGULAR_EXPRESSION "^hello from Asio over shm")

if(CMAKE_CROSSCOMPILING) # which names only a C++ compiler
  return()
endif()
enable_language(C)
add_executable(engine_c engine.c)
target_link_libraries(engine_c PRIVATE rdmio::c)
set_target_properties(engine_c PROPERTIES C_STANDARD 99 C_STANDARD_REQUIRED ON C_EXTENSIONS OFF)
add_test(NAME example_engine_c COMMAND engine_c)
set_tests_properties(example_engine_c PROPERTIES PASS_REGULAR_EXPRESSION "^hello from C over shm")
