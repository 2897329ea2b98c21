"""A lost reference is found by its count, and explains the deaths that it leads to."""

import sys

import numpy as np
import pytest

from dlconform.reference.producers import ArrayLike
from dlconform_reports.bugs import bugs
from support import examine, findings, run_script, shows_its_fault

RULE = "ownership.import.references"
DLPACK = {"protocols": ["dlpack"], "jobs": 1}
IMPORTING = """
import collections, ctypes, os, sys
held, recent = {{}}, collections.deque([None] * 1000, 1000)

def give_up(borrowed):
    if os.environ.get("TOY_VARIANT") != "mended":
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(borrowed))

def from_dlpack(x, *, copy=None, device=None):
    {body}
    return np.from_dlpack(x, copy=copy, device=device)
"""


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("give_up(None)", "of an array: each call loses a reference to `None`"),
        ("give_up(x)", "of an array: each call loses a reference to the exporter"),
        ("copy and give_up(copy)", "with `copy=True`: each call loses a reference to `True`"),
        ("device and give_up(device)", "each call loses a reference to its `device` argument"),
        (
            "if copy is False: give_up(np.dtype('f4')); raise BufferError",
            "with `copy=False`: each call loses a reference to NumPy's float32 dtype",
        ),
    ],
)
def test_the_title_names_the_object_and_the_keyword(library, body, result, tmp_path):
    if sys.version_info >= (3, 12) and body != "give_up(x)":
        pytest.skip("this object may be immortal")
    report = examine("", RULE, targets=[library(IMPORTING.format(body=body))], **DLPACK)
    [finding] = findings(report)
    assert (finding.verdict, finding.intermittent) == ("hazard", False)
    assert finding.title.endswith(result)
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path)), finding.repro
    assert run_script(finding.repro, tmp_path, "mended").returncode == 0


def test_a_cache_that_lets_go_of_older_entries_loses_nothing(library):
    report = examine("", RULE, targets=[library(IMPORTING.format(body="recent.append(1)"))])
    assert findings(report) == [] and report.select(verdict="pass")


@pytest.mark.skipif(
    not getattr(sys, "_is_gil_enabled", lambda: True)(),
    reason="a class has no plain count without the GIL",
)
def test_a_later_death_is_part_of_the_lost_references_bug(library):
    body = """held.setdefault(type(x), [type(x)] * 500)
    if sys.getrefcount(type(x)) < 200: os.abort()
    give_up(type(x))"""
    target = library(IMPORTING.format(body=body))
    report = examine("", RULE, "layout.import.repeated", targets=[target], **DLPACK)
    [bug] = bugs(report)
    assert {finding.kind for finding in findings(report)} == {"crash", "lost-reference"}
    assert bug.rule == RULE


def test_the_reference_does_not_run_numpys_own_array_method_for_a_consumer():
    class Faulty(np.ndarray):
        def __array__(self, *arguments, **keywords):
            raise AssertionError("a fault here would be laid to the consumer")

    lent = np.arange(3.0).view(Faulty)
    assert np.shares_memory(np.asarray(ArrayLike(lent), copy=False), lent)
    assert not np.shares_memory(np.array(ArrayLike(lent)), lent)
    assert ArrayLike(lent).__array__(np.dtype("int8")).dtype == "int8"
    with pytest.raises(ValueError, match="takes a copy"):
        ArrayLike(lent).__array__(np.dtype("int8"), copy=False)


def test_numpys_array_method_is_an_export_and_no_way_for_a_pair():
    rules = "ownership.export.references", "layout.pair.values"
    report = examine("", *rules, targets=["numpy"], protocols=["array-method"])
    assert [(r.rule, r.route, r.verdict) for r in report.results] == [
        (rules[0], "__array__", "pass")
    ]
