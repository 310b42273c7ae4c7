file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/src/cli/")

add_library(warploom SHARED ${sources})
add_library(warploom::warploom ALIAS warploom)
target_compile_features(warploom PUBLIC cxx_std_20)
target_include_directories(warploom
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(warploom SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR} ${LIBZIP_INCLUDE_DIR})
target_link_libraries(warploom PRIVATE fmt::fmt hwy::hwy nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(warploom PRIVATE -fvisibility-inlines-hidden -fno-semantic-interposition)

# Most of the library runs once for each kernel, while tracing: higher levels there cost build time and size for nothing.
set(hot_path "/src/(core|runtime|backends/(cpu|cuda|modules)|ops/common|ops/elementwise/map)")
foreach(source IN LISTS sources)
  set(level -O1)
  if(source MATCHES ${hot_path})
    set(level -O2)
  endif()
  set_property(SOURCE ${source} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:${level}>)
endforeach()

# A back end or op family with dependencies of its own declares them in its folder.
file(GLOB_RECURSE parts CONFIGURE_DEPENDS */part.cmake)
foreach(part IN LISTS parts)
  include(${part})
endforeach()
