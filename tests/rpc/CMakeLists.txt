# These run in the conformance programs, and so on every transport.
add_library(rpc_cases OBJECT calling_test.cpp draining_test.cpp limits_test.cpp peers_test.cpp
  rpc_case.cpp services_test.cpp writes_test.cpp)
target_link_libraries(rpc_cases PUBLIC conformance_fixture)
target_include_directories(rpc_cases PRIVATE ${PROJECT_SOURCE_DIR}/src)
foreach(program conformance_tests conformance_sim_tests conformance_rdma_tests)
  target_link_libraries(${program} PRIVATE rpc_cases)
endforeach()
