name: dlconform
description: Test a framework's zero-copy tensor exchange, and fail on any change from what is known.

inputs:
  targets:
    description: The targets, separated by spaces. By default those in [tool.dlconform].
    default: ""
  args:
    description: More options for `dlconform run`, quoted as in a shell. Nothing is expanded.
    default: ""
  python:
    description: The interpreter that has the framework, 3.11 or later. Nothing is installed in it.
    default: python
  plugins:
    description: Packages that add rules, protocols or devices, as for `pip install`, one on each line.
    default: ""
  working-directory:
    description: Where to run, and to look for pyproject.toml.
    default: "."
  artifact:
    description: The name under which the results are uploaded, or '' for none. Unique in a matrix.
    default: dlconform

outputs:
  results:
    description: The folder with report.json, junit.xml and summary.md.
    value: ${{ steps.run.outputs.results }}

runs:
  using: composite
  steps:
    - name: Install dlconform
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_PLUGINS: ${{ inputs.plugins }}
      # In an environment of its own, so that it changes no version that the framework relies on.
      run: |
        "$INPUT_PYTHON" -I -m venv --clear "$RUNNER_TEMP/dlconform"
        "$RUNNER_TEMP/dlconform/bin/pip" install --quiet --no-compile "$GITHUB_ACTION_PATH" \
          --requirement <(printf '%s\n' "$INPUT_PLUGINS")
    - name: Run dlconform
      id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_TARGETS: ${{ inputs.targets }}
        INPUT_ARGS: ${{ inputs.args }}
      run: exec "$RUNNER_TEMP/dlconform/bin/python" -P "$GITHUB_ACTION_PATH/scripts/action.py"
    - name: Upload the results
      if: ${{ !cancelled() && inputs.artifact != '' && steps.run.outputs.results != '' }}
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.run.outputs.results }}
        if-no-files-found: ignore
