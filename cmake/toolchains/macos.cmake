# Zig's Clang, which brings macOS's C headers and libc++. tools/cross puts these commands on the path.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_CXX_COMPILER macos-c++)
find_program(CMAKE_AR macos-ar)
find_program(CMAKE_RANLIB macos-ranlib)
# Only installing would run it.
set(CMAKE_INSTALL_NAME_TOOL false)
# Zig's linker takes no list of exports.
set(WARPLOOM_EXPORT_EVERYTHING ON)
# Zig adds debug information and UBSan unless told not to. -Wpedantic shows the extensions that MSVC would refuse.
add_compile_options(-g0 -fno-sanitize=undefined -Wpedantic)
