add_subdirectory(fake_cuda)

add_library(gpu_driver_cases OBJECT driver_test.cpp)
target_include_directories(gpu_driver_cases PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(gpu_driver_cases PUBLIC test_support)

add_test_program(gpu_driver_tests TIMEOUT 60 SOURCES card_test.cpp driver_fault_test.cpp fake_test.cpp
                 LIBRARIES gpu_driver_cases fake_cuda sim_rig)
# The same cases on NVIDIA's driver. They fail without a GPU.
add_test_program(real_gpu_driver_tests TIMEOUT 120 LABEL gpu LIBRARIES gpu_driver_cases)

# It starts with no driver, and loads the fake itself.
add_test_program(gpu_loading_tests TIMEOUT 60 SOURCES loading_test.cpp)
target_include_directories(gpu_loading_tests PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(gpu_loading_tests PRIVATE FAKE_CUDA="$<TARGET_SONAME_FILE:fake_cuda>")
add_dependencies(gpu_loading_tests fake_cuda)

# Connections with their buffers on a GPU: conformance cases, and some of its own.
add_library(gpu_buffers STATIC gpu_buffers.cpp)
target_include_directories(gpu_buffers PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_compile_definitions(gpu_buffers INTERFACE RDMIO_TEST_ON_GPU)
target_link_libraries(gpu_buffers PUBLIC conformance_fixture)

add_library(gpu_cases OBJECT scatter_test.cpp transfers_test.cpp ../conformance/bystanders_test.cpp
  ../conformance/one_sided_test.cpp ../conformance/zero_copy_test.cpp)
target_link_libraries(gpu_cases PUBLIC gpu_buffers)

add_test_program(gpu_tests TIMEOUT 240
  SOURCES fake_subjects.cpp rails_test.cpp waiting_test.cpp ways_test.cpp ../campaign/rig.cpp
  LIBRARIES gpu_cases campaign fake_cuda)
add_test_program(real_gpu_tests TIMEOUT 600 LABEL gpu LIBRARIES gpu_cases conformance_host_subjects)
# The software drivers cannot reach a GPU, so there it is staged. Run the program by hand for all.
if(NOT RDMIO_SANITIZE)
  add_test_program(gpu_rdma_tests TIMEOUT 240 LABEL lab SOURCES ../conformance/rdma_subjects.cpp
    LIBRARIES gpu_cases fake_cuda test_devices)
  set(cases windows.reads_and_writes_move* zero_copy.a_large_message*)
  list(TRANSFORM cases APPEND /rxe0 OUTPUT_VARIABLE on_rxe)
  list(TRANSFORM cases APPEND /siw0)
  string(JOIN : cases ${cases} ${on_rxe})
  set_tests_properties(gpu_rdma_tests PROPERTIES ENVIRONMENT "GTEST_FILTER=${cases}")
endif()
