# Once is enough for the docs, and CI has little time.
if(RDMIO_SANITIZE)
  return()
endif()

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
foreach(kind IN ITEMS programs fragments)
  add_custom_command(
    OUTPUT ${kind}.cpp
    COMMAND awk -v want=${kind} -v output=${kind}.cpp -f ${CMAKE_CURRENT_SOURCE_DIR}/extract.awk ${pages}
    DEPENDS extract.awk ${pages}
    VERBATIM)
endforeach()

add_executable(docs_programs programs.cpp)
target_include_directories(docs_programs PRIVATE .)
target_link_libraries(docs_programs PRIVATE rdmio::rdmio)
set_target_properties(docs_programs PROPERTIES UNITY_BUILD OFF)
add_test(NAME docs_tutorial COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/tutorial.sh $<TARGET_FILE:docs_programs>
                                    ${PROJECT_SOURCE_DIR}/docs/tutorial.md)

# Generating code for the fragments would take longer than checking them. Asio 1.22 does not notice
# that recent versions of clang have coroutines.
add_custom_target(docs_fragments ALL DEPENDS fragments.cpp)
list(TRANSFORM CMAKE_SYSROOT PREPEND --sysroot= OUTPUT_VARIABLE sysroot)
add_test(NAME docs_fragments
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++23 -fsyntax-only -DBOOST_ASIO_HAS_CO_AWAIT
                 -DBOOST_ASIO_HAS_STD_COROUTINE -I${PROJECT_SOURCE_DIR}/include
                 -I${CMAKE_CURRENT_SOURCE_DIR} ${sysroot} fragments.cpp)

add_test(NAME docs_pages COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/pages.sh)
set_tests_properties(docs_tutorial docs_fragments docs_pages PROPERTIES TIMEOUT 300)
