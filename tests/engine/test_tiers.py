"""A secondary route gets few cases, and yet a fault that only it has is found."""

import pytest

from dlconform.engine.corpus import PROFILES
from dlconform.engine.runner import CaseRunner
from dlconform_reports import terminal, terminal_report
from dlconform_reports.bugs import bugs
from dlconform_reports.coverage import Coverage, differences
from dlconform_reports.model import Tier, Verdict
from support import examine, findings, run_script, shows_its_fault

ADAPTER = """
import numpy as np

from dlconform.adapter import Adapter, imports

KEPT = []


def leaks_if(is_special, array):
    if is_special(array):
        KEPT.append(array)
    return array


def zeros_if(is_special, array):
    return np.zeros_like(array) if is_special(array) else array


class Routes(Adapter):
    library = np

    def make(self, values):
        return values

    def read(self, x):
        return np.array(x)

    @imports("dlpack", "usual")
    def usual(self, x):
        return {usual}

    @imports("dlpack", "second")
    def second(self, x):
        return {second}
"""
SOUND = "np.from_dlpack(x)"
RELEASES, MIXED = "ownership.import.releases-once", "layout.import.mixed"


def run(folder, rule, usual=SOUND, second=SOUND, **options):
    (path := folder / "routes.py").write_text(ADAPTER.format(usual=usual, second=second))
    return examine("", rule, targets=[str(path)], protocols=["dlpack"], jobs=1, **options)


def faulty(effect, condition):
    return f"{effect}_if(lambda a: {condition}, {SOUND})"


def test_a_sound_second_route_gets_a_fraction_of_the_cases_and_every_value(tmp_path):
    report = run(tmp_path, RELEASES)
    usual, second = report.results
    assert (usual.tier, second.tier) == (Tier.FULL, Tier.CORNERS)
    assert second.verdict is Verdict.PASS and second.cases < usual.cases / 3
    assert (second.dimensions, second.covered) == (usual.dimensions, usual.covered)
    with (screen := terminal.console()).capture() as captured:
        screen.print(*terminal_report.render(report))
    assert "1 result got all cases, and 1 the corner cases" in " ".join(captured.get().split())


@pytest.mark.parametrize(
    ("condition", "says"),
    [
        ("a.dtype == 'uint16'", "uint16"),
        ("a.ndim == 4", "(1, 1, 1, 1)"),
        ("a.nbytes > 2**20", "float32 ("),
        ("a.ndim == 2 and min(a.strides) < 0 and a.ctypes.data % 64 and a.size > 1", "strides"),
    ],
)
def test_a_fault_of_the_second_route_alone_gets_it_every_case(condition, says, tmp_path):
    report = run(tmp_path, RELEASES, second=faulty("leaks", condition))
    usual, second = report.results
    assert (usual.verdict, second.tier) == (Verdict.PASS, Tier.FULL)
    [finding] = second.findings
    assert finding.kind == "leak" and says in finding.input, finding.input


def test_two_layout_features_meet_on_the_second_route_under_a_rule_with_few_corners(tmp_path):
    reversed_columns = "a.ndim == 2 and abs(a.strides[0]) < abs(a.strides[1]) == -a.strides[1]"
    second = faulty("zeros", reversed_columns)
    [finding] = findings(run(tmp_path, "ownership.import.null-deleter", second=second))
    assert "strides (1, -" in finding.input, finding.input


def test_the_default_profile_reads_every_combination_on_every_route(tmp_path):
    second = faulty("zeros", "a.dtype == 'int16' and a.size > 256")
    assert run(tmp_path, MIXED, second=second).results[1].tier is Tier.CORNERS
    [finding] = findings(run(tmp_path, MIXED, second=second, profile="default"))
    assert finding.input.startswith("int16")


def test_the_thorough_profile_skips_nothing_and_covers_the_same(tmp_path, monkeypatch):
    monkeypatch.setitem(PROFILES, "thorough", 0)  # Drawing a thousand cases would take long.
    second = faulty("leaks", "a.dtype == 'int16' and a.size > 2**16")
    quick, thorough = (
        run(tmp_path, RELEASES, second=second, profile=p) for p in ("quick", "thorough")
    )
    few, every = quick.results[1], thorough.results[1]
    assert (few.tier, few.verdict) == (Tier.CORNERS, Verdict.PASS)
    assert (every.tier, [each.kind for each in every.findings]) == (Tier.FULL, ["leak"])
    before, now = Coverage.of(every, thorough.runs[0]), Coverage.of(few, quick.runs[0])
    assert differences(before, now) == ([], [])


def test_a_bug_on_two_routes_is_confirmed_once_and_has_two_true_scripts(tmp_path, monkeypatch):
    fresh, run_alone = [], CaseRunner.run_alone

    def counted(self, test, *args, **options):
        fresh.append(test.route)
        return run_alone(self, test, *args, **options)

    monkeypatch.setattr(CaseRunner, "run_alone", counted)
    wrong = faulty("zeros", "a.size > 1 and min(a.strides, default=0) < 0")
    report = run(tmp_path, "layout.import.negative-strides", usual=wrong, second=wrong)
    first, second = findings(report)
    assert set(fresh) == {"usual"} and len(bugs(report)) == 1 and first.input == second.input
    for finding in (first, second):
        assert shows_its_fault(finding, run_script(finding.repro, tmp_path)), finding.repro


def test_a_fault_of_the_usual_route_is_looked_for_on_the_second_though_it_is_no_corner(tmp_path):
    wrong = faulty("zeros", "a.dtype == 'int16' and a.size > 256")
    report = run(tmp_path, "ownership.import.null-deleter", usual=wrong, second=wrong)
    assert [(each.tier, len(each.findings)) for each in report.results] == [(Tier.FULL, 1)] * 2
