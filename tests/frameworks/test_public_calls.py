"""Every public call through which memory may pass is a route, or is excluded with a reason."""

import subprocess
import sys
from importlib.util import find_spec

import pytest

import public_calls


@pytest.mark.parametrize(
    "library",
    [
        pytest.param(name, marks=pytest.mark.cupy if name == "cupy" else pytest.mark.frameworks)
        for name in public_calls.LISTED
    ],
)
def test_each_call_and_each_of_its_promising_keywords_is_tried_or_excluded(library):
    package = public_calls.LISTED[library]["namespaces"][0].partition(".")[0]
    if not find_spec(package):
        pytest.skip(f"needs {package}, from requirements/others.txt or cuda-sim.txt")
    command = [sys.executable, public_calls.__file__, library]
    ran = subprocess.run(command, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


@pytest.mark.frameworks
def test_a_call_that_is_not_accounted_for_is_reported(monkeypatch):
    monkeypatch.setattr("numpy.from_elsewhere", lambda x: x, raising=False)
    monkeypatch.setattr("numpy.gather", lambda x, allow_copy=True: x, raising=False)
    monkeypatch.setattr("numpy.require", lambda x, may_alias=True: x)
    monkeypatch.delattr("numpy.meshgrid")
    assert list(public_calls.problems("numpy")) == [
        "numpy.from_elsewhere is neither tried nor excluded",
        "numpy.gather is neither tried nor excluded",
        "numpy.require(may_alias=) is neither tried nor excluded",
        "numpy.meshgrid excludes nothing",
    ]
