# This folder also builds by itself, as a user's project would, against an installed Warploom.
cmake_minimum_required(VERSION 3.25)
project(warploom_tutorial LANGUAGES CXX)
if(NOT TARGET warploom::warploom)
  find_package(warploom REQUIRED)
endif()

file(GLOB steps CONFIGURE_DEPENDS *.cpp)
foreach(step IN LISTS steps)
  cmake_path(GET step STEM name)
  add_executable(tutorial_${name} ${step})
  target_link_libraries(tutorial_${name} PRIVATE warploom::warploom)
endforeach()
