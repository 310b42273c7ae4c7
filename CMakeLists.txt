cmake_minimum_required(VERSION 3.25)
project(warploom VERSION 0.1.0 LANGUAGES CXX)

option(WARPLOOM_BUILD_TESTS "Build the C++ tests" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)

include(cmake/Dependencies.cmake)
add_subdirectory(src)
if(WARPLOOM_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
