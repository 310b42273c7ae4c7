# OpenBLAS is loaded at run time: by its usual name, or else from where the build found it.
find_library(OPENBLAS_LIBRARY openblas)
set(openblas_path "${OPENBLAS_LIBRARY}")
if(NOT OPENBLAS_LIBRARY)
  message(STATUS "OpenBLAS was not found (Debian: libopenblas-dev): without it, matmul on cpu is far slower")
  set(openblas_path libopenblas.so)
endif()
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/blas.cpp APPEND PROPERTY
  COMPILE_DEFINITIONS "WARPLOOM_OPENBLAS_PATH=\"${openblas_path}\"")
