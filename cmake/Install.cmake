# The component "library" is a relocatable package for find_package(warploom). python/ has the component "python".
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/warploom)
install(TARGETS warploom EXPORT warploom COMPONENT library)
install(DIRECTORY include/ DESTINATION include COMPONENT library)
install(EXPORT warploom NAMESPACE warploom:: FILE warploomConfig.cmake DESTINATION ${package_folder} COMPONENT library)
write_basic_package_version_file(warploomConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/warploomConfigVersion.cmake DESTINATION ${package_folder} COMPONENT library)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} COMPONENT library)

if(WARPLOOM_BUILD_CLI)
  set_target_properties(warploom_cli PROPERTIES INSTALL_RPATH "${origin}/../lib;${origin}/../${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS warploom_cli COMPONENT library)
endif()
