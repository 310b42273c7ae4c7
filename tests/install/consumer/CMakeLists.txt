# A user's project. It takes Warploom from WARPLOOM_SOURCE if that is set, and else from an installed package.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(WARPLOOM_SOURCE)
  add_subdirectory(${WARPLOOM_SOURCE} warploom)
else()
  find_package(warploom 0.1 REQUIRED)
endif()
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE warploom::warploom)
