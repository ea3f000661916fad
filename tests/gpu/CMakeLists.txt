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
