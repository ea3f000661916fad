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

if(NOT PROJECT_IS_TOP_LEVEL OR NOT BUILD_TESTING)
  return()
endif()
set(python ${CMAKE_COMMAND} -E env PYTHONPATH=${CMAKE_CURRENT_BINARY_DIR} ${Python_EXECUTABLE})
foreach(check IN ITEMS "pytest;pytest;-q" "ruff;ruff;check" "ruff_format;ruff;format;--diff" "mypy;mypy")
  list(POP_FRONT check name)
  add_test(NAME python_${name} COMMAND ${python} -m ${check} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python_${name} PROPERTIES LABELS python)
endforeach()
add_test(NAME python_fake_gpu COMMAND ${python} -m pytest -q python/tests/gpu_checks.py
         WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(python_fake_gpu PROPERTIES LABELS python
  ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:$<TARGET_FILE_DIR:fake_cuda>)
add_test(NAME python_example_on_rdma
         COMMAND sh -ec [[for pair in ${RDMIO_TEST_DEVICES:?}; do "$@" "rdma://${pair#*=}:0"; done]] sh
                 ${python} ${PROJECT_SOURCE_DIR}/examples/python/prefill_decode.py)
set_tests_properties(python_example_on_rdma PROPERTIES LABELS lab)
