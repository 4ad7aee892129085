name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates curl bzip2
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory '*' && .ci/run
  arm:
    runs-on: ubuntu-24.04-arm
    container: debian:12
    timeout-minutes: 90
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory '*' && scripts/test -j 4
  macos:
    runs-on: macos-15
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: cotan
          create-args: cmake ninja xsimd xtensor doctest nlohmann_json cli11 zlib
      - shell: bash -el {0}
        run: |
          cmake --preset release -DCMAKE_PREFIX_PATH="$CONDA_PREFIX"
          cmake --build build
          ctest --preset release -j 3
  windows:
    runs-on: windows-2025
    timeout-minutes: 90
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: msys2/setup-msys2@v2
        with:
          msystem: UCRT64
          pacboy: gcc:p cmake:p ninja:p xsimd:p xtensor:p doctest:p nlohmann-json:p cli11:p zlib:p
      - shell: msys2 {0}
        run: |
          cmake --preset release -DCOTAN_CUDA=OFF
          cmake --build build
          ctest --preset release -j 4
