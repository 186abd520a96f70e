# Builds and tests the wheels on each platform itself. pyproject.toml has cibuildwheel's settings.
name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    name: ${{ matrix.project }} on ${{ matrix.runner }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
        project: [".", no-tensorflow]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install "cibuildwheel==4.*"
      - run: python -m cibuildwheel --config-file pyproject.toml ${{ matrix.project }}
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ strategy.job-index }}
          path: wheelhouse/*.whl

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist/*.tar.gz
