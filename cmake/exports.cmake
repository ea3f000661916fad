# Makes librdmio.so export what the public headers declare, and nothing else.
#
# All is hidden, and each source starts with a header that shows the public ones. A name keeps the
# visibility of its first declaration, so the classes that they name but do not define come first.
block()
  set(root ${PROJECT_SOURCE_DIR}/include)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE ${root} ${root}/*.hpp)
  list(FILTER headers EXCLUDE REGEX "/(asio[a-z_]*|sim)\\.hpp$") # no part of the library
  set(text "")
  foreach(header IN LISTS headers)
    file(READ ${root}/${header} content)
    string(APPEND text "${content}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${root}/${header})
  endforeach()

  string(REGEX REPLACE "//[^\n]*|\\[\\[[^]]*]] |alignas\\([^)]*\\) " "" text "${text}")
  string(REGEX MATCHALL "(class|struct) [a-z0-9_]+;" opaque "${text}")
  string(REGEX MATCHALL "(class|struct) [a-z0-9_]+ (final|:|{)" defined "${text}")
  list(TRANSFORM defined REPLACE " [^ ]+$" "")
  list(REMOVE_ITEM opaque "" ${defined})
  list(JOIN headers ">\n#include <" includes)
  file(CONFIGURE OUTPUT exports.hpp @ONLY CONTENT [[
#pragma GCC visibility push(hidden)
namespace rdmio::detail { @opaque@; }
#pragma GCC visibility pop
#pragma GCC visibility push(default)
#include <@includes@>
#pragma GCC visibility pop
]])
endblock()

set_target_properties(rdmio PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                                       LINK_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/exports.map)
target_link_options(rdmio PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_LIST_DIR}/exports.map")
if(RDMIO_PRECOMPILE_HEADERS)
  target_precompile_headers(rdmio PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/exports.hpp)
else()
  target_compile_options(rdmio PRIVATE -include${CMAKE_CURRENT_BINARY_DIR}/exports.hpp)
endif()

# The same objects, for the command and the tests, which call what is hidden.
add_library(rdmio_internals STATIC EXCLUDE_FROM_ALL $<TARGET_OBJECTS:rdmio>)
set_target_properties(rdmio_internals PROPERTIES LINKER_LANGUAGE CXX)
target_include_directories(rdmio_internals PUBLIC ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(rdmio_internals PUBLIC PkgConfig::rdmio_rdma_core Threads::Threads)

# Makes the targets in FOLDER and below link that instead. With both, a program would have two copies
# of the library's state.
function(rdmio_link_internals folder)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    foreach(property IN ITEMS LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
      get_property(libraries TARGET ${target} PROPERTY ${property})
      string(REGEX REPLACE "(^|;|ONLY:)(rdmio::)?rdmio($|;|>)" "\\1rdmio_internals\\3" libraries "${libraries}")
      set_property(TARGET ${target} PROPERTY ${property} ${libraries})
    endforeach()
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(below IN LISTS folders)
    rdmio_link_internals(${below})
  endforeach()
endfunction()
