"""Holds the published accusations to the plain tests in tests/confirmed, and runs those tests."""

import ast
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from importlib.util import find_spec

import pytest

from confirmed.withdrawn import WITHDRAWN
from dlconform_reports.model import Verdict
from recorded import (
    CONFIRMED,
    causes_at,
    confirmed,
    faults,
    plain_tests,
    recorded,
    unconfirmed,
    unpublished,
)
from support import ROOT

PUBLISHED = sorted(
    path.name.removesuffix(".json.gz") for path in (ROOT / "reports" / "published").glob("*.gz")
)
reads_reports = pytest.mark.xdist_group("recorded")


@reads_reports
@pytest.mark.parametrize("name", PUBLISHED)
def test_every_published_fail_and_crash_has_a_plain_test_for_its_release(name):
    report = recorded(name)
    assert unconfirmed(report) - WITHDRAWN.keys() == set()
    releases = {n: t.version for run in report.runs for n, t in run.targets.items()}
    for cause in faults(report) - WITHDRAWN.keys():
        tested = {each for test in plain_tests() if cause in test.shows for each in test.releases}
        assert releases[cause[0]].partition("+")[0] in tested, cause


@reads_reports
def test_no_mark_is_stale():
    """A mark may name a cause of any level, since a fault can be real and only a warning."""
    published = set().union(*(causes_at(recorded(name), *Verdict) for name in PUBLISHED))
    assert confirmed() - unpublished() - published == set()


@reads_reports
def test_no_published_accusation_is_marked_as_unpublished():
    published = set().union(*(faults(recorded(name)) for name in PUBLISHED))
    assert unpublished() & published == set()


@reads_reports
def test_a_withdrawn_cause_is_still_published_and_is_not_also_confirmed():
    published = set().union(*(faults(recorded(name)) for name in PUBLISHED))
    assert WITHDRAWN.keys() - published == set()
    assert WITHDRAWN.keys() & confirmed() == set()


def test_every_plain_test_names_its_releases():
    assert [test.name for test in plain_tests() if not test.releases] == []


def modules_named_in(path):
    """Those of import statements, and of calls such as `pytest.importorskip`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield "." * node.level + (node.module or "")
        elif isinstance(node, ast.Call) and "import" in ast.unparse(node.func):
            yield from (each.value for each in node.args[:1] if isinstance(each, ast.Constant))


def test_the_plain_tests_import_nothing_of_the_suite():
    # The other modules in tests/ import the suite in their turn.
    ours = {path.stem for path in (ROOT / "tests").glob("*.py")}
    named = {name for path in CONFIRMED.rglob("*.py") for name in modules_named_in(path)}
    assert {"numpy", "torch"} <= named
    assert {name for name in named if name.startswith(("dlconform", "..")) or name in ours} == set()


def run_pytest(path):
    command = [sys.executable, "-m", "pytest", "-rpfEs", "-p", "no:cacheprovider", path]
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=variables)


def passed(ran):
    return set(re.findall(r"^PASSED \S+::(\w+)", ran.stdout, re.MULTILINE))


def assert_all_pass(file, *distributions):
    """No test for the installed release may skip."""
    installed = {version(each).partition("+")[0] for each in distributions}
    due = {test.name for test in plain_tests() if test.file == file and test.releases & installed}
    assert due, f"{file} has no test for {installed}"
    ran = run_pytest(CONFIRMED / file)
    assert (ran.returncode, passed(ran)) == (0, due), ran.stdout + ran.stderr


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("framework", "distributions"),
    [
        ("torch", "torch"),
        ("jax", "jax"),
        ("tensorflow", "tensorflow-cpu"),
        ("dali", "nvidia-dali-cuda130"),
        ("tvm", "apache-tvm apache-tvm-ffi"),
        ("mlx", "mlx"),
        ("pyarrow", "pyarrow"),
        ("pandas", "pandas"),
        ("polars", "polars"),
        ("pillow", "pillow"),
        ("nanobind", "nanobind"),
        ("cython", "cython"),
    ],
)
def test_the_plain_tests_pass(framework, distributions):
    assert_all_pass(f"test_{framework}.py", *distributions.split())


@pytest.mark.cupy
@pytest.mark.skipif(not find_spec("cupy"), reason="needs requirements/cuda-sim.txt")
@pytest.mark.parametrize(
    ("framework", "distribution"),
    [("cupy", "cupy-cuda13x"), ("jax_cuda", "jax"), ("cuda_core", "cuda-core")],
)
def test_the_plain_tests_pass_on_the_simulation(framework, distribution):
    assert_all_pass(f"test_{framework}.py", distribution)


def test_a_plain_test_fails_when_its_fork_does(tmp_path):
    folder = shutil.copytree(CONFIRMED, tmp_path / "plain", ignore=shutil.ignore_patterns("test_*"))
    (folder / "test_it.py").write_text(
        "import os, pytest\n"
        "def test_holds(): assert 1 + 1 == 2\n"
        "def test_is_false(): assert 1 + 1 == 3\n"
        "def test_dies(): os.abort()\n"
        "def test_leaves_early(): os._exit(0)\n"
        "def test_does_not_raise(): pytest.raises(TypeError, int)\n"
    )
    ran = run_pytest(folder / "test_it.py")
    assert passed(ran) == {"test_holds"}
    assert "4 failed" in ran.stdout and "SIGABRT" in ran.stdout and "1 + 1" in ran.stdout
