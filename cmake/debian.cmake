# `cpack` makes one .deb with the libraries, the headers and the command.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The rdmio authors" CACHE STRING "The maintainer named in the .deb")
set(CPACK_PACKAGE_DESCRIPTION "A C++23 library for messages, streams and one-sided operations over InfiniBand,
RoCE, iWARP, shared memory and TCP, with a simulated card for tests and the
rdmio command.")
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
# What the binaries load is found by dpkg-shlibdeps. A program built on rdmio needs the rest.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libibverbs-dev, librdmacm-dev, ibverbs-providers, libssl-dev, pkgconf")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "rdma-core, iproute2")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS libasio-dev)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
include(CPack)
