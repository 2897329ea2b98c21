"""Who is at fault in a pair, and what the report records about it."""

import pytest

from dlconform_reports.model import Verdict
from support import TOY, examine, run_script, shows_its_fault

DLPACK = {"protocols": ["dlpack"]}


def with_numpy(variant, *globs):
    return examine(variant, *globs, targets=[TOY, "numpy"], **DLPACK)


def blamed(report):
    return {
        (result.producer, result.via, result.consumer): (finding.owner, finding.cause)
        for result, finding in report.findings()
    }


@pytest.mark.parametrize(
    ("fault", "rule", "pair"),
    [
        ("layout.import.permuted", "layout.pair.values", ("numpy", "", "toylib")),
        ("layout.export.values", "layout.pair.values", ("toylib", "", "numpy")),
        ("dtype.import.values", "dtype.pair.values", ("numpy", "", "toylib")),
        ("writability.export.flag", "writability.pair.read-only-source", ("toylib", "", "numpy")),
    ],
)
def test_a_pair_finding_names_its_cause_though_that_rule_was_not_selected(fault, rule, pair):
    report = with_numpy(fault, rule)
    assert blamed(report) == dict.fromkeys([pair, ("toylib", "", "toylib")], ("toylib", fault))
    assert {result.rule for result in report.results} == {rule}
    assert fault in report.rules


def test_a_pair_finding_takes_the_level_of_its_cause():
    report = with_numpy("writability.export.flag", "writability.pair.read-only-source")
    assert {finding.verdict for _, finding in report.findings()} == {Verdict.FAIL}


def test_the_side_that_breaks_the_rule_with_itself_is_the_owner():
    report = with_numpy("ownership.pair.clean-exit", "ownership.pair.clean-exit")
    assert blamed(report)["numpy", "", "toylib"] == ("toylib", "ownership.pair.clean-exit")


def test_laundering_names_the_framework_in_the_middle(tmp_path):
    fault = "writability.import.re-export"
    report = with_numpy(fault, "writability.pair.laundering")
    assert blamed(report)["numpy", "toylib", "numpy"] == ("toylib", fault)
    assert {via for _, via, _ in blamed(report)} == {"toylib"}
    finding = next(f for r, f in report.findings() if r.producer == r.consumer == "numpy")
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path, fault))


def test_programs_run_over_three_frameworks():
    targets = [TOY, "numpy", "array-api:array_api_strict"]
    report = examine(
        "ownership.pair.drop-order", "ownership.pair.drop-order", targets=targets, **DLPACK
    )
    trios = [result for result in report.results if result.via]
    assert len(trios) == 6
    assert Verdict.FAIL in {result.verdict for result in trios}
    for result in report.results:
        if "toylib" not in (result.producer, result.via, result.consumer):
            assert result.verdict is Verdict.PASS


def test_a_partner_is_tested_only_with_the_targets():
    report = examine("", "layout.*.values", targets=["numpy"], partners=[TOY], **DLPACK)
    assert {(result.producer, result.consumer) for result in report.results} == {
        ("numpy", "reference"),
        ("numpy", "numpy"),
        ("numpy", "toylib"),
        ("toylib", "numpy"),
    }


@pytest.mark.parametrize(
    ("variant", "facet", "outcome", "message"),
    [
        ("", "permuted", "shared", ""),
        ("always-copies", "compact", "copied", ""),
        ("only-compact", "stepped", "refused", "BufferError: only compact data"),
        (
            "layout.import.permuted",
            "permuted",
            "wrong",
            "values: [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]",
        ),
        ("aborts", "negative-strides", "crashed", "died of SIGABRT"),
        ("", "int16", "shared", ""),
        ("dtype.import.no-narrowing", "float64", "narrowed", ""),
        ("", "read-only", "shared", ""),
    ],
)
def test_what_happens_is_recorded(variant, facet, outcome, message):
    report = examine(variant, "*.pair.values", "*.read-only-source", **DLPACK)
    [recorded] = [each for result in report.results for each in result.outcomes.get(facet, ())]
    assert (recorded.outcome, recorded.message) == (outcome, message)


def test_the_bytes_that_a_round_trip_retains_are_recorded():
    [result] = examine("", "ownership.pair.round-trip-chain", **DLPACK).results
    assert result.measures["bytes_per_hop"] > 100


@pytest.mark.parametrize(("variant", "cases"), [("", 2), ("always-copies", 1)])
def test_the_long_chain_is_built_only_if_a_round_trip_keeps_the_one_before_it(variant, cases):
    [result] = examine(variant, "ownership.pair.round-trip-chain", **DLPACK).results
    assert (result.verdict, result.cases) == (Verdict.PASS, cases)


def test_a_loss_among_several_imports_is_not_laid_to_threads():
    cause = "ownership.import.independent-imports"
    report = examine(cause, "ownership.import.concurrent", "ownership.*.releases-once", **DLPACK)
    assert [(finding.cause, finding.verdict) for _, finding in report.findings()] == [
        (cause, Verdict.FAIL)
    ]


#: A library whose arrays start at 0 and 32 past a boundary in turn, and which shares only at 0.
TWO_ALIGNMENTS = """
import itertools
import numpy as np
from dlconform.adapter import Adapter, imports
from dlconform.reference.memory import aligned

STARTS = itertools.cycle([0, 32])

class Lib(Adapter):
    library = np
    def make(self, values):
        return aligned(values, next(STARTS))
    def read(self, x):
        return np.array(x)
    def index(self, x, index):
        return {index}
    @imports("dlpack", "take")
    def take(self, x):
        return np.from_dlpack(x, copy=bool(x.ctypes.data % 64) or None)
"""


@pytest.mark.parametrize(
    ("index", "sliced"),
    [("x[*index, ...]", {"shared", "copied"}), ("self.make(x[*index, ...])", {"accepted"})],
)
def test_sharing_is_not_recorded_for_a_slice_that_lies_where_luck_puts_it(index, sliced, tmp_path):
    (path := tmp_path / "lib.py").write_text(TWO_ALIGNMENTS.format(index=index))
    [result] = examine("", "layout.pair.values", targets=[str(path)], protocols=["dlpack"]).results
    assert {(each.outcome, each.condition) for each in result.outcomes["compact"]} == {
        ("shared", "aligned to 64 bytes"),
        ("copied", "not aligned to 64 bytes"),
    }
    found = [*result.outcomes["offset"], *result.outcomes["stepped"]]
    assert {each.outcome for each in found} == sliced
