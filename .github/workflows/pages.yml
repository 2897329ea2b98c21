# Tests the newest releases each week, and publishes that run together with the recorded ones.
name: Pages

on:
  schedule:
    - cron: "17 4 * * 1"
  push:
    branches: [main]
    paths: ["reports/**", ".github/workflows/pages.yml"]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages

jobs:
  # The newest releases of other people's packages run here, so this job may not publish.
  measure:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install the newest releases
        run: pip install --no-cache-dir ".[torch,jax,tensorflow,dali]"
        env:
          # Optional: PyTorch's CPU index saves several GB.
          PIP_EXTRA_INDEX_URL: ${{ vars.PIP_EXTRA_INDEX_URL }}
      - name: Run the matrix
        run: dlconform run --fixes --fail-on never --json newest.json.gz
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: newest
          path: newest.json.gz

  # A failed run turns the workflow red, but does not keep the recorded ones from being published.
  publish:
    needs: measure
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: read
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: pip install .
      - uses: actions/download-artifact@v7
        with:
          pattern: newest
          merge-multiple: true
          path: ${{ runner.temp }}/newest
      - name: Build the site
        run: |
          shopt -s nullglob
          dlconform site reports/published "$RUNNER_TEMP"/newest/*.json.gz -o site
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - id: deploy
        uses: actions/deploy-pages@v5
