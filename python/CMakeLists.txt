find_package(Python 3.10 COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
if(NOT Python_FOUND)
  message(FATAL_ERROR "The Python module needs Python 3.10 or later with its headers: on Debian and Ubuntu, python3-dev.")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG QUIET)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "The Python module needs nanobind: ${Python_EXECUTABLE} -m pip install nanobind")
endif()

# The build folder holds a package that can be imported as it is: PYTHONPATH=build/python.
set(package ${CMAKE_CURRENT_BINARY_DIR}/warploom)
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS warploom/*.py)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  cmake_path(RELATIVE_PATH module BASE_DIRECTORY ${package} OUTPUT_VARIABLE relative)
  if(WIN32)
    configure_file(${module} ${package}/${name} COPYONLY)
  else()
    file(CREATE_LINK ${relative} ${package}/${name} SYMBOLIC)
  endif()
endforeach()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# pip's -Cwheel.py-api=cp312 asks for the stable ABI.
if(SKBUILD_SABI_COMPONENT)
  set(abi STABLE_ABI)
endif()
nanobind_add_module(warploom_python ${abi} NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_include_directories(warploom_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(warploom_python PRIVATE warploom fmt::fmt)
target_compile_options(warploom_python PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)  # false, on optional
set_source_files_properties(src/module.cpp PROPERTIES COMPILE_DEFINITIONS WARPLOOM_VERSION="${PROJECT_VERSION}")
set_target_properties(warploom_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY $<1:${package}>)  # with no folder for each configuration
if(WIN32 AND NOT SKBUILD)
  add_custom_command(TARGET warploom_python POST_BUILD COMMAND_EXPAND_LISTS
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_RUNTIME_DLLS:warploom_python> ${package})
endif()

# A RUNPATH would hide the interpreter's RPATH. Under conda we would then load the system's older libstdc++, on which
# PyTorch cannot be imported.
target_link_options(warploom_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
# For daemon threads; see gil.cpp.
target_link_options(warploom_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--wrap=__gxx_personality_v0>)

target_precompile_headers(warploom_python PRIVATE <nanobind/nanobind.h> ${WARPLOOM_COMMON_HEADERS})
warploom_optimize(warploom_python "/(calls|operators|tensors)\\.cpp$")

add_custom_command(OUTPUT ${package}/_core.pyi
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/make_stubs.py $<TARGET_FILE:warploom_python>
  DEPENDS warploom warploom_python make_stubs.py
  COMMENT "Writing the type stubs")
add_custom_target(warploom_stubs ALL DEPENDS ${package}/_core.pyi)

if(NOT SKBUILD)
  return()
endif()

# The wheel: the package and the command, each with the library linked in.
set_target_properties(warploom_python PROPERTIES INSTALL_RPATH ${origin}/lib)
install(TARGETS warploom_python DESTINATION warploom COMPONENT python)
if(WARPLOOM_BUILD_CLI)
  set_target_properties(warploom_cli PROPERTIES INSTALL_RPATH ${origin}/../lib)
  install(TARGETS warploom_cli DESTINATION warploom/bin COMPONENT python)
endif()
install(FILES ${modules} warploom/py.typed DESTINATION warploom COMPONENT python)
install(DIRECTORY ${package} DESTINATION . COMPONENT python FILES_MATCHING PATTERN *.pyi PATTERN __pycache__ EXCLUDE)
# The machine that installs the wheel need not have the libraries that it was built with.
foreach(library fmt::fmt hwy::hwy hwy::hwy_contrib)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL SHARED_LIBRARY AND NOT WIN32)
    install(FILES $<TARGET_FILE:${library}> DESTINATION warploom/lib RENAME $<TARGET_SONAME_FILE_NAME:${library}>
            COMPONENT python)
  endif()
endforeach()
if(LINUX)
  # A C++ library that is linked in must not be mixed up with the one that other modules load.
  file(CONFIGURE OUTPUT exports.map CONTENT "{ global: PyInit__core; local: *; };")
  target_link_options(warploom_python PRIVATE LINKER:--version-script=${CMAKE_CURRENT_BINARY_DIR}/exports.map)
  # So that Highway's two libraries find each other.
  if(WARPLOOM_BUILD_CLI)
    target_link_options(warploom_cli PRIVATE LINKER:--disable-new-dtags)
  endif()
endif()
