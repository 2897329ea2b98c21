"""Each rule catches its planted fault, and none accuses a library that has no fault."""

import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from dlconform.rules import catalogue, definition
from dlconform_reports.model import Verdict
from support import (
    ACCUSATIONS,
    ROOT,
    examine,
    findings,
    imports_of,
    run_script,
    shows_its_fault,
    unused_definitions,
)

#: tests/rules/test_streams.py has the others.
RULES = [id for id, rule in catalogue.RULES.items() if rule.memory != "device"]


class Planted(NamedTuple):
    rule: str
    kind: str
    verdict: str
    protocol: str
    variant: str


ROWS = (ROOT / "tests" / "data" / "planted.txt").read_text().splitlines()
PLANTED = [Planted(*row.replace("=", row.split()[0]).split()) for row in ROWS if row[0] != "#"]
#: Each rule's first fault goes through the whole engine, and the rest through the rule alone.
FIRST = {row.rule: row for row in reversed(PLANTED)}
CANNOT_BE = {
    # An empty tensor has no values to be wrong.
    ("layout.import.empty", "wrong-values"),
    ("layout.import.empty", "source-changed"),
    # Only the rule's control checks for these, and the case then does not apply.
    ("layout.export.rows", "meaning-lost"),
    ("aliasing.export.everyday-copies", "meaning-lost"),
    ("aliasing.export.everyday-copies", "null-data"),
}


def in_forks(*arguments, rows=()):
    command = [sys.executable, ROOT / "tests" / "planted.py", *arguments]
    return subprocess.check_output(command, input="\n".join(rows), text=True).splitlines()


@pytest.fixture(scope="module")
def sound():
    return examine("", profile="default" if os.environ.get("DLCONFORM_FULL") else "quick")


def test_every_rule_has_a_planted_fault():
    from toy.faults import FAULTS

    assert set(FAULTS) == set(RULES) == {row.variant for row in FIRST.values()}


def test_every_kind_of_fault_that_a_rule_checks_for_is_planted():
    listed = map(str.split, in_forks("kinds", *RULES))
    checked = {(rule, kind) for rule, *kinds in listed for kind in kinds}
    assert len(checked) > 200
    assert checked - {(row.rule, row.kind) for row in PLANTED} == CANNOT_BE


def test_every_further_kind_is_reported_at_its_level():
    further = [row for row in PLANTED if row != FIRST[row.rule]]
    rows = [f"{row.rule} {row.kind} {row.protocol} {row.variant}" for row in further]
    verdicts = in_forks("try", rows=rows)
    assert [row._replace(verdict=v) for row, v in zip(further, verdicts, strict=True)] == further


@pytest.mark.xdist_group("sound")
@pytest.mark.parametrize("rule", RULES)
def test_the_sound_library_passes(sound, rule):
    results = [result for result in sound.results if result.rule == rule]
    assert Verdict.PASS in {result.verdict for result in results}, results
    assert [r for r in results if r.verdict.rank < Verdict.PASS.rank] == []


@pytest.mark.parametrize("rule", RULES)
def test_the_planted_fault_is_caught_and_its_script_tells_broken_from_mended(rule, tmp_path):
    planted = FIRST[rule]
    report = examine(rule, rule, protocols=[planted.protocol], jobs=1)
    assert [r for r in report.results if r.verdict is Verdict.ERROR] == []
    finding = next(each for each in findings(report) if each.kind.split(":")[0] == planted.kind)
    assert (finding.verdict, finding.owner) == (planted.verdict, "toylib")
    assert imports_of(finding.repro) <= {"numpy", "toy"}
    assert "did not show the fault" not in finding.repro
    assert unused_definitions(finding.repro) == set()
    broken = run_script(finding.repro, tmp_path, rule)
    assert shows_its_fault(finding, broken), finding.repro + broken.stdout + broken.stderr
    mended = run_script(finding.repro, tmp_path)
    assert mended.returncode == 0, finding.repro + mended.stdout + mended.stderr


@pytest.mark.parametrize(
    ("variant", "warnings"),
    [
        ("releases-late", set()),
        ("only-compact", {"layout.pair.values"}),
        ("byte-offset", set()),
        ("protects-pages", set()),
        ("wide-bools", set()),
        (
            "only-legacy",
            {
                "protocol.export.versioned",
                "protocol.import.asks-versioned",
                "writability.import.accepts-read-only",
            },
        ),
        ("always-copies", {"aliasing.import.zero-copy"}),
    ],
)
def test_an_unusual_but_legal_library_is_accused_of_nothing(variant, warnings):
    rules = (id for id in RULES if catalogue.RULES[id].execution.repeats == 1)
    report = examine(variant, *rules, protocols=["dlpack"], jobs=1)
    assert [r for r in report.results if r.verdict in ACCUSATIONS | {Verdict.ERROR}] == []
    assert {r.rule for r in report.results if r.verdict is Verdict.WARN} == warnings


@pytest.mark.parametrize(
    ("variant", "protocols"),
    [
        ("only-a-later-table", ["dlpack", "dlpack-c"]),
        ("data-in-a-buffer", ["array-interface"]),
        ("knows-no-struct", ["array-interface"]),
    ],
)
def test_a_rare_but_legal_form_of_a_protocol_has_no_finding(variant, protocols):
    report = examine(variant, "protocol", protocols=protocols, jobs=1)
    assert report.select(verdict=Verdict.PASS)
    assert [r for r in report.results if r.verdict.rank < Verdict.PASS.rank] == []


def test_a_table_on_an_instance_is_one_finding_and_no_error():
    rule = "protocol.export.c-attribute"
    report = examine(rule, "protocol", protocols=["dlpack", "dlpack-c"], jobs=1)
    assert [r.rule for r in report.results if r.verdict.rank < Verdict.PASS.rank] == [rule]


@pytest.mark.parametrize(
    ("variant", "protocol", "defect"),
    [
        ("dies-without-a-shape", "array-interface", "no shape"),
        ("dies-on-a-bad-format", "buffer", "an empty format"),
        ("dies-without-an-array", "array-method", "None for an array"),
        ("unsigned-rank", "dlpack", "a negative rank"),
        ("protocol.import.malformed", "dlpack-c", "a NULL shape"),
    ],
)
def test_a_death_on_a_malformed_description_is_a_hazard(variant, protocol, defect, tmp_path):
    [found] = findings(examine(variant, "protocol.import.malformed", protocols=[protocol], jobs=1))
    assert (found.verdict, found.case["options"]) == ("hazard", {"defect": defect})
    assert shows_its_fault(found, run_script(found.repro, tmp_path, variant))
    assert run_script(found.repro, tmp_path).returncode == 0


def test_a_route_for_a_librarys_own_arrays_is_not_held_to_the_negotiation():
    report = examine("takes-only-its-own", "protocol.import", protocols=["dlpack"], jobs=1)
    accused = [(result.rule, each.verdict) for result, each in report.findings()]
    assert accused == [("protocol.import.accepts-plain", Verdict.WARN)]
    assert report.select("protocol.import.old-producer")[0].verdict is Verdict.UNSUPPORTED


@pytest.mark.parametrize(
    ("variant", "rule", "smallest"),
    [
        (
            "permuted-rank-4",
            "layout.import.permuted",
            "float32 (1, 2, 1, 2), strides (4, 1, 8, 2) elements",
        ),
        ("permuted-int16", "layout.import.permuted", "int16 (2, 2), strides (1, 2) elements"),
        ("only-uint32", "dtype.import.values", "uint32 (1,), values [1]"),
        (
            "long-reversed-axis-aborts",
            "layout.import.negative-strides",
            "float32 (5,), strides (-1,) elements",
        ),
    ],
)
def test_a_fault_in_a_corner_is_reached_and_shrunk(variant, rule, smallest):
    report = examine(variant, rule, profile="default", protocols=["dlpack"])
    assert [finding.input for finding in findings(report)] == [smallest]


@pytest.mark.parametrize("seed", range(3))
def test_generated_cases_go_where_the_sweep_does_not(seed):
    rule, options = "layout.import.permuted", {"protocols": ["dlpack"], "seed": seed}
    assert findings(examine("permuted-rank-5", rule, **options)) == []
    [finding] = findings(examine("permuted-rank-5", rule, profile="default", **options))
    assert sorted(finding.case["shape"]) == [1, 1, 1, 2, 2]


def test_a_layout_that_the_adapter_does_not_list_is_reached_through_an_import():
    report = examine("export-rounds-strides", "layout.export.inexpressible", protocols=["dlpack"])
    assert [each.kind for each in findings(report)] == ["wrong-values:an imported field of records"]


def test_the_c_table_too_must_not_take_a_foreign_device_for_the_host():
    rule = "protocol.import.unknown-device"
    report = examine("ignores-the-device", rule, protocols=["dlpack-c"])
    assert [(each.verdict, each.kind) for each in findings(report)] == [("fail", "taken-for-cpu")]


def test_one_fault_does_not_hide_another_under_the_same_rule():
    report = examine("two-faults", "layout.import.permuted", protocols=["dlpack"])
    assert [finding.kind for finding in findings(report)] == ["crash", "wrong-values"]


def test_a_fault_in_one_layout_feature_is_charged_to_one_rule():
    report = examine("aborts", "*.import.*", protocols=["dlpack"])
    assert {result.rule for result, _ in report.findings()} == {"layout.import.negative-strides"}


@pytest.mark.parametrize(
    ("id", "changes", "message"),
    [
        ("toy.export.new", {}, "the area must be one of ownership, aliasing"),
        ("aliasing", {}, "the side must be one of export, import, pair"),
        ("aliasing.export.New", {}, "an id is AREA.SIDE.NAME"),
        ("aliasing.export.new", {"level": "shall"}, "the level must be one of must"),
        ("aliasing.export.new", {"cases": "array"}, "the family of cases must be one of"),
        ("aliasing.export.new", {}, "the docstring must state the rule"),
    ],
)
def test_a_rule_that_is_declared_wrongly_is_refused(id, changes, message):
    with pytest.raises(ValueError, match=message):
        definition.rule(id, **{"level": "must", "cases": "arrays", **changes})(lambda: None)


def test_a_skip_names_what_the_adapter_lacks():
    rules = "layout.export.lazy-views", "ownership.export.storage-stable", "writability.export.flag"
    report = examine("", *rules, targets=["array-api:numpy"], protocols=["dlpack"])
    assert [result.reason for result in report.results] == [
        "the adapter lists no operation marked moves-storage",
        "it has no read-only arrays: the adapter has neither `freeze` nor `immutable`",
        "the adapter lists no operation marked lazy",
    ]
