file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/src/(cli|.*/browser)/")
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/core/host/posix/")
else()
  list(FILTER sources EXCLUDE REGEX "/core/host/windows/")
endif()

add_library(warploom SHARED ${sources})
add_library(warploom::warploom ALIAS warploom)
target_compile_features(warploom PUBLIC cxx_std_20)
target_include_directories(warploom
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(warploom SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_link_libraries(warploom PRIVATE fmt::fmt hwy::hwy nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
if(NOT MSVC)
  target_compile_options(warploom PRIVATE -fvisibility-inlines-hidden $<$<PLATFORM_ID:Linux>:-fno-semantic-interposition>)
endif()
target_precompile_headers(warploom PRIVATE ${WARPLOOM_COMMON_HEADERS})
warploom_optimize(warploom "/src/(core|runtime|backends/(cpu|cuda|modules)|ops/common|ops/elementwise/map|ops/(matmul|quant)/host)")

# A back end or op family with dependencies of its own declares them in its folder.
file(GLOB_RECURSE parts CONFIGURE_DEPENDS */part.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()
