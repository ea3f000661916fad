# Always shared, so that C programs need no C++ linker. Its SONAME outlasts the C++ library's.
add_library(rdmio_c SHARED c_api.cpp)
add_library(rdmio::c ALIAS rdmio_c)
target_link_libraries(rdmio_c PRIVATE rdmio)
target_compile_definitions(rdmio_c PRIVATE RDMIO_VERSION="${PROJECT_VERSION}")
target_include_directories(rdmio_c PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(rdmio_c PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(rdmio_c PROPERTIES EXPORT_NAME c VERSION 1.0.0 SOVERSION 1
                                         LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
if(BUILD_SHARED_LIBS)
  set_target_properties(rdmio_c PROPERTIES INSTALL_RPATH $ORIGIN)
endif()
if(NOT PROJECT_IS_TOP_LEVEL AND NOT RDMIO_INSTALL)
  set_target_properties(rdmio_c PROPERTIES EXCLUDE_FROM_ALL ON)
endif()
