"""Joining and comparing reports."""

import json
from dataclasses import replace

import jsonschema
import pytest

from dlconform_reports import files
from dlconform_reports.diff import diff
from dlconform_reports.merge import merge
from dlconform_reports.migration import upgrade
from dlconform_reports.model import Outcome
from samples import OTHER_RULE, RULE, finding, invoke, pair, report, result
from support import SCHEMA, TOY, examine

A, B = finding("aaa"), finding("bbb", "warn")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(*reports):
    names = [f"{number}.json" for number in range(1, len(reports) + 1)]
    for each, name in zip(reports, names, strict=True):
        files.save(each, name)
    return names


def undated(report):
    return replace(report, runs=[replace(run, date="") for run in report.runs])


def test_merged_shards_equal_the_unsharded_run(tmp_path, monkeypatch):
    monkeypatch.setenv("TOY_VARIANT", RULE)
    rules = RULE, OTHER_RULE, "layout.pair", "layout.export.values"
    selection = [TOY, "--with=numpy", "--profile=quick", *(f"--rule={rule}" for rule in rules)]
    statuses = [
        invoke("run", *selection, f"--shard={index}/2", f"--json={index}.json.gz").exit_code
        for index in (1, 2)
    ]
    shards = [files.load(f"{index}.json.gz") for index in (1, 2)]
    whole = examine(RULE, *rules, partners=["numpy"])
    assert max(statuses) == 1
    for shard in shards:
        assert 0 < len(shard.results) < len(whole.results)
        assert [r.key for r in whole.results if shard.runs[0].covers(r.key)] == shard.keys_of(0)

    assert invoke("merge", "2.json.gz", "1.json.gz", "-o", "all.json").exit_code == 0
    assert undated(files.load("all.json")) == undated(upgrade(whole))
    jsonschema.validate(json.loads((tmp_path / "all.json").read_text()), SCHEMA)


def shard(text, **fields):
    return report(result(route=text), shard=text, **{"positions": [int(text[0])]} | fields)


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ([shard("1/3"), shard("3/3")], "shard 2/3 is missing from the run in 1.json"),
        ([shard("1/2"), shard("2/3")], "shard 2/2 is missing"),
        ([shard("1/2"), shard("2/2", seed=1)], "The one in 2.json differs from it in: seed"),
        ([shard("1/2"), shard("2/2", version="2")], "differs from it in: targets"),
        ([shard("1/2"), shard("2/2"), shard("1/2")], "shard 1/2 is in both 1.json and 3.json"),
        ([shard("1/2"), shard("2/2", positions=[])], "2.json does not have one position"),
    ],
)
def test_shards_that_do_not_make_a_run_are_refused(shards, message, tmp_path):
    ran = invoke("merge", *saved(*shards), "-o", "all.json")
    assert ran.exit_code == 2
    assert message in ran.stderr
    assert not (tmp_path / "all.json").exists()


def test_runs_from_other_environments_and_devices_stay_apart():
    gpu = report(result(A, device="cuda"), device="cuda")
    names = saved(shard("2/2"), gpu, shard("1/2"), gpu, report(result(), version="2.0"))
    assert invoke("merge", *names, "-o", names[0]).exit_code == 0
    merged = files.load(names[0])
    assert [(r.run, r.route, r.device) for r in merged.results] == [
        (0, "1/2", "cpu"),
        (0, "2/2", "cpu"),
        (1, "from_dlpack", "cuda"),
        (2, "from_dlpack", "cpu"),
    ]
    assert [run.targets["lib"].version for run in merged.runs] == ["1.0", "1.0", "2.0"]


def test_merge_judges_when_asked_and_never_hides_a_stopped_shard():
    [name] = saved(report(result(A)))
    assert invoke("merge", name, "-o", "all.json", "--fail-on", "fail").exit_code == 1
    invoke("expect", name, "-o", "known.toml")
    assert invoke("merge", name, "-o", "all.json", "--expect", "known.toml").exit_code == 0
    names = saved(shard("1/2"), shard("2/2", complete=False))
    assert invoke("merge", *names, "-o", "all.json").exit_code == 3
    assert not files.load("all.json").complete


def compact(outcome):
    return result(outcomes={"compact": [Outcome(outcome, 1)]})


@pytest.mark.parametrize(
    ("old", "new", "kind", "text"),
    [
        ([result()], [result(B)], "regression", "was pass, now warn"),
        ([result(A)], [result(A, B)], "regression", "(bbb)"),
        ([result(B)], [result(finding("bbb"))], "regression", "was warn, now fail"),
        ([result()], [result(verdict="unsupported")], "regression", "now unsupported"),
        ([result()], [], "regression", "was pass, and the route is gone"),
        ([], [result(A)], "regression", "a new route, with fail"),
        ([result(A)], [result()], "fix", "was fail, now pass"),
        ([result(A, B)], [result(B)], "fix", "was fail, now warn without aaa"),
        ([result(A)], [result(verdict="unsupported")], "fix", "now unsupported"),
        ([result(verdict="unsupported")], [result()], "fix", "now pass"),
        ([result(A)], [result(verdict="skip")], "change", "was fail, now skip"),
        ([compact("shared")], [compact("copied")], "regression", "compact was shared, now copied"),
        ([result()], [result(refused=2)], "change", "2 of 5 cases are refused, and 0 were"),
        ([pair()], [pair(finding(owner="guest"))], "change", "it may be the partner's doing"),
    ],
)
def test_diff_sorts_each_change(old, new, kind, text, tmp_path):
    same = result(A, rule=OTHER_RULE)
    ran = invoke("diff", *saved(report(same, *old), report(same, *new)), "--markdown", "diff.md")
    assert ran.exit_code == (kind == "regression")
    assert f"\n{kind.upper()} layout." in ran.stdout
    assert OTHER_RULE not in ran.stdout
    assert text in ran.stdout
    [row] = [line for line in (tmp_path / "diff.md").read_text().splitlines() if text in line]
    assert row.startswith(f"| {kind} |")


def test_what_only_one_report_selected_is_no_change():
    narrow = report(result(), rules=[RULE])
    wide = report(result(), result(A, rule=OTHER_RULE), pair())
    assert diff(narrow, wide).changes == diff(wide, narrow).changes == []


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (report(result(), complete=False), "stopped before its end"),
        (report(result(A, verdict="error"), pair(verdict="error")), "went wrong in 1 of"),
        (report(pair(), rules=[]), "no result in common"),
    ],
)
def test_a_diff_that_could_hide_a_regression_gives_status_3(new, message):
    ran = invoke("diff", *saved(report(result()), new))
    assert ran.exit_code == 3
    assert message in ran.stderr


def test_merged_reports_are_compared_environment_by_environment():
    x86, arm = report(result()), report(result(A), platform="Linux aarch64")
    newer = report(result(A), version="2.0")
    old = merge([("", x86), ("", arm)])
    assert diff(old, merge([("", arm), ("", x86)])).changes == []
    [change] = diff(old, merge([("", arm), ("", newer)])).changes
    assert (change.kind, change.result.run) == ("regression", 1)
