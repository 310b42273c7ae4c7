# Stops with the name of the package to install, which CMake's own message would not give.
macro(warploom_find package debian_package)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    message(FATAL_ERROR "${package} is missing. On Debian and Ubuntu it is ${debian_package}; `make setup` installs it.")
  endif()
endmacro()

find_package(Threads REQUIRED)
warploom_find(fmt libfmt-dev)
# Clang mangles one of fmt 9's templates otherwise than GCC, which built the system's library.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND fmt_VERSION VERSION_LESS 10)
  add_compile_definitions(FMT_HEADER_ONLY)
endif()
warploom_find(hwy libhwy-dev)
warploom_find(nlohmann_json nlohmann-json3-dev)
if(WARPLOOM_BUILD_CLI)
  warploom_find(CLI11 libcli11-dev)
endif()
if(WARPLOOM_BUILD_TESTS)
  warploom_find(GTest "libgtest-dev and libgmock-dev")
endif()

find_path(XXHASH_INCLUDE_DIR xxhash.h)
if(NOT XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR "xxHash is missing. On Debian and Ubuntu it is libxxhash-dev; `make setup` installs it.")
endif()

# Only the header: the library is loaded when a .npz file is read, so that a wheel does not depend on it.
find_path(LIBZIP_INCLUDE_DIR zip.h)
if(NOT LIBZIP_INCLUDE_DIR)
  message(FATAL_ERROR "libzip is missing. On Debian and Ubuntu it is libzip-dev; `make setup` installs it.")
endif()
