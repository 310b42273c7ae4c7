# Each library comes from the system if it is there, and else from its release at a pinned version.
# FETCHCONTENT_SOURCE_DIR_<NAME> gives a local copy of the sources in place of the download.
include(FetchContent)
find_package(Threads REQUIRED)

macro(warploom_find package)
  if(WARPLOOM_USE_SYSTEM_LIBRARIES)
    find_package(${package} ${ARGN} QUIET)
  endif()
endmacro()

# Sets `fetched` to the folder of the sources. Their own CMake files are not run: they would build and install far more
# than we use.
function(warploom_fetch name repository tag sha256)
  string(TOUPPER FETCHCONTENT_SOURCE_DIR_${name} local_copy)
  if(NOT ${local_copy})
    message(STATUS "Fetching ${repository} ${tag}; with no network, install it or set ${local_copy}")
  endif()
  FetchContent_Declare(${name} URL https://github.com/${repository}/archive/refs/tags/${tag}.tar.gz
                       URL_HASH SHA256=${sha256} SOURCE_SUBDIR none)
  FetchContent_MakeAvailable(${name})
  FetchContent_GetProperties(${name} SOURCE_DIR folder)
  set(fetched ${folder} PARENT_SCOPE)
  # A wheel holds their code, so it carries their licences.
  file(GLOB licences LIST_DIRECTORIES false ${folder}/LICENSE*)
  if(SKBUILD)
    install(FILES ${licences} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/${name} COMPONENT python)
  endif()
endfunction()

# warploom_add_fetched(ALIAS INCLUDE_FOLDERS [SOURCES...]): a static library, or with no sources only headers.
function(warploom_add_fetched alias include_folders)
  string(REGEX REPLACE ".*::" warploom_ target ${alias})
  if(ARGN)
    add_library(${target} STATIC EXCLUDE_FROM_ALL ${ARGN})
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE ON CXX_STANDARD 20)
    target_include_directories(${target} SYSTEM PRIVATE ${include_folders})
    target_compile_options(${target} PRIVATE $<IF:$<BOOL:${MSVC}>,/w,-w>)
  else()
    add_library(${target} INTERFACE)
  endif()
  target_include_directories(${target} SYSTEM INTERFACE ${include_folders})
  add_library(${alias} ALIAS ${target})
endfunction()

warploom_find(fmt 9)
if(NOT TARGET fmt::fmt)
  warploom_fetch(fmt fmtlib/fmt 11.2.0 bc23066d87ab3168f27cef3e97d545fa63314f5c79df5ea444d41d56f962c6af)
  warploom_add_fetched(fmt::fmt ${fetched}/include ${fetched}/src/format.cc)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND fmt_VERSION VERSION_LESS 10)
  # Clang mangles one of fmt 9's templates otherwise than GCC, which built the system's library.
  add_compile_definitions(FMT_HEADER_ONLY)
elseif(fmt_VERSION VERSION_GREATER_EQUAL 12)
  add_compile_definitions(FMT_DEPRECATED_HEAVY_CORE)  # keeps fmt::format in fmt/core.h
endif()

# Highway builds a file once for each target. AVX2, AVX-512 and NEON are worth that; the rest run plain loops.
set(WARPLOOM_HWY_TARGETS "HWY_DISABLED_TARGETS=(~(HWY_AVX2|HWY_AVX3|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
warploom_find(hwy 1.0)
if(NOT TARGET hwy::hwy)
  warploom_fetch(hwy google/highway 1.3.0 07b3c1ba2c1096878a85a31a5b9b3757427af963b1141ca904db2f9f4afe0bc2)
  file(GLOB_RECURSE hwy_sources ${fetched}/hwy/*.cc)
  list(FILTER hwy_sources INCLUDE REGEX
       "/(abort|aligned_allocator|per_target|print|targets|timer|vqsort|vqsort_(i32|i64|128)a)\\.cc$")
  warploom_add_fetched(hwy::hwy ${fetched} ${hwy_sources})
  target_compile_definitions(warploom_hwy PUBLIC HWY_STATIC_DEFINE PRIVATE ${WARPLOOM_HWY_TARGETS})
  add_library(hwy::hwy_contrib ALIAS warploom_hwy)
endif()

warploom_find(nlohmann_json 3.11)
if(NOT TARGET nlohmann_json::nlohmann_json)
  warploom_fetch(json nlohmann/json v3.11.3 0d8ef5af7f9794e3263480193c491549b2ba6cc74bb018906202ada498a79406)
  warploom_add_fetched(nlohmann_json::nlohmann_json ${fetched}/include)
endif()

if(WARPLOOM_USE_SYSTEM_LIBRARIES)
  find_path(XXHASH_INCLUDE_DIR xxhash.h)
endif()
if(NOT XXHASH_INCLUDE_DIR)
  warploom_fetch(xxhash Cyan4973/xxHash v0.8.1 3bb6b7d6f30c591dd65aaaff1c8b7a5b94d81687998ca9400082c739a690436c)
  set(XXHASH_INCLUDE_DIR ${fetched})
endif()

if(WARPLOOM_BUILD_CLI)
  warploom_find(CLI11 2.1)
  if(NOT TARGET CLI11::CLI11)
    warploom_fetch(cli11 CLIUtils/CLI11 v2.5.0 17e02b4cddc2fa348e5dbdbb582c59a3486fa2b2433e70a0c3bacb871334fd55)
    warploom_add_fetched(CLI11::CLI11 ${fetched}/include)
  endif()
endif()

if(WARPLOOM_BUILD_TESTS)
  warploom_find(GTest CONFIG)
  if(NOT TARGET GTest::gmock)
    warploom_fetch(gtest google/googletest v1.17.0 65fab701d9829d38cb77c14acdc431d2108bfdbf8979e40eb8ae567edf10b27c)
    set(gtest ${fetched}/googletest)
    set(gmock ${fetched}/googlemock)
    warploom_add_fetched(GTest::gmock "${gtest};${gtest}/include;${gmock};${gmock}/include"
                         ${gtest}/src/gtest-all.cc ${gtest}/src/gtest_main.cc ${gmock}/src/gmock-all.cc)
    add_library(GTest::gtest_main ALIAS warploom_gmock)
  endif()
endif()
