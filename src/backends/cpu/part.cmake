foreach(file access access_links chain fused_links math_links neighbours vector_math)
  set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/${file}.cpp APPEND PROPERTY COMPILE_DEFINITIONS ${WARPLOOM_HWY_TARGETS})
endforeach()
