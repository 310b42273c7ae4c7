# wgpu-native is loaded at run time. If this machine has it, the library also looks for it there.
if(WARPLOOM_USE_SYSTEM_LIBRARIES)
  find_library(WGPU_LIBRARY wgpu_native HINTS ${WARPLOOM_TOOLS_PREFIX}/lib)
endif()
if(WGPU_LIBRARY AND NOT WIN32)
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/api.cpp APPEND PROPERTY
               COMPILE_DEFINITIONS WARPLOOM_WGPU_LIBRARY="${WGPU_LIBRARY}")
endif()
