# wgpu-native's headers are optional: without them the back end only says that it is absent.
find_path(WGPU_INCLUDE_DIR wgpu.h HINTS ${WARPLOOM_TOOLS_PREFIX}/include PATH_SUFFIXES webgpu)
find_library(WGPU_LIBRARY wgpu_native HINTS ${WARPLOOM_TOOLS_PREFIX}/lib)
set(wgpu_sources api.cpp queue.cpp webgpu.cpp)
list(TRANSFORM wgpu_sources PREPEND ${CMAKE_CURRENT_LIST_DIR}/)

if(WGPU_LIBRARY AND EXISTS ${WGPU_INCLUDE_DIR}/webgpu.h)
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/absent.cpp PROPERTY HEADER_FILE_ONLY ON)
  set_property(SOURCE ${wgpu_sources} APPEND PROPERTY COMPILE_OPTIONS -idirafter${WGPU_INCLUDE_DIR})
  set_property(SOURCE ${wgpu_sources} APPEND PROPERTY COMPILE_DEFINITIONS WARPLOOM_WGPU_LIBRARY="${WGPU_LIBRARY}")
else()
  message(STATUS "Building without the webgpu back end: it needs conda-forge's wgpu-native 27 and webgpu-headers")
  set_property(SOURCE ${wgpu_sources} PROPERTY HEADER_FILE_ONLY ON)
endif()
