target_link_libraries(warploom PRIVATE hwy::hwy_contrib)
