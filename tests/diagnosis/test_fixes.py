"""`run --fixes`, and the code that the published reports offer."""

from functools import partial

import numpy as np
import pytest

from dlconform import load
from dlconform.cases.limits import Limits
from dlconform.diagnosis.pairs import samples_of
from dlconform.engine.discovery import resolve
from dlconform.engine.session import Options, Session
from dlconform.reference.memory import aligned
from dlconform.rules.catalogue import RULES
from dlconform.workers.messages import Returned, RunFunction
from dlconform.workers.target import WorkerSpec
from recorded import recorded
from support import cli

#: It dies of a reversed axis, misreads only some orders of three axes, and has no complex types.
FUSSY = """
    import os

    def from_dlpack(x, **keywords):
        a = np.from_dlpack(x)
        if any(stride < 0 for stride in a.strides):
            os.abort()
        if a.dtype.kind == "c" or a.dtype == "float16":
            raise TypeError("no such type")
        if a.ndim == 3 and a.strides[1] > a.strides[0] > a.strides[2]:
            return a.ravel("K").reshape(a.shape)
        return a

    def asarray(x, **keywords):
        return from_dlpack(np.array(x, order="C", dtype=keywords.get("dtype")))
"""


def convert(fix, x):
    exec(fix.code, names := {})
    return names["convert"](x)


def test_each_kind_of_array_gets_code_that_works_for_all_of_that_kind(library, tmp_path):
    target, path = library(FUSSY), tmp_path / "report.json"
    arguments = "--rule", "*.pair.values", "--profile", "quick", "--fail-on", "never"
    ran = cli("run", "numpy", "--with", target, *arguments, "--fixes", "--json", path)
    assert ran.returncode == 0, ran.stderr
    results = load(path).select(producer="numpy", consumer=target)
    assert sum(bool(result.fixes) for result in results) == 2
    fixes = {kind: fix for result in results for kind, fix in result.fixes.items()}
    outcomes = {kind: fixes[kind].outcome for kind in ("stepped", "negative-strides", "permuted")}
    assert outcomes == {"stepped": "shared", "negative-strides": "copied", "permuted": "copied"}
    x = aligned(np.arange(120, dtype="float32").reshape(4, 5, 6), 16)
    for kind, view in ("permuted", x.transpose(1, 0, 2)), ("negative-strides", x[:, ::-1, ::-1]):
        assert np.array_equal(convert(fixes[kind], view), view)
    assert convert(fixes["float16"], x.astype("float16")).dtype == "float32"
    assert "no way keeps the dtype" in fixes["float16"].notes[0]
    assert (fixes["complex128"].code, len(fixes["complex128"].inputs)) == ("", 6)


@pytest.mark.parametrize("rule", [id for id, rule in RULES.items() if rule.role.records])
def test_no_kind_is_sampled_in_one_shape_alone(rule):
    for kind, cases in samples_of(RULES[rule], Limits()).items():
        layouts = {(case.shape, case.views) for case in cases}
        assert len(layouts) > 1 or kind == "zero-dim", kind


@pytest.mark.frameworks
@pytest.mark.xdist_group("recorded")
def test_the_code_that_is_offered_for_the_five_frameworks_works():
    from offered_code import faults

    report, offers = recorded("pinned"), []
    for result in report.results:
        samples = samples_of(RULES[result.rule], Limits()) if result.fixes else {}
        for kind, fix in result.fixes.items():
            cases = [case for case in samples[kind] if str(case) in fix.inputs and fix.code]
            offers += [(result.producer, result.consumer, fix.code, case) for case in cases[:2]]
    assert len({offer[:2] for offer in offers}) == 25
    targets = resolve(list(report.runs[0].targets))
    session = Session(Options(targets))
    with session.loaded(), session.runner.pool.fresh(WorkerSpec(tuple(targets))) as worker:
        reply = worker.ask(
            RunFunction(partial(faults, offers, session.capabilities)), 300, (Returned,)
        )
    assert reply.value == []
