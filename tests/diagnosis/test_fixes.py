"""What `run --fixes` records."""

import numpy as np

from dlconform import load
from dlconform.diagnosis import pairs
from dlconform.diagnosis.answers import answer, list_samples
from dlconform.engine.discovery import resolve
from dlconform.system.isolation import Isolation
from samples import invoke
from support import cli

#: It dies of a reversed axis, misreads a transposed matrix, and has no complex types. It
#: rounds large stepped integers, and copies one dtype unless that is well aligned.
FUSSY = """
    import os

    def from_dlpack(x, **keywords):
        a = np.from_dlpack(x)
        if any(stride < 0 for stride in a.strides):
            os.abort()
        if a.dtype.kind == "c" or a.dtype == "float16":
            raise TypeError("no such type")
        if a.ndim == 2 and a.strides[1] > a.strides[0] > 0:
            return a.ravel("K").reshape(a.shape)
        if a.dtype == "int64" and a.ndim == 1 and not a.flags.c_contiguous:
            return a.astype("float64").astype("int64")
        if a.dtype == "uint16" and a.ctypes.data % 64:
            return a.copy()
        return a

    def asarray(x, **keywords):
        return from_dlpack(np.array(x, order="C", dtype=keywords.get("dtype")))
"""


def defined(source, name):
    exec(source, names := {})
    return names[name]


def test_an_error_of_ours_shows_and_is_no_crash(library, tmp_path, monkeypatch):
    monkeypatch.setattr(pairs, "list_samples", divmod)  # It takes other arguments.
    target, path = library(""), tmp_path / "report.json"
    arguments = "--rule", "layout.pair.values", "--profile", "quick", "--protocol", "dlpack"
    ran = invoke("run", target, *arguments, "--fixes", "--json", path)
    [warning] = load(path).runs[0].targets[target].warnings
    assert "without an answer: TypeError: divmod" in warning
    assert f"WARNING {target}: an error of dlconform's" in ran.stdout
    assert [each.verdict for each in load(path).results] == ["pass"]


def test_each_array_is_passed_and_gets_code_that_keeps_its_values(library, tmp_path):
    target, path = library(FUSSY), tmp_path / "report.json"
    arguments = "--rule", "*.pair.values", "--profile", "quick", "--fail-on", "never"
    ran = cli("run", target, "--with", "numpy", *arguments, "--fixes", "--json", path)
    assert ran.returncode == 0, ran.stderr
    report = load(path)
    [result] = (each for each in report.select(producer="numpy", consumer=target) if each.answers)
    answers = {(each.form, each.dtype): each for each in result.answers}
    said = {
        array: ([o.outcome for o in each.outcomes], each.fix and each.fix.outcome)
        for array, each in answers.items()
    }
    expected = {
        ("compact", "float32"): (["shared"], None),
        ("compact", "uint16"): (["copied", "shared"], None),
        ("compact", "float16"): (["refused"], "copied"),
        ("compact", "complex128"): (["refused"], None),
        ("stepped", "float32"): (["shared"], None),
        ("stepped", "int64"): (["wrong"], "copied"),
        ("negative-strides", "float32"): (["crashed"], "shared"),
        ("permuted", "float32"): (["wrong"], "shared"),
        ("with_mask", "float32"): (["wrong"], "copied"),
        ("with_mask", "int64"): (["wrong"], None),
    }
    assert {array: said[array] for array in expected} == expected
    assert ("compact", "bfloat16") not in answers
    assert answers["compact", "uint16"].outcomes[1].condition == "data aligned to 64 bytes"
    assert "no way keeps the dtype" in answers["compact", "float16"].fix.notes[0]
    for fixed in (each for each in result.answers if each.fix):
        x = defined(fixed.make, "make")()
        wanted = np.ma.filled(x, np.nan) if np.ma.is_masked(x) else x
        np.testing.assert_array_equal(defined(fixed.fix.code, "convert")(x), wanted)
    layouts, dtypes = (
        report.select(rule, producer="numpy", consumer=target)[0].fixes
        for rule in ("layout.pair.values", "dtype.pair.values")
    )
    assert layouts["permuted"] == answers["permuted", "float32"].fix
    assert layouts["compact"].code == answers["compact", "float32"].code
    assert (dtypes["uint16"].outcome, dtypes["complex128"].code) == ("copied", "")
    assert report.runs[0].targets["numpy"].calls["import from_dlpack"] == "numpy.from_dlpack"


def test_an_adapter_that_cannot_read_the_gaps_of_an_everyday_array_makes_no_refusal(library):
    source = """
        class Array(np.ndarray):
            def todense(self):
                if np.isnan(self).any():
                    raise TypeError("a null is no number")
                return self

        def from_dlpack(x, **keywords):
            return np.ma.filled(x, np.nan).view(Array)

        def asarray(x, **keywords):
            return np.array(x).view(Array)
    """
    target = library(source, "gaps")  # Another test may have imported the usual name.

    def outcomes():
        adapters = {each.name: each.load() for each in resolve(["numpy", target])}
        samples = list_samples("numpy", target, adapters, isolation)
        masked = next(e for e in samples if (e.form, e.dtype) == ("with_mask", "float32"))
        return answer("numpy", target, masked, adapters, isolation).outcomes

    isolation = Isolation(60)
    assert [each.outcome for each in Isolation().fork(outcomes)] == ["copied"]
