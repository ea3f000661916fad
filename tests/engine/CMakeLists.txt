add_library(engine_cases OBJECT engine_case.cpp messages_test.cpp transfers_test.cpp)
target_link_libraries(engine_cases PUBLIC test_support)

add_test_program(engine_tests TIMEOUT 240 LABEL threads SOURCES host_subjects.cpp host_test.cpp
  opening_test.cpp LIBRARIES engine_cases test_certificates rdmio::sim ${CMAKE_DL_LIBS})
target_include_directories(engine_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)

if(NOT RDMIO_SANITIZE)
  add_test_program(engine_rdma_tests TIMEOUT 300 LABEL lab SOURCES card_subjects.cpp
    LIBRARIES engine_cases test_devices)
endif()

add_library(engine_gpu_regions OBJECT gpu_region.cpp)
target_link_libraries(engine_gpu_regions PUBLIC test_support)
target_include_directories(engine_gpu_regions PUBLIC ${PROJECT_SOURCE_DIR}/src)

add_test_program(engine_fake_gpu_tests TIMEOUT 240 SOURCES fake_gpu_test.cpp
  LIBRARIES engine_cases engine_gpu_regions test_certificates rdmio::sim fake_cuda)
# That case waits for a thousand copies in turn, so one subject of each transport is enough.
set_tests_properties(engine_fake_gpu_tests PROPERTIES ENVIRONMENT GTEST_FILTER=-*either_end_may_lend*/*_*)

if(NOT RDMIO_SANITIZE)
  add_test_program(engine_gpu_tests TIMEOUT 300 LABEL gpu SOURCES real_gpu_subjects.cpp
    LIBRARIES engine_cases engine_gpu_regions test_certificates)
endif()

# It loads librdmio_c, so it must not link the library a second time.
add_executable(c_api_tests c_api_test.cpp)
target_link_libraries(c_api_tests PRIVATE rdmio::c fake_cuda GTest::gtest_main)
add_test(NAME c_api_tests COMMAND c_api_tests)

add_executable(engine_soak engine_soak.cpp)
target_link_libraries(engine_soak PRIVATE campaign)
add_test(NAME engine_soak COMMAND engine_soak 100)

add_executable(lease_stress lease_stress.cpp)
target_link_libraries(lease_stress PRIVATE test_support)
if(RDMIO_SANITIZE)
  add_test(NAME lease_stress COMMAND lease_stress auto://127.0.0.1:0 5000)
  set_tests_properties(lease_stress PROPERTIES LABELS threads)
else()
  add_test(NAME lease_stress_shm COMMAND lease_stress auto://127.0.0.1:0?transports=shm 100000)
  add_test(NAME lease_stress_tcp COMMAND lease_stress tcp://127.0.0.1:0 20000)
endif()
