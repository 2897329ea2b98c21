"""Gives each test a process of its own. This one imports the framework and never computes."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

from .children import SECONDS, fate
from .streams import ON_GPU

INSIDE = "CONFIRMED_ON_SIMULATION"


def run_on_simulation(test):
    script = Path(pytest.__file__).with_name("__main__.py")
    command = [sys.executable, "-m", "dlconform", "simulate", script, f"{test.path}::{test.name}"]
    # The first call compiles the simulation.
    options = {"env": os.environ | {INSIDE: "1"}, "timeout": 5 * SECONDS}
    ran = subprocess.run(command, capture_output=True, text=True, **options)
    if ran.returncode or " 1 passed" not in ran.stdout:
        pytest.fail(ran.stdout + ran.stderr, pytrace=False)


def run_in_fork(test):
    arguments = {name: test.funcargs[name] for name in inspect.signature(test.obj).parameters}
    ending = fate(lambda: test.obj(**arguments))
    if ending != "returned":
        pytest.fail(f"The test's process ended as: {ending}. See its stderr.", pytrace=False)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if pyfuncitem.get_closest_marker("simulated") and not (ON_GPU or INSIDE in os.environ):
        run_on_simulation(pyfuncitem)
    else:
        run_in_fork(pyfuncitem)
    return True
