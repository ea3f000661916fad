# Settings for this project's own targets. None of them reaches a program that links rdmio.
set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Parsing the standard headers once for each folder builds about three times faster, and lets the
# compiler inline across a layer. So names in unnamed namespaces must be unique within a folder
# and those below it.
set(CMAKE_UNITY_BUILD ${RDMIO_UNITY_BUILD})
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

add_compile_options(-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wno-sign-conversion
                    -Wimplicit-fallthrough
                    "$<$<COMPILE_LANGUAGE:CXX>:-Wnon-virtual-dtor;-Woverloaded-virtual>")
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # g++ 12 reports overlapping copies inside std::string's operator+ that cannot happen.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-restrict>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND RDMIO_UNITY_BUILD)
  # This warning is for headers, and a unity build makes every source look like one.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 21)
  # Final classes keep their virtual destructors, which do no harm.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-unnecessary-virtual-specifier>)
endif()
if(RDMIO_WERROR)
  add_compile_options(-Werror)
endif()
if(RDMIO_SANITIZE)
  # The vptr check needs a pipe, and so reports falsely in the tests that use up all descriptors.
  add_compile_options(-fsanitize=${RDMIO_SANITIZE} -fno-sanitize=vptr -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${RDMIO_SANITIZE})
endif()
