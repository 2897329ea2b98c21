name: oldest

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  oldest:
    name: ${{ matrix.targets }} at the oldest release that its adapter serves
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { targets: numpy, install: numpy==1.23.4 }
          - { targets: torch, install: torch==2.5.1 numpy==1.26.4 }
          - { targets: jax, install: jax==0.4.38 jaxlib==0.4.38 }
          - { targets: tensorflow, install: tensorflow-cpu==2.18.0 }
          - { targets: dali, install: nvidia-dali-cuda120==1.25.0 numpy==1.26.4 }
          - { targets: dali-dynamic, install: nvidia-dali-cuda120==1.53.0 numpy }
          - { targets: tvm-ffi, install: apache-tvm-ffi==0.1.8.post0 numpy }
          - { targets: pyarrow pyarrow-array, install: pyarrow==15.0.0 numpy==1.26.4 }
          - { targets: pandas, install: pandas==2.2.0 numpy==1.26.4 }
          - { targets: polars, install: polars==0.20.6 numpy==1.26.4 }
          - { targets: pillow, install: pillow==11.1.0 numpy }
          - { targets: onnxruntime, install: onnxruntime==1.20.1 }
          - { targets: mlx, install: mlx==0.21.1 numpy==1.26.4 }
          - { targets: tvm, install: apache-tvm==0.25.0 apache-tvm-ffi==0.1.12 }
          - { targets: paddle, install: paddlepaddle==2.6.2 numpy==1.26.4 setuptools }
          - { targets: warp, install: warp-lang==1.5.1 numpy==1.26.4 }
    env:
      # PyPI's torch is a CUDA build of several GB more.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      TARGETS: ${{ matrix.targets }}
      INSTALL: ${{ matrix.install }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: |
          pip install .
          python -m venv "$RUNNER_TEMP/oldest"
          echo "$INSTALL" | xargs "$RUNNER_TEMP/oldest/bin/pip" install
      # Every release has known findings, so only an error of the suite fails the job.
      - run: >-
          echo "$TARGETS" | xargs dlconform run --python "$RUNNER_TEMP/oldest/bin/python"
          --profile quick --fail-on never --markdown "$GITHUB_STEP_SUMMARY"
