name: tests

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 2 * * *"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  all:
    name: lint, and the tests with the pinned frameworks
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # PyPI's torch is a CUDA build of several GB more.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      DLCONFORM_REQUIRE_BROWSER: "1"
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: scripts/tox
      - if: github.event_name == 'schedule'
        run: |
          scripts/tox -e frameworks -- pytest --numprocesses=4 --dist=loadgroup -m slow
          scripts/tox -e cuda-sim -- pytest -m slow tests/test_cupy.py tests/test_jax_cuda.py

  engine:
    name: the tests that need only NumPy
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.13", "3.14", "3.14t", "3.15"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/tox -e engine

  action:
    name: the action, on the example library
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install ./examples/gridlet --constraint requirements/frameworks.txt
      - uses: ./
        with:
          working-directory: examples/gridlet

  workflows:
    name: actionlint
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@v2
      - run: scripts/lint-workflows
        shell: bash -el {0}
