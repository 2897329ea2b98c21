"""The GitHub action's shell steps, run on the example package away from this checkout."""

import os
import re
import shutil
import subprocess
import sys
import venv
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

import dlconform
from support import ROOT

pytestmark = [pytest.mark.install, pytest.mark.xdist_group("action")]

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
INSTALL, RUN = (step for step in ACTION["runs"]["steps"] if "run" in step)
PARTS = (
    "conformance",
    "frameworks",
    "reports",
    "scripts",
    "pyproject.toml",
    "setup.py",
    "README.md",
    "LICENSE",
)
BUILT = shutil.ignore_patterns("__pycache__", "*.so", "*.egg-info", "build", "published")


class Runner:
    """Does what GitHub's runner does for a step of a composite action."""

    def __init__(self, folder):
        self.folder, self.workspace = folder, folder / "my workspace"
        self.temporary, self.action = folder / "temp", folder / "action"
        self.temporary.mkdir()
        self.action.mkdir()
        for name in PARTS:
            if (ROOT / name).is_dir():
                shutil.copytree(ROOT / name, self.action / name, ignore=BUILT)
            else:
                shutil.copy(ROOT / name, self.action)
        shutil.copytree(ROOT / "examples" / "gridlet", self.workspace, ignore=BUILT)
        dropped = "PYTHONPATH", "PYTHONDONTWRITEBYTECODE"
        self.environment = {k: v for k, v in os.environ.items() if k not in dropped} | {
            "PATH": os.pathsep.join([str(folder / "env" / "bin"), os.environ["PATH"]]),
            "RUNNER_TEMP": str(self.temporary),
            "GITHUB_ACTION_PATH": str(self.action),
        }

    def call(self, *command, cwd=".", **variables):
        options = {"cwd": self.workspace / cwd, "env": self.environment | variables}
        return subprocess.run(command, capture_output=True, text=True, **options)

    def step(self, step, **given):
        inputs = {name: each["default"] for name, each in ACTION["inputs"].items()} | given

        def expand(text):
            return re.sub(r"\$\{\{ inputs\.([\w-]+) \}\}", lambda match: inputs[match[1]], text)

        assert step["shell"] == "bash"
        assert "${{" not in step["run"]  # An input in the script would be run as code.
        files = {name: self.folder / name for name in ("GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")}
        for path in files.values():
            path.write_text("")
        ran = self.call(
            *("bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]),
            cwd=expand(step["working-directory"]),
            **{name: expand(value) for name, value in step["env"].items()} | files,
        )
        return SimpleNamespace(
            status=ran.returncode,
            log=ran.stdout + ran.stderr,
            outputs=dict(re.findall("(.*?)=(.*)", files["GITHUB_OUTPUT"].read_text())),
            summary=files["GITHUB_STEP_SUMMARY"].read_text(),
        )


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    runner = Runner(tmp_path_factory.mktemp("runner"))
    venv.create(runner.folder / "env", symlinks=True)
    pip = sys.executable, "-m", "pip", "--python", runner.folder / "env"
    built = runner.call(*pip, "install", "--no-compile", ".", f"numpy=={np.__version__}")
    assert built.returncode == 0, built.stderr
    installed = runner.step(INSTALL)
    assert installed.status == 0, installed.log
    return runner


@pytest.mark.frameworks  # The example's expectations are those of the pinned NumPy.
def test_the_example_is_green_with_no_input(runner):
    """If a new rule turns this red, run `dlconform expect` in examples/gridlet."""
    ran = runner.step(RUN)
    assert ran.status == 0, ran.log
    assert ran.summary.startswith("## dlconform: passed")
    results = Path(ran.outputs["results"])
    assert {path.name for path in results.iterdir()} == {"report.json", "junit.xml", "summary.md"}
    failed = dlconform.load(results / "report.json").select(verdict="fail")
    assert {(each.rule, each.consumer) for each in failed} == {
        ("aliasing.import.copy-false", "gridlet"),
        ("aliasing.pair.copy-false", "gridlet"),
    }
    assert runner.call("python", "-c", "import dlconform").returncode == 1


def test_a_red_job_has_its_summary_and_inputs_are_not_expanded(runner):
    (runner.workspace / "$(touch ran) x.toml").write_text("format = 1\n")
    (runner.workspace / "a.import.copy-false").touch()
    args = "--rule *.import.copy-false\n--expect '$(touch ran) x.toml' --profile quick"
    ran = runner.step(RUN, targets="gridlet", args=args)
    assert ran.status == 1, ran.log
    assert ran.summary.startswith("## dlconform: failed")
    assert "dlconform expect report.json -o '$(touch ran) x.toml'" in ran.summary
    assert not (runner.workspace / "ran").exists()
    token = re.match(r"::stop-commands::(\w+)\n", ran.log)[1]
    assert ran.log.index("REGRESSION") < ran.log.index(f"\n::{token}::\n")


def test_a_plugin_that_is_named_is_installed_and_run(runner):
    shutil.copytree(ROOT / "examples" / "house-rules", runner.workspace / "rules", ignore=BUILT)
    temporary = runner.environment["RUNNER_TEMP"]
    runner.environment["RUNNER_TEMP"] = str(runner.folder / "with plugins")
    try:
        installed = runner.step(INSTALL, plugins="./rules")
        ran = runner.step(RUN, targets="numpy", args="--rule *.always-shared --expect ''")
    finally:
        runner.environment["RUNNER_TEMP"] = temporary
    assert (installed.status, ran.status) == (0, 0), installed.log + ran.log
    report = dlconform.load(Path(ran.outputs["results"]) / "report.json")
    assert report.select("aliasing.export.always-shared", verdict="pass")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"targets": "gridlit"}, "Did you mean gridlet?"), ({"args": "'"}, "No closing quotation")],
)
def test_bad_input_fails_the_step_with_its_cause(runner, inputs, message):
    ran = runner.step(RUN, **inputs)
    assert (ran.status, ran.summary) == (2, "")
    assert message in ran.log


def test_an_installed_copy_offers_the_pytest_plugin(runner):
    command = runner.temporary / "dlconform" / "bin" / "pytest", "--dlconform"
    options = "--dlconform-python=python", "--dlconform-profile=quick", "-k", "import.copy-false"
    ran = runner.call(*command, *options)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert " 1 xfailed" in ran.stdout
