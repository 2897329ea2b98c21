"""A rehearsal of scripts/gpu.py, on the simulation."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from dlconform.simulation.build import environment
from dlconform_reports import files
from dlconform_reports.model import Verdict
from support import GPU_TOY, ROOT

pytestmark = pytest.mark.xdist_group("borrowed-gpu")

RULES = "--rule=protocol.export.methods", "--rule=streams.export.zero"


def gpu(*arguments, **variables):
    command = [sys.executable, ROOT / "scripts" / "gpu.py", *map(str, arguments)]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def run(path, *options, **variables):
    rehearsal = "--device=cuda-sim", "--profile=quick", *RULES, f"--json={path}"
    return gpu("run", GPU_TOY, *rehearsal, *options, **variables)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    path = tmp_path_factory.mktemp("gpu") / "whole.json"
    ran = run(path)
    assert (ran.returncode, "simulated" in ran.stdout) == (0, True), ran.stdout + ran.stderr
    return path


def test_a_part_is_resumed_and_keeps_what_it_has(whole, tmp_path):
    report = files.load(whole)
    assert report.complete and [each.verdict for each in report.results] == ["pass", "pass"]
    kept = replace(report.results[1], reason="from the first part")
    files.save(replace(report, complete=False, results=[kept]), path := tmp_path / "part.json")
    assert run(path).returncode == 0
    assert files.load(path).results == [report.results[0], kept]


def test_the_parts_of_two_runs_are_not_mixed(whole):
    before, ran = whole.read_bytes(), run(whole, "--profile=default")
    assert (ran.returncode, "another run" in ran.stderr, whole.read_bytes()) == (2, True, before)


def test_the_stream_rules_go_first(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from gpu_parts import TestSpec, in_turns

    rules = ["streams.pair.ordered", "dtype.export.code", "aliasing.pair.copy-true"]
    turns = in_turns(TestSpec(rule, "dlpack", "a", "b") for rule in reversed(rules))
    assert [test.rule for [test] in turns] == rules


def test_a_comparison_lists_each_result_that_differs(whole, tmp_path):
    report = files.load(whole)
    other = [report.results[0], replace(report.results[1], verdict=Verdict.UNSUPPORTED)]
    files.save(replace(report, results=other), path := tmp_path / "other.json")
    same, different = gpu("compare", whole, whole), gpu("compare", whole, path)
    assert (same.returncode, different.returncode) == (0, 1)
    assert "streams.export.zero" in different.stdout and "methods" not in different.stdout


def test_the_simulation_does_what_it_is_said_to_assume():
    ran = gpu("order", **environment().variables)
    first, *lines = ran.stdout.splitlines()
    assert (ran.returncode, first) == (0, "The driver is the simulation."), ran.stdout + ran.stderr
    assert {line.split()[0] for line in lines} == {"holds"}
