file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/src/(cli|.*/browser)/")
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/core/host/posix/")
else()
  list(FILTER sources EXCLUDE REGEX "/core/host/windows/")
endif()

if(SKBUILD)
  # A wheel's module then holds all of its C++, so it can also hold its own C++ library. The objects are compiled just as
  # the shared library's are, and a compiler cache serves both.
  add_library(warploom STATIC ${sources})
  set_target_properties(warploom PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_compile_definitions(warploom PRIVATE warploom_EXPORTS)
else()
  add_library(warploom SHARED ${sources})
  # It changes only when programs built against an earlier release would no longer run.
  set_target_properties(warploom PROPERTIES SOVERSION 0)
  if(NOT WARPLOOM_EXPORT_EVERYTHING)
    warploom_limit_exports(warploom)
  endif()
endif()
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
warploom_optimize(warploom "/src/(core|runtime|backends/(cpu|cuda|modules)|ops/common|ops/elementwise/map|ops/(attention|matmul|normalization|quant)/host)")

# A back end or op family with dependencies of its own declares them in its folder.
file(GLOB_RECURSE parts CONFIGURE_DEPENDS */part.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()
