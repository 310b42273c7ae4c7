set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/boundary.cpp APPEND PROPERTY
  COMPILE_DEFINITIONS WARPLOOM_VERSION="${PROJECT_VERSION}")

# The pkg-config file finds the prefix from its own place, so the installed package can be moved.
include(GNUInstallDirs)
file(RELATIVE_PATH prefix_from_pkg_config ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
configure_file(${CMAKE_CURRENT_LIST_DIR}/warploom.pc.in warploom.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/warploom.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT library)
