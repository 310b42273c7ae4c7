# OpenBLAS is loaded at run time: by its usual names, or else from where the build found it.
if(WARPLOOM_USE_SYSTEM_LIBRARIES)
  find_library(OPENBLAS_LIBRARY openblas)
endif()
if(OPENBLAS_LIBRARY AND NOT WIN32)
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/blas.cpp APPEND PROPERTY
    COMPILE_DEFINITIONS "WARPLOOM_OPENBLAS_PATH=\"${OPENBLAS_LIBRARY}\"")
endif()

set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/host.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${WARPLOOM_HWY_TARGETS})
