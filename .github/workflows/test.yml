name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  # The whole suite and the linters, on the system whose packages tools/setup names.
  debian:
    runs-on: ubuntu-24.04
    container: debian:12
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates curl git make
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: git config --global --add safe.directory "$PWD" && .ci/run

  # The C++ tests with each host's own compiler, and the libraries fetched at their pinned versions.
  native:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {os: ubuntu-24.04, compiler: clang++}
          - {os: ubuntu-24.04-arm, compiler: g++}
          - {os: macos-15, compiler: clang++}
          - {os: windows-2022, compiler: cl}
    runs-on: ${{ matrix.os }}
    env:
      CXX: ${{ matrix.compiler }}
      WARPLOOM_DEVICE: cpu
    steps:
      - uses: actions/checkout@v4
      - run: cmake -B build -DWARPLOOM_BUILD_TESTS=ON -DWARPLOOM_USE_SYSTEM_LIBRARIES=OFF
      - run: cmake --build build --config Release --parallel 4
      - run: ctest --test-dir build --build-config Release --output-on-failure

  vcpkg:
    runs-on: windows-2022
    env:
      WARPLOOM_DEVICE: cpu
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - run: >-
          cmake -B build --toolchain "$VCPKG_INSTALLATION_ROOT/scripts/buildsystems/vcpkg.cmake"
          -DVCPKG_MANIFEST_FEATURES=tests -DWARPLOOM_BUILD_TESTS=ON
      - run: cmake --build build --config Release --parallel 4
      - run: ctest --test-dir build --build-config Release --output-on-failure
