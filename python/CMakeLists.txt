find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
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
  file(CREATE_LINK ${relative} ${package}/${name} SYMBOLIC)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
nanobind_add_module(warploom_python NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
target_include_directories(warploom_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(warploom_python PRIVATE warploom fmt::fmt)
target_compile_options(warploom_python PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)  # false, on optional
set_source_files_properties(src/module.cpp PROPERTIES COMPILE_DEFINITIONS WARPLOOM_VERSION="${PROJECT_VERSION}")
set_target_properties(warploom_python PROPERTIES
  OUTPUT_NAME _core
  LIBRARY_OUTPUT_DIRECTORY ${package})

# A RUNPATH would hide the interpreter's RPATH. Under conda we would then load the system's older libstdc++, on which
# PyTorch cannot be imported.
target_link_options(warploom_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
# For daemon threads; see gil.cpp.
target_link_options(warploom_python PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--wrap=__gxx_personality_v0>)

target_precompile_headers(warploom_python PRIVATE <nanobind/nanobind.h> ${WARPLOOM_COMMON_HEADERS})
warploom_optimize(warploom_python "/(calls|operators|tensors)\\.cpp$")

add_custom_command(OUTPUT ${package}/_core.pyi
  COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/make_stubs.py ${package}
  DEPENDS warploom warploom_python make_stubs.py
  COMMENT "Writing the type stubs")
add_custom_target(warploom_stubs ALL DEPENDS ${package}/_core.pyi)

# The wheel: the package, with the library and the command inside it.
set(in_wheel COMPONENT python EXCLUDE_FROM_ALL)
set_target_properties(warploom_python PROPERTIES INSTALL_RPATH ${origin}/lib)
install(TARGETS warploom_python DESTINATION warploom ${in_wheel})
install(TARGETS warploom DESTINATION warploom/lib ${in_wheel})
if(WARPLOOM_BUILD_CLI)
  install(TARGETS warploom_cli DESTINATION warploom/bin ${in_wheel})
endif()
install(FILES ${modules} warploom/py.typed DESTINATION warploom ${in_wheel})
install(DIRECTORY ${package} DESTINATION . ${in_wheel} FILES_MATCHING PATTERN *.pyi PATTERN __pycache__ EXCLUDE)
# The machine that installs the wheel need not have the libraries that it was built with.
foreach(library fmt::fmt hwy::hwy)
  get_target_property(type ${library} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    install(FILES $<TARGET_FILE:${library}> DESTINATION warploom/lib RENAME $<TARGET_SONAME_FILE_NAME:${library}>
            ${in_wheel})
  endif()
endforeach()
if(SKBUILD)
  # dlopen then finds NVRTC and wgpu-native in their wheels, and still what a conda environment has.
  set(wheels ${origin}/../..)
  set_target_properties(warploom PROPERTIES
    INSTALL_RPATH "${origin};${wheels}/nvidia/cu13/lib;${wheels}/nvidia/cuda_nvrtc/lib;${wheels}/wgpu/resources")
  target_link_options(warploom PRIVATE $<$<PLATFORM_ID:Linux>:LINKER:--disable-new-dtags>)
endif()
