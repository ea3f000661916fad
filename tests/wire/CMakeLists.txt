# The decoders and the accounting, without any I/O. The same checks serve RapidCheck and libFuzzer.
find_package(rapidcheck REQUIRED)

add_library(decoder_checks STATIC
  decoder_checks.cpp frame_check.cpp path_check.cpp rpc_check.cpp scripted_peer.cpp)
target_include_directories(decoder_checks PUBLIC ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(decoder_checks PUBLIC rdmio)

add_test_program(wire_tests TIMEOUT 120 SOURCES format_test.cpp property_test.cpp violation_test.cpp
  LIBRARIES decoder_checks rapidcheck)
# RapidCheck uses std::aligned_storage, of which clang 23 warns even in a system header.
target_compile_options(wire_tests PRIVATE -Wno-deprecated-declarations)

add_library(fuzzer_entry OBJECT fuzzer.cpp)
target_link_libraries(fuzzer_entry PUBLIC decoder_checks)
if(RDMIO_SANITIZE MATCHES "fuzzer")
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzzer_entry)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
