# Highway builds its files once for each target. AVX2, AVX-512 and NEON are worth that; the rest run plain loops.
set_property(SOURCE
  ${CMAKE_CURRENT_LIST_DIR}/access.cpp ${CMAKE_CURRENT_LIST_DIR}/chain.cpp ${CMAKE_CURRENT_LIST_DIR}/vector_math.cpp
  APPEND PROPERTY COMPILE_DEFINITIONS
  "HWY_DISABLED_TARGETS=(~(HWY_AVX2|HWY_AVX3|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
