name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    name: Linux ${{ matrix.stages }}
    strategy:
      fail-fast: false
      matrix:
        # The default stages. Each week also those that a release of another project can break.
        stages: ${{ fromJSON(contains(fromJSON('["push", "pull_request"]'), github.event_name) && '[""]' || '["", "packages oldest", "packages newest", "macos", "windows"]') }}
    runs-on: ubuntu-latest
    container: python:3.11-bookworm
    timeout-minutes: 90
    env:
      # PyPI's torch for Linux brings gigabytes of CUDA. pip prefers the +cpu build of a version.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          micromamba-binary-path: /usr/local/bin/micromamba
          init-shell: none
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run ${{ matrix.stages }}

  others:
    name: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: macos-15, torch: torch==2.13.0 }
          - { os: macos-15-intel } # for which torch has no wheel
          - { os: windows-2025, torch: torch==2.13.0 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      PYTHONUTF8: "1"
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Build and install
        run: >
          python -m pip install --prefer-binary '.[test]' ${{ matrix.torch }} -Cbuild-dir=build/ci
          -Ccmake.define.TENSORMAP_TESTS=ON -Ccmake.define.TENSORMAP_WERROR=ON
      - run: tensormap demo
      - run: ctest --test-dir build/ci --output-on-failure --no-tests=error
      - run: python -m pytest -rsfE
