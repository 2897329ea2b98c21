"""`--python`: workers in an interpreter that has only NumPy and the frameworks."""

import json
import shutil
import venv
from pathlib import Path

import numpy as np
import pytest

from dlconform.workers import inventory
from support import LIBRARIES, cli

RULE = "--rule", "layout.import.zero-dim", "--protocol", "dlpack", "--profile", "quick"

LOOKING = """
from importlib.util import find_spec
from dlconform_frameworks.numpy import NumPy

class Looking(NumPy):
    def version(self):
        ours = ("click", "hypothesis", "pytest", "rich")
        return " ".join(["sees", *filter(find_spec, ours)])
"""


def packages_of(folder):
    return next(folder.glob("lib/*/site-packages"))


@pytest.fixture
def bare(tmp_path):
    venv.create(tmp_path / "an env", symlinks=True)
    return tmp_path / "an env"


@pytest.fixture
def other(bare):
    for path in Path(np.__file__).parent.parent.glob("numpy*"):
        (packages_of(bare) / path.name).symlink_to(path)
    return bare


def test_nothing_is_installed_there_and_nothing_of_ours_leaks_in(other, tmp_path):
    (tmp_path / "looking.py").write_text(LOOKING)
    before = sorted(packages_of(other).iterdir())
    there = cli("run", tmp_path / "looking.py", "--python", other / "bin" / "python", *RULE)
    assert (there.returncode, there.stdout.splitlines()[0]) == (0, "looking sees")
    assert sorted(packages_of(other).iterdir()) == before
    assert "hypothesis" in cli("run", tmp_path / "looking.py", *RULE).stdout


def test_what_is_installed_is_decided_there(other, tmp_path):
    ran = cli("run", "--python", other, *RULE, "--json", tmp_path / "report.json")
    assert ran.returncode == 0
    assert list(json.loads((tmp_path / "report.json").read_text())["runs"][0]["targets"]) == [
        "numpy"
    ]
    for target, advice in (
        ("mlx", "bin/python' -m pip install 'mlx[cpu]'"),
        ("array-api:pytest", "bin/python has no module pytest"),
    ):
        refusal = cli("run", target, "--python", other)
        assert refusal.returncode == 2
        assert advice in refusal.stderr


def test_an_adapter_that_is_installed_only_there_is_found(other):
    shutil.copy(LIBRARIES / "toylib.py", packages_of(other) / "their_adapter.py")
    (info := packages_of(other) / "theirs-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[dlconform.frameworks]\ntheirs = their_adapter:Toy\n")
    assert cli("run", "theirs", "--python", other, *RULE).returncode == 0
    assert cli("run", "theirs", *RULE).returncode == 2


def test_an_interpreter_in_the_current_folder_is_not_looked_up_on_the_path(other, tmp_path):
    (tmp_path / "looking.py").write_text(LOOKING)
    ran = cli("run", tmp_path / "looking.py", "--python", "./python", *RULE, cwd=other / "bin")
    assert ran.stdout.splitlines()[0] == "looking sees"


def test_an_environment_that_prints_as_it_starts_works(other):
    (packages_of(other) / "loud.pth").write_text("import sys; sys.stdout.write('hello')\n")
    assert cli("run", "numpy", "--python", other, *RULE).returncode == 0


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (None, "there is no Python interpreter at"),
        ("echo hello", "is not a Python interpreter"),
        ("echo Python 3.9", "is Python 3.9, and workers need 3.11 or later"),
        ("echo broken >&2; exit 1", "as Python: broken"),
    ],
)
def test_a_bad_interpreter_is_refused_with_the_cause(tmp_path, program, message):
    path = tmp_path / "python"
    if program:
        path.write_text(f"#!/bin/sh\n{program}\n")
        path.chmod(0o755)
    ran = cli("run", "numpy", "--python", path)
    assert (ran.returncode, message in ran.stderr) == (2, True), ran.stderr


def test_an_interpreter_without_numpy_is_refused_with_the_install_command(bare):
    ran = cli("run", "--python", bare)
    assert (ran.returncode, "-m pip install numpy" in ran.stderr) == (2, True)


@pytest.fixture
def of_another_abi(other, tmp_path, monkeypatch):
    """It claims to be free-threaded. The workflow on GitHub runs the tests on one that is."""
    claim = "import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1\n"
    (packages_of(other) / "abi.pth").write_text(claim)
    monkeypatch.setenv("DLCONFORM_CACHE", str(tmp_path / "cache"))
    return other


has_a_gil = pytest.mark.skipif(inventory.abi() != "abi3", reason="this Python is free-threaded")


@has_a_gil
def test_the_extension_is_built_for_an_interpreter_of_another_abi(of_another_abi, tmp_path):
    adapter = tmp_path / "looking.py"
    adapter.write_text(
        "from dlconform.reference import _native\n"
        "from dlconform_frameworks.numpy import NumPy\n"
        "class Looking(NumPy):\n"
        f"    def version(self): return str(_native.__file__.startswith({str(tmp_path)!r}))\n"
    )
    ran = cli("run", adapter, "--python", of_another_abi, *RULE)
    assert (ran.returncode, ran.stdout.splitlines()[0]) == (0, "looking True"), ran.stderr


@has_a_gil
def test_an_extension_that_cannot_be_built_accuses_no_framework(of_another_abi, monkeypatch):
    monkeypatch.setenv("CC", "false")
    ran = cli("run", "numpy", "--python", of_another_abi, *RULE)
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "needs its own build of dlconform's C extension" in " ".join(ran.stderr.split())
