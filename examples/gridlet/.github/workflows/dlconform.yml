name: dlconform

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  exchange:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # Your own build goes here. Pin the partners, so that only your changes move the results.
      - run: python -m pip install . numpy==2.4.6
      # Put in the owner of the dlconform repository, and a commit of it. The targets and the
      # expectations file come from [tool.dlconform] in pyproject.toml.
      - uses: OWNER/dlconform@COMMIT
