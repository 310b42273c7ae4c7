file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(warploom_cli ${sources})
set_target_properties(warploom_cli PROPERTIES OUTPUT_NAME warploom)
target_include_directories(warploom_cli PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(warploom_cli PRIVATE warploom fmt::fmt CLI11::CLI11 nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp report.cpp PROPERTIES COMPILE_DEFINITIONS WARPLOOM_VERSION="${PROJECT_VERSION}")
set_property(SOURCE report.cpp APPEND PROPERTY COMPILE_DEFINITIONS
  WARPLOOM_BUILD="${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}-${CMAKE_CXX_COMPILER_ID}-${CMAKE_CXX_COMPILER_VERSION}")
# The work is all in the library; optimising CLI11 and the JSON writer would triple the time to build them.
target_compile_options(warploom_cli PRIVATE ${WARPLOOM_NO_OPTIMIZATION})
