add_library(fault_traffic STATIC traffic.cpp)
target_link_libraries(fault_traffic PUBLIC test_support)

add_executable(fault_peer peer.cpp)
target_link_libraries(fault_peer PRIVATE fault_traffic)

add_executable(fault_tests fixture.cpp choice_test.cpp link_test.cpp locked_memory_test.cpp
                           removal_test.cpp)
target_link_libraries(fault_tests PRIVATE fault_traffic GTest::gtest_main)
target_compile_definitions(fault_tests PRIVATE FAULT_PEER="$<TARGET_FILE:fault_peer>")
add_dependencies(fault_tests fault_peer)

set(lab ${PROJECT_SOURCE_DIR}/scripts/lab)
set(agent ${CMAKE_CURRENT_SOURCE_DIR}/agent.sh)
add_test(NAME fault_tests COMMAND ${lab} --timeout 880 --memory 2048 --peer "'${agent}' peer"
                                  ${agent} main $<TARGET_FILE:fault_tests>)
add_test(NAME lab_kernel_warning COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/kernel_warning.sh ${lab})
set_tests_properties(fault_tests lab_kernel_warning PROPERTIES LABELS lab-host TIMEOUT 900)

add_test_program(stall_watch_tests TIMEOUT 60 SOURCES stall_watch_test.cpp)
target_include_directories(stall_watch_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
