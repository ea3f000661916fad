# A program that links this gets it in place of NVIDIA's driver. Any other needs its folder,
# $<TARGET_FILE_DIR:fake_cuda>, in LD_LIBRARY_PATH.
add_library(fake_cuda SHARED bus.cpp calls.cpp contexts.cpp control.cpp memory.cpp settings.cpp
            streams.cpp virtual_memory.cpp work.cpp)
set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake_cuda)
target_include_directories(fake_cuda
  PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(fake_cuda PRIVATE Threads::Threads)
# Its thread cannot be stopped, and a program need not call it to want it.
target_link_options(fake_cuda PRIVATE LINKER:-z,nodelete INTERFACE LINKER:--no-as-needed)
