if(MSVC)
  add_compile_options(/W3 /wd4244 /wd4267 /wd5030 /permissive- /utf-8 /bigobj /Zc:__cplusplus)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS NOMINMAX)
else()
  add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
endif()
if(MINGW AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC spills AVX registers with aligned moves, though it cannot align the stack for them on Windows.
  add_compile_options(-Wa,-mbig-obj -Wa,-muse-unaligned-vector-move)
endif()
# For targets that take longer to optimise than they ever run.
set(WARPLOOM_NO_OPTIMIZATION $<IF:$<BOOL:${MSVC}>,/Od,-O0>)

# Parsing the standard library and fmt is much of the time that a file takes. None of our own headers is precompiled,
# since a change to it would then rebuild everything.
set(WARPLOOM_COMMON_HEADERS
  <algorithm> <array> <atomic> <bit> <cmath> <complex> <filesystem> <functional> <map> <memory> <mutex> <numeric>
  <optional> <set> <span> <sstream> <string> <unordered_map> <variant> <vector> <fmt/core.h>)

# warploom_optimize(TARGET HOT_PATH): release builds use -O2 for the files that match HOT_PATH, and -O1 for the others.
# Those run once for each kernel, while tracing, so higher levels would cost build time and size for nothing.
# The build type Quick, for cross builds, optimises only the cpu device, which an emulator could not otherwise run in time.
function(warploom_optimize target hot_path)
  if(MSVC)
    return()
  endif()
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  get_target_property(sources ${target} SOURCES)
  if(CMAKE_BUILD_TYPE STREQUAL Quick)
    set(hot_path "/src/(backends/cpu/|ops/[a-z]+/host)")
  endif()
  list(FILTER sources INCLUDE REGEX ${hot_path})
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2> $<$<CONFIG:Quick>:-O1>)
  # A precompiled header serves only the level that it was made at.
  set_property(SOURCE ${sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()
