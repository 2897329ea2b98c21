name: explore

on:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  explore:
    name: search ${{ matrix.target }} for twenty minutes
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [numpy, torch, jax, tensorflow, dali]
    env:
      # PyPI's torch is a CUDA build of several GB more.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache@v5
        with:
          path: ${{ runner.temp }}/examples
          key: examples-${{ matrix.target }}-${{ github.run_id }}
          restore-keys: examples-${{ matrix.target }}-
      # Every framework has known findings, so only an error of the suite fails the job.
      - run: >-
          scripts/tox -e frameworks -- dlconform explore "$TARGET" --with numpy --time 1200
          --database "$RUNNER_TEMP/examples" --fail-on never
          --json report.json --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: explore-${{ matrix.target }}
          path: report.json
