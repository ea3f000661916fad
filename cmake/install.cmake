include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rdmio)
install(TARGETS rdmio EXPORT rdmio)
install(DIRECTORY include/rdmio TYPE INCLUDE)
install(EXPORT rdmio NAMESPACE rdmio:: FILE rdmio-targets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(rdmio-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/rdmio-config.cmake ${PROJECT_BINARY_DIR}/rdmio-config-version.cmake
        DESTINATION ${package_dir})
