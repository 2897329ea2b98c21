"""Cases are drawn in the background, whatever becomes of the process that draws them."""

import json
import os
import threading
from contextlib import closing

import pytest

from dlconform.engine.generator import CaseGenerator
from dlconform.workers.process import Stopped

FAMILIES = ["stepped", "permuted", "arrays"]

#: The first process is killed halfway through the line of its second family.
KILLED_ONCE = """
import builtins, os, pathlib, sys
marker, plain = pathlib.Path(__file__).with_name("killed"), print
def cut(line, **options):
    if line.lstrip().startswith("permuted") and not marker.exists():
        marker.touch()
        plain(line[:40], end="", flush=True)
        os.kill(os.getpid(), 9)
    plain(line, **options)
builtins.print = cut
"""


def drawn(seed=1):
    with closing(CaseGenerator(seed, 5, threading.Event(), processes=1)) as drawing:
        drawing.begin(FAMILIES)
        return [json.loads(drawing.result(name)) for name in FAMILIES]


@pytest.fixture(scope="module")
def calm():
    families = drawn()
    assert [len(cases) for cases in families] == [5, 5, 5]
    return families


@pytest.fixture
def at_start(tmp_path, monkeypatch):
    """Has every new interpreter run some code first."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    return (tmp_path / "sitecustomize.py").write_text


def test_a_process_killed_as_it_writes_loses_no_case(calm, at_start, tmp_path):
    at_start(KILLED_ONCE)
    assert drawn() == calm
    assert (tmp_path / "killed").exists()


def test_an_environment_that_prints_changes_no_case(calm, at_start):
    at_start("import os; os.write(1, b'stepped\\nhello \\xff'); os.write(2, b'no end of line')")
    assert drawn() == calm


def test_a_failure_names_its_cause(at_start):
    at_start("import sys; sys.modules['hypothesis'] = None")
    with pytest.raises(RuntimeError, match="import of hypothesis halted"):
        drawn()


def test_stopping_does_not_wait_for_the_process(at_start):
    at_start("import signal; signal.pause()")
    with closing(CaseGenerator(1, 5, stop := threading.Event(), processes=1)) as drawing:
        drawing.begin(FAMILIES)
        threading.Timer(0.2, stop.set).start()
        with pytest.raises(Stopped):
            drawing.result("arrays")


def replace_with(make):
    return lambda path, other: (path.unlink(), make(path, other))


DAMAGE = {
    "cut short": lambda path, other: path.write_bytes(path.read_bytes()[:-40]),
    "no cases": lambda path, other: path.write_text("[]"),
    "one digit": lambda path, other: path.write_text(
        path.read_text()[::-1].replace("2", "3", 1)[::-1]
    ),
    "another family": lambda path, other: path.write_bytes(other.read_bytes()),
    "a folder": replace_with(lambda path, other: path.mkdir()),
    "a pipe": replace_with(lambda path, other: os.mkfifo(path)),
    "a link": replace_with(lambda path, other: path.symlink_to(other)),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_cache_is_only_a_cache(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("DLCONFORM_CACHE", str(tmp_path))
    first = drawn(seed=0)
    [path], [other] = (tmp_path.glob(f"*/{name}") for name in FAMILIES[:2])
    kept = other.read_bytes()
    DAMAGE[damage](path, other)
    assert drawn(seed=0) == first
    assert other.read_bytes() == kept


def test_a_whole_cache_saves_drawing(at_start, tmp_path, monkeypatch):
    monkeypatch.setenv("DLCONFORM_CACHE", str(tmp_path))
    first = drawn(seed=0)
    at_start("import sys; sys.modules['hypothesis'] = None")
    assert drawn(seed=0) == first
