name: wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheels:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run "cibuildwheel>=4.4,<5" --output-dir dist
        env:
          # The first keeps to the stable ABI, so it serves every later Python that has a GIL.
          CIBW_BUILD: cp311-manylinux_* cp314t-manylinux_* cp315t-manylinux_*
          CIBW_TEST_COMMAND: dlconform run numpy --profile quick --fail-on never
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.runner }}
          path: dist/*.whl

  source:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v7
        with:
          name: source
          path: dist/*.tar.gz
