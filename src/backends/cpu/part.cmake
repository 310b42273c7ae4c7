# Highway builds its files once for each target. AVX2, AVX-512 and NEON are worth that; the rest run plain loops.
foreach(file access access_links chain fused_links math_links neighbours vector_math)
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/${file}.cpp APPEND PROPERTY COMPILE_DEFINITIONS
    "HWY_DISABLED_TARGETS=(~(HWY_AVX2|HWY_AVX3|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
endforeach()
