include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/rdmio)
install(TARGETS rdmio rdmio_c rdmio_sim EXPORT rdmio)
if(RDMIO_BUILD_COMMAND)
  install(TARGETS rdmio_command)
endif()
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/rdmio RENAME copyright)
install(DIRECTORY include/rdmio TYPE INCLUDE)
install(EXPORT rdmio NAMESPACE rdmio:: FILE rdmio-targets.cmake DESTINATION ${package_dir})
# The rule of the SONAME. A project that asks for 0.1 is about to be compiled, and its source still fits.
write_basic_package_version_file(rdmio-config-version.cmake COMPATIBILITY SameMinorVersion)
file(APPEND ${PROJECT_BINARY_DIR}/rdmio-config-version.cmake [[
if(PACKAGE_FIND_VERSION VERSION_EQUAL 0.1 AND NOT PACKAGE_FIND_VERSION_RANGE)
  set(PACKAGE_VERSION_COMPATIBLE TRUE)
endif()
]])
install(FILES cmake/rdmio-config.cmake ${PROJECT_BINARY_DIR}/rdmio-config-version.cmake
        DESTINATION ${package_dir})

# The paths are relative to the .pc files, so that the prefix can be chosen at installation or moved.
set(pkgconfig_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pkgconfig_to_include ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
foreach(name IN ITEMS rdmio rdmio-c rdmio-sim)
  configure_file(cmake/${name}.pc.in ${name}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
