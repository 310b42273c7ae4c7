# Parsing the standard library and fmt is much of the time that a file takes. None of our own headers is precompiled,
# since a change to it would then rebuild everything.
set(WARPLOOM_COMMON_HEADERS
  <algorithm> <array> <atomic> <bit> <cmath> <complex> <filesystem> <functional> <map> <memory> <mutex> <numeric>
  <optional> <set> <span> <sstream> <string> <unordered_map> <variant> <vector> <fmt/core.h>)

# warploom_optimize(TARGET HOT_PATH): release builds use -O2 for the files that match HOT_PATH, and -O1 for the others.
# Those run once for each kernel, while tracing, so higher levels would cost build time and size for nothing.
function(warploom_optimize target hot_path)
  target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:-O1>)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX ${hot_path})
  set_property(SOURCE ${sources} APPEND PROPERTY COMPILE_OPTIONS $<$<CONFIG:Release>:-O2>)
  # A precompiled header serves only the level that it was made at.
  set_property(SOURCE ${sources} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
endfunction()
