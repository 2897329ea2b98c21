"""One fault of a function is one bug, two are two, and its producer's fault is none."""

import ctypes as ct

import numpy as np
import pytest

import dlconform
from dlconform_reports.bugs import bugs

MATRIX = np.arange(1.0, 7).reshape(2, 3)


def ndarray(x):
    if type(x) is not np.ndarray or x.dtype != np.float64 or not x.flags.aligned:
        raise TypeError("only NumPy's aligned float64 arrays")
    return x


def as_if_compact(x):
    memory = (ct.c_double * x.size).from_address(ndarray(x).ctypes.data)
    return np.frombuffer(memory).reshape(x.shape)


def doubles_as_if_compact(x):
    if not ndarray(x).flags.writeable:
        raise ValueError("read-only")
    as_if_compact(x)[...] *= 2


def scribbles(x):
    total = ndarray(x).sum()
    if x.size:
        ct.memset(x.ctypes.data, 0, 8)
    return total


def misreads_and_scribbles(x):
    result = as_if_compact(x) * 2
    scribbles(x)
    return result


def bugs_of(function, **options):
    with pytest.raises(AssertionError) as raised:
        dlconform.check(function, producers=[], jobs=1, **options)
    return [bug for bug in bugs(raised.value.report) if bug.is_serious]


def rules_of(bug):
    return {result.rule for result, _ in bug.findings}


def test_ignored_strides_are_one_bug_with_the_stray_writes_that_follow():
    [bug] = bugs_of(doubles_as_if_compact, args=(MATRIX,), mutates=True)
    assert rules_of(bug) >= {"layout.function.values", "aliasing.function.writes"}


def test_a_write_to_the_input_is_one_bug_and_its_script_has_no_dead_line():
    [bug] = bugs_of(scribbles, args=(MATRIX,))
    assert "aliasing.function.writes" in rules_of(bug)
    assert "before" not in bug.first[1].repro
    assert "changed =" not in bug.first[1].repro


def test_a_misreading_and_a_write_to_the_input_are_two_bugs():
    found = bugs_of(misreads_and_scribbles, args=(MATRIX,))
    assert {bug.rule for bug in found} >= {"layout.function.values", "aliasing.function.writes"}


def test_a_producer_that_dies_while_it_makes_the_argument_accuses_nobody(tmp_path):
    adapter = tmp_path / "brittle.py"
    adapter.write_text("""
import os
import numpy as np
from dlconform.adapter import Adapter

class Brittle(Adapter):
    library = np
    def make(self, values):
        return values.copy()
    def read(self, x):
        return np.array(x)
    def index(self, x, key):
        view = x[key]
        return os.abort() if view.ndim and view.strides[-1] < 0 else view
""")
    report = dlconform.check(
        np.negative, dtypes=["float64"], shapes=[(5,)], producers=[adapter], jobs=1
    )
    assert report.findings() == []
    assert any("with no exchange" in result.reason for result in report.results)
