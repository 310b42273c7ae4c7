# The library as WebAssembly, its JavaScript package and the demo page. `make web` configures this with emcmake.
cmake_minimum_required(VERSION 3.25)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)
file(STRINGS ${root}/CMakeLists.txt project_line REGEX "^project")
string(REGEX MATCH "[0-9]+\\.[0-9.]+" version ${project_line})
project(warploom_web VERSION ${version} LANGUAGES CXX)

set(site ${PROJECT_BINARY_DIR}/site)
set(package ${site}/warploom)

# The system's libraries serve as headers alone. They are linked into one folder, since the rest of their own folder is
# for the system's C library.
set(headers ${PROJECT_BINARY_DIR}/headers)
file(MAKE_DIRECTORY ${headers})
foreach(header fmt/core.h hwy/highway.h nlohmann/json.hpp xxhash.h)
  string(REGEX REPLACE "/.*" "" name ${header})
  find_path(${name}_folder ${header} PATHS /usr/include /usr/local/include /opt/homebrew/include
            NO_CMAKE_FIND_ROOT_PATH REQUIRED)
  file(CREATE_LINK ${${name}_folder}/${name} ${headers}/${name} SYMBOLIC)
endforeach()

# runtime.wasm holds their code, so the package carries their licences. Each entry is a library's names at Homebrew and
# at Debian.
file(MAKE_DIRECTORY ${package}/licenses)
foreach(names "fmt;libfmt-dev" "highway;libhwy-dev" "nlohmann-json;nlohmann-json3-dev" "xxhash;libxxhash-dev")
  list(POP_FRONT names name debian)
  find_file(${name}_licence NAMES copyright LICENSE LICENSE.MIT NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH REQUIRED
            PATHS /usr/share/doc/${debian} /usr/share/licenses/${name} /usr/local/opt/${name} /opt/homebrew/opt/${name})
  configure_file(${${name}_licence} ${package}/licenses/${name}.txt COPYONLY)
endforeach()

# A file in a folder named browser replaces its namesake, in the folder above or in posix.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${root}/src ${root}/src/*.cpp)
list(FILTER sources EXCLUDE REGEX "^(cli|core/host/windows)/")
set(kept_backends ${sources})
list(FILTER kept_backends INCLUDE REGEX "^(backends/(cpu/|webgpu/|matrix_units)|print/(printer|wgsl))")
list(FILTER sources EXCLUDE REGEX "^(backends|print)/")
list(APPEND sources ${kept_backends})
foreach(source IN LISTS sources)
  if(source MATCHES "(.*)/browser/(.*)")
    list(REMOVE_ITEM sources ${CMAKE_MATCH_1}/${CMAKE_MATCH_2} ${CMAKE_MATCH_1}/posix/${CMAKE_MATCH_2})
  endif()
endforeach()
list(TRANSFORM sources PREPEND ${root}/src/)

include(${root}/cmake/Compiling.cmake)
add_executable(runtime ${sources})
set_target_properties(runtime PROPERTIES CXX_STANDARD 20 CXX_EXTENSIONS OFF RUNTIME_OUTPUT_DIRECTORY ${package})
target_include_directories(runtime PRIVATE ${root}/include ${root}/src)
target_include_directories(runtime SYSTEM PRIVATE ${headers})
target_compile_definitions(runtime PRIVATE NDEBUG HWY_COMPILE_ONLY_SCALAR WARPLOOM_NO_VQSORT)
file(STRINGS ${headers}/fmt/core.h is_fmt_9 REGEX "define FMT_VERSION 9....$")
if(is_fmt_9)
  target_sources(runtime PRIVATE fmt.cpp)
else()
  target_compile_definitions(runtime PRIVATE FMT_HEADER_ONLY FMT_DEPRECATED_HEAVY_CORE)
endif()
set_property(SOURCE ${root}/src/c/boundary.cpp PROPERTY COMPILE_DEFINITIONS WARPLOOM_VERSION="${version}")
target_compile_options(runtime PRIVATE -O1 -fwasm-exceptions -msimd128 "SHELL:-Xclang -fno-pch-timestamp")
target_precompile_headers(runtime PRIVATE ${WARPLOOM_COMMON_HEADERS})
# The cpu device's loops over lanes are left to the compiler's vectoriser, which -O1 does not run.
list(FILTER sources INCLUDE REGEX "/backends/cpu/(access|chain|[a-z]*_links|neighbours|steps|vector_math)\\.cpp")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

# It exports what warploom.h declares, and imports what webgpu.js defines.
set(c_header ${root}/include/warploom/warploom.h)
set(bridge ${PROJECT_SOURCE_DIR}/module/webgpu.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${c_header} ${bridge})
file(READ ${c_header} text)
string(REGEX MATCHALL "WARPLOOM_C_API [a-z][^(]*" exports "${text}")
list(TRANSFORM exports REPLACE "^.*[ *](warploom_[a-z_]+)$" "_\\1")
list(JOIN exports "," exports)
file(READ ${bridge} text)
string(REGEX MATCHALL "\n  gpu_[a-z_]+" imports "${text}")
list(TRANSFORM imports REPLACE "\n  (.*)" "  \\1: \"=Module['imports']['\\1']\",\n")
list(JOIN imports "" imports)
file(CONFIGURE OUTPUT imports.js CONTENT "addToLibrary({\n${imports}});\n")
set_property(TARGET runtime PROPERTY LINK_DEPENDS ${PROJECT_BINARY_DIR}/imports.js)

# Below 2 GiB a pointer is a positive number in JavaScript. From -O2 up Emscripten runs Binaryen, of which
# conda-forge gives it too old a version.
target_link_options(runtime PRIVATE -O1 -g0 -Wl,--compress-relocations -fwasm-exceptions --no-entry --js-library=${PROJECT_BINARY_DIR}/imports.js
  -sEXPORT_ES6 -sMODULARIZE -sENVIRONMENT=web,worker -sALLOW_MEMORY_GROWTH -sMAXIMUM_MEMORY=2GB -sSTACK_SIZE=4MB
  -sASSERTIONS=0 -sDYNAMIC_EXECUTION=0 -sFORCE_FILESYSTEM -sINCOMING_MODULE_JS_API=wasmBinary
  -sEXPORTED_RUNTIME_METHODS=FS,HEAPU8,UTF8ToString
  -sEXPORTED_FUNCTIONS=${exports},_warploom_note_lost_device,_malloc,_free)

file(GLOB scripts CONFIGURE_DEPENDS module/*.js)
file(GLOB page CONFIGURE_DEPENDS page/* ${root}/examples/digits/*.npy)
configure_file(module/package.json ${package}/package.json @ONLY)
find_program(NODE node REQUIRED NO_CMAKE_FIND_ROOT_PATH)
add_custom_target(site ALL
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${scripts} ${root}/LICENSE ${package}
  COMMAND ${CMAKE_COMMAND} -E copy_if_different ${page} ${site}
  COMMAND ${NODE} ${PROJECT_SOURCE_DIR}/make_declarations.mjs ${package}
  DEPENDS runtime VERBATIM)
