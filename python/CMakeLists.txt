find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# nanobind's own sources are built here too, and were not written for this project's warnings.
get_directory_property(own_options COMPILE_OPTIONS)
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(CMAKE_UNITY_BUILD OFF)
nanobind_add_module(rdmio_python NB_STATIC NB_SUPPRESS_WARNINGS native.cpp)
target_compile_options(rdmio_python PRIVATE ${own_options})
target_compile_definitions(rdmio_python PRIVATE RDMIO_VERSION="${PROJECT_VERSION}")
target_link_libraries(rdmio_python PRIVATE rdmio)
target_link_options(rdmio_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(rdmio_python PROPERTIES OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY rdmio)
install(TARGETS rdmio_python LIBRARY DESTINATION rdmio COMPONENT python EXCLUDE_FROM_ALL)

# With these, this folder of the build works as PYTHONPATH.
file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/rdmio)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} rdmio/*.py*)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module} SYMBOLIC)
endforeach()
