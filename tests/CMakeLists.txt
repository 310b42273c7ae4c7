file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(warploom_tests ${test_sources})
target_include_directories(warploom_tests PRIVATE ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(warploom_tests PRIVATE warploom fmt::fmt GTest::gmock GTest::gtest_main)
target_compile_options(warploom_tests PRIVATE ${WARPLOOM_NO_OPTIMIZATION})
target_precompile_headers(warploom_tests PRIVATE <gmock/gmock.h> ${WARPLOOM_COMMON_HEADERS})
add_test(NAME warploom_tests COMMAND warploom_tests)

# Programs written against a release see the public headers alone.
add_executable(release_0_1 release/0.1/declarations.cpp release/0.1/program.cpp)
target_link_libraries(release_0_1 PRIVATE warploom)
target_compile_options(release_0_1 PRIVATE ${WARPLOOM_NO_OPTIMIZATION})
add_test(NAME release_0_1 COMMAND release_0_1)

# For `make web-test`.
add_executable(typical_calls EXCLUDE_FROM_ALL web/typical_calls.cpp)
target_include_directories(typical_calls PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(typical_calls PRIVATE warploom fmt::fmt nlohmann_json::nlohmann_json)
target_compile_options(typical_calls PRIVATE ${WARPLOOM_NO_OPTIMIZATION})
