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
  # With the event in it, so that a push does not cancel the nightly run.
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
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

  thorough:
    name: the default profile finds every bug that the thorough one does
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 300
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: scripts/tox -e frameworks -- python benchmarks/speed.py thorough

  engine:
    name: the tests that need only NumPy
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.13", "3.14", "3.14t", "3.15", "3.15t"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: scripts/tox -e engine

  lowest:
    name: the lowest releases of our dependencies
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: scripts/tox -e lowest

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
      - uses: mamba-org/setup-micromamba@v3
      - run: scripts/lint-workflows
        shell: bash -el {0}
