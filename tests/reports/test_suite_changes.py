"""Expectations and `diff` tell a change of dlconform from a change of the library."""

import shutil
from dataclasses import replace
from importlib import metadata

import pytest

from dlconform.settings import vocabulary
from dlconform_reports import files
from dlconform_reports.diff import diff
from dlconform_reports.model import Outcome, TargetInfo, Verdict
from dlconform_reports.recording import record
from samples import OTHER_RULE, RULE, RULES, finding, invoke, judged, listed, report, result
from support import ROOT, examine

#: dlconform 0.1.0 wrote this report, and then these expectations from it.
OLD_REPORT = ROOT / "tests" / "data" / "numpy-0.1.0.json.gz"
OLD_FILE = ROOT / "tests" / "data" / "numpy-0.1.0.toml"
ADDED = "layout.import.added-later"
ALL, FEWER = ["float16", "float32"], ["float32"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "expected.toml"


def later(*results, **fields):
    return report(*results, **{"dlconform": "0.3.0", "rules": [*RULES, ADDED]} | fields)


def knowing(*rules):
    return replace(vocabulary(), rules=[*vocabulary().rules, *rules])


def rerun(change=lambda result: result):
    """Return the old report as a later suite would give it: with coverage, and a lowered level."""
    old = files.load(OLD_REPORT)
    results = []
    for each in old.results:
        findings = [replace(f, verdict=Verdict.WARN, affects=FEWER) for f in each.findings]
        verdict = Verdict.WARN if findings else each.verdict
        covered = ALL if each.cases > each.refused else []
        results.append(change(replace(each, verdict=verdict, findings=findings, covered=covered)))
    return replace(old, runs=[replace(old.runs[0], dlconform="0.2.0")], results=results)


def test_a_file_of_0_1_0_fits_its_own_report_and_is_left_as_it_is(path):
    shutil.copy(OLD_FILE, path)
    judgement = judged(files.load(OLD_REPORT), path)
    assert (
        len(judgement.policy.expectations.entries) == OLD_FILE.read_text().count("[[expect]]") > 1
    )
    assert (judgement.changes, judgement.notes) == ([], [])
    assert not record(files.load(OLD_REPORT), path, vocabulary())


def test_files_of_0_1_0_stay_green_on_an_unchanged_library(path):
    shutil.copy(OLD_FILE, path)
    for each in judged(rerun(), path), diff(files.load(OLD_REPORT), rerun()):
        assert each.status == 0
        assert {change.kind for change in each.changes} == {"suite changed"}
        assert "hazard, now warn (not counted)" in listed(each)
        assert "the suite changed" in each.notes[0]
    record(rerun(), path, vocabulary())
    assert (judged(rerun(), path).changes, judged(rerun(), path).notes) == ([], [])
    assert judged(rerun(lambda each: replace(each, covered=each.covered[1:])), path).status == 1


@pytest.mark.parametrize(
    "broken",
    [
        {"verdict": Verdict.FAIL, "findings": [finding(owner="numpy")]},
        {"verdict": Verdict.UNSUPPORTED, "refused": 5, "covered": []},
    ],
)
def test_a_real_new_fault_is_red_against_a_file_of_0_1_0(broken):
    judgement = judged(rerun(lambda r: replace(r, **broken) if r.rule == RULE else r), OLD_FILE)
    assert judgement.status == 1
    assert listed(judgement).startswith(f"REGRESSION {RULE}")


def test_diff_notices_a_worse_outcome_since_a_report_of_0_1_0():
    def copying(each):
        outcomes = {kind: [Outcome("copied", 1)] for kind in each.outcomes if kind == "compact"}
        return replace(each, outcomes=outcomes, covered=["compact"] * bool(each.covered))

    new = rerun(copying)
    new = replace(new, runs=[replace(new.runs[0], targets={"numpy": TargetInfo("99")})])
    difference = diff(files.load(OLD_REPORT), new)
    assert (difference.status, "compact was shared, now copied" in listed(difference)) == (1, True)


def test_an_old_report_loses_no_coverage_against_a_new_file(path):
    record(rerun(), path, vocabulary())
    assert judged(files.load(OLD_REPORT), path).status == 0


@pytest.mark.parametrize(
    ("new", "status"), [(result(finding()), 1), (result(verdict="unsupported"), 0)]
)
def test_a_result_of_a_new_rule_is_a_change_of_the_suite(new, status, path):
    record(report(result()), path, vocabulary())
    record(later(result(), rules=[RULE]), path, knowing(ADDED))  # The rule has still not run.
    now = later(result(), replace(new, rule=ADDED))
    judgement = judged(now, path, knowing(ADDED))
    assert judgement.status == status
    assert listed(judgement).startswith(f"SUITE CHANGED {ADDED}")
    assert "the suite changed: the rule is new" in listed(judgement)
    record(now, path, knowing(ADDED))
    assert judged(now, path, knowing(ADDED)).changes == []
    worse = later(result(), result(finding("ccc"), rule=ADDED))
    assert listed(judged(worse, path, knowing(ADDED))).startswith("REGRESSION")


def test_a_rule_that_existed_but_was_not_selected_is_not_new(path):
    record(report(result(), rules=[RULE]), path, vocabulary())
    now = report(result(), result(finding(), rule=OTHER_RULE))
    assert listed(judged(now, path)).startswith("REGRESSION")


@pytest.mark.parametrize("removed", ["layout.import.retired", f"{RULE}2"])
def test_an_entry_for_a_removed_rule_fails_nothing_and_expect_removes_it(removed, path, tmp_path):
    old = report(result(covered=ALL), result(finding(), rule=removed, covered=ALL))
    record(old, path, knowing(removed))
    files.save(later(result(covered=ALL), rules=RULES), saved := tmp_path / "report.json")
    ran = invoke("merge", saved, "-o", saved, "--expect", path)
    assert ran.exit_code == 0
    assert "the suite changed: there is no such rule now" in ran.stdout
    ran = invoke("expect", saved, "-o", path)
    assert (ran.exit_code, "the suite changed" in ran.stdout) == (0, True)
    assert removed not in path.read_text()


def test_in_a_file_of_0_1_0_only_a_slip_in_a_rule_is_refused(path, tmp_path):
    files.save(rerun(), saved := tmp_path / "report.json")
    for rule, status in ("layout.export.retired", 0), ("layout.export.emtpy-null", 2):
        path.write_text(OLD_FILE.read_text().replace("layout.export.empty-null", rule))
        ran = invoke("expect", saved, "-o", path)
        assert (ran.exit_code, "Did you mean" in ran.stderr) == (status, status == 2)


@pytest.mark.parametrize(
    ("now", "version", "kind", "statuses"),
    [
        (result(covered=FEWER), "1.0", "SUITE CHANGED", (1, 0)),
        (result(covered=FEWER), "1.1", "REGRESSION", (1, 1)),
        (result(finding(), covered=ALL), "1.0", "SUITE CHANGED", (1, 1)),
        (result(finding(), covered=ALL), "1.1", "REGRESSION", (1, 1)),
    ],
)
def test_the_suite_is_blamed_only_if_the_librarys_version_stayed(
    now, version, kind, statuses, path
):
    old, new = report(result(covered=ALL)), later(now, version=version)
    record(old, path, vocabulary())
    found = judged(new, path), diff(old, new)
    assert tuple(each.status for each in found) == statuses
    assert all(listed(each).startswith(kind) for each in found)


def test_diff_names_the_findings_of_rules_that_only_one_suite_has():
    old, new = report(result()), later(result(), result(finding(), rule=ADDED))
    for difference in diff(old, new), diff(new, old):
        assert difference.status == 0
        assert listed(difference).startswith(f"SUITE CHANGED {ADDED}")
    unselected = later(result(), result(finding(), rule=OTHER_RULE))
    assert diff(report(result(), dlconform="0.1.0", rules=[RULE]), unselected).changes == []


def test_diff_does_not_take_an_unselected_rule_for_one_that_does_not_exist():
    whole = report(result(), result(finding(), rule=OTHER_RULE))
    part = later(result(), rules=[RULE], unselected=[OTHER_RULE])
    assert diff(whole, part).changes == diff(part, whole).changes == []


def test_another_hypothesis_is_named_as_the_cause_of_other_cases(path, tmp_path):
    old, new = (report(result(covered=ALL), hypothesis=each) for each in ("6.140.0", "6.150.1"))
    record(old, path, vocabulary())
    assert judged(old, path).notes == diff(old, old).notes == []
    words = "Hypothesis changed, from 6.140.0 to 6.150.1"
    for [note] in judged(new, path).notes, diff(old, new).notes:
        assert words in note
    files.save(new, tmp_path / "new.json")
    assert words in invoke("expect", tmp_path / "new.json", "-o", path).output
    assert judged(new, path).notes == judged(report(result(covered=ALL)), path).notes == []


@pytest.mark.parametrize(("profile", "named"), [("quick", False), ("default", True)])
def test_a_report_names_the_hypothesis_that_drew_its_cases(profile, named):
    [run] = examine("", RULE, protocols=["dlpack"], profile=profile).runs
    assert run.hypothesis == (metadata.version("hypothesis") if named else "")
