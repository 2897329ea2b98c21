"""A library that has few ranks or dtypes is tested within them."""

from pathlib import Path

import pytest

from dlconform_reports.model import Verdict
from support import cli, examine, findings

ADAPTER = """
import numpy as np
from dlconform.adapter import Adapter, CannotExpress, imports

def held(x):
    if x.ndim != {rank} or x.dtype.name not in {dtypes}:
        raise CannotExpress("it has no such arrays")
    return x

class Limited(Adapter):
    library = np
    {stated}

    def make(self, values):
        return held(values)

    def read(self, x):
        return np.array(x)

    @imports("dlpack", "from_dlpack")
    def from_dlpack(self, x):
        y = np.from_dlpack(x)
        if y.ndim != {rank} or y.dtype.name not in {dtypes}:
            raise BufferError("it has no such arrays")
        return {result}
"""
RULES = (
    "layout.import.compact",
    "*.stepped",
    "*.releases-once",
    "dtype.import.values",
    "*.pair.values",
)
KINDS = {
    "vectors": (1, ("float32", "int32"), ""),
    "images": (2, ("uint8",), "ranks, dtypes = [2], ['uint8']"),
    "cubes": (3, ("float64",), "ranks, dtypes = [3], ['float64']"),
}


def adapter(folder, rank, dtypes, stated, result="y"):
    path = folder / "limited.py"
    path.write_text(ADAPTER.format(rank=rank, dtypes=dtypes, stated=stated, result=result))
    return str(path)


@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_library_passes_within_its_limits(kind, tmp_path):
    target = adapter(tmp_path, *KINDS[kind])
    report = examine("", *RULES, targets=[target], partners=["numpy"], protocols=["dlpack"])
    assert {result.verdict for result in report.results} == {Verdict.PASS}
    [pair] = report.select("layout.pair.values", producer="numpy", consumer="limited")
    outcomes = {(each.outcome, each.condition) for each in pair.outcomes["compact"]}
    assert {("shared", ""), ("refused", f"not of rank {KINDS[kind][0]}")} <= outcomes


@pytest.mark.parametrize("kind", KINDS)
def test_a_fault_is_found_within_its_limits(kind, tmp_path):
    target = adapter(tmp_path, *KINDS[kind], result="y if y.flags.c_contiguous else y * 0")
    report = examine("", "layout.import.stepped", targets=[target], protocols=["dlpack"])
    [finding] = findings(report)
    assert (finding.kind, len(finding.case["shape"])) == ("wrong-values", KINDS[kind][0])


def converting(folder, conversion):
    """A library of matrices that makes one of whatever it is given."""
    path = Path(adapter(folder, 2, ("float32", "uint8"), "ranks = [2]"))
    path.write_text(path.read_text().replace("np.from_dlpack(x)", conversion))
    return str(path)


@pytest.mark.parametrize(
    ("conversion", "kinds"),
    [
        ("np.atleast_2d(np.from_dlpack(x))", set()),
        ("np.atleast_2d(np.from_dlpack(x)[..., :1])", {"wrong-shape"}),
    ],
)
def test_it_may_add_axes_of_extent_one_to_reach_its_rank(conversion, kinds, tmp_path):
    rules = "layout.import.compact", "layout.*.large"
    report = examine("", *rules, targets=[converting(tmp_path, conversion)], protocols=["dlpack"])
    assert {finding.kind for finding in findings(report)} == kinds
    if not kinds:
        assert [result.verdict for result in report.results] == [Verdict.PASS] * 3


def test_a_panic_is_a_refusal_and_not_a_crash(tmp_path):
    path = Path(
        adapter(tmp_path, 1, ("float32",), "", result="y if y.flags.f_contiguous else no()")
    )
    panic = "class PanicException(BaseException): pass\ndef no(): raise PanicException('strided')\n"
    path.write_text(path.read_text() + panic)
    report = examine("", "layout.import.stepped", targets=[str(path)], protocols=["dlpack"])
    [result] = report.results
    assert result.verdict == Verdict.UNSUPPORTED
    assert "PanicException: strided" in result.reason


@pytest.mark.parametrize(
    "stated", ["ranks = 2", "ranks = [0]", "dtypes = 'uint8'", "dtypes = ['u1']"]
)
def test_limits_that_make_no_sense_are_refused_by_name(stated, tmp_path):
    ran = cli("doctor", adapter(tmp_path, 2, ("float32",), stated))
    assert ran.returncode and f"{stated.split()[0]}: must list" in " ".join(ran.stdout.split())
