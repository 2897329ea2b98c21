"""`dlconform explore`. The searches here end after a number of examples, and not after a time."""

import signal
import subprocess
from unittest import mock

import pytest

from dlconform.exploration.database import open_database
from dlconform.exploration.search import Search
from dlconform.exploration.session import Exploration
from dlconform.settings import Settings
from dlconform_reports import files
from dlconform_reports.model import Verdict
from support import COMMAND, TOY, cli, findings, heed_ctrl_c, run_script, shows_its_fault


@pytest.fixture
def explore(tmp_path, monkeypatch):
    def run(variant, *rules, rounds, seed=0):
        """Search until something has been confirmed, or every test has had so many rounds."""

        def is_over(self):
            searches = self._searches.values()
            return any(s.confirmed for s in searches) or all(s.finished >= rounds for s in searches)

        def counted(search, *arguments, run_round=Search.run_round):
            run_round(search, *arguments)
            search.finished += 1

        monkeypatch.setenv("TOY_VARIANT", variant)
        values = {"targets": [TOY], "protocols": ["dlpack"], "jobs": 1, "seed": seed}
        options = Settings().updated(rules=rules, **values).options()
        with (
            mock.patch.object(Exploration, "_is_over", is_over),
            mock.patch.object(Search, "finished", 0, create=True),
            mock.patch.object(Search, "run_round", counted),
        ):
            return Exploration(options, 3600, open_database(tmp_path / "examples")).run()

    return run


@pytest.mark.parametrize(
    ("variant", "rule", "kind", "shape"),
    [
        ("permuted-rank-5", "layout.import.permuted", "wrong-values", [1, 1, 1, 2, 2]),
        ("long-reversed-axis-aborts", "layout.import.negative-strides", "crash", [5]),
    ],
)
def test_a_fault_is_found_shrunk_and_scripted(explore, variant, rule, kind, shape, tmp_path):
    report = explore(variant, rule, rounds=9)
    [finding] = findings(report)
    assert (finding.kind, sorted(finding.case["shape"])) == (kind, shape)
    assert (report.complete, report.runs[0].profile) == (True, "explore")
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path, variant))


def test_the_next_search_begins_with_what_the_last_one_found(explore):
    rule = "layout.import.permuted"
    [first] = findings(explore("permuted-rank-5", rule, rounds=9))
    [result] = explore("permuted-rank-5", rule, rounds=1, seed=1).results
    assert [finding.id for finding in result.findings] == [first.id]
    assert result.cases == 1


def test_the_state_machine_finds_an_order_of_steps_and_replay_runs_it(explore, tmp_path):
    rule = "ownership.pair.drop-order"
    report = explore(rule, rule, rounds=9)
    finding = next(each for each in findings(report) if each.kind == "freed")
    verbs = [verb for verb, _, _ in finding.case["steps"]]
    assert "view" in verbs and "drop" in verbs and len(verbs) <= 5
    files.save(report, path := tmp_path / "report.json")
    for variant, status in ((rule, 1), ("", 0)):
        assert (
            cli("replay", path, finding.id, "--target", TOY, variant=variant).returncode == status
        )


@pytest.mark.parametrize("variant", ["", "releases-late", "always-copies"])
def test_a_sound_library_is_accused_of_nothing(explore, variant):
    rules = "*.mixed", "*.export.values", "*.releases-once", "*.drop-order", "*.write-through"
    report = explore(variant, *rules, rounds=1)
    assert {result.verdict for result in report.results} <= {Verdict.PASS, Verdict.SKIP}
    assert sum(result.verdict is Verdict.PASS for result in report.results) >= 4


def test_ctrl_c_ends_the_search_with_a_whole_report(tmp_path):
    options = "--time", "3000", "--database", tmp_path / "db", "--json", tmp_path / "report.json"
    command = [*COMMAND, "explore", "numpy", "--rule", "*.mixed", *options]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, preexec_fn=heed_ctrl_c, **pipes) as process:
        assert any("cases, 0 failing" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        try:
            output, errors = process.communicate(timeout=300)
        finally:
            process.kill()
    assert (process.returncode, "Traceback" in errors) == (0, False), errors
    assert "Explored from seed" in errors and " pass" in output
    assert files.load(tmp_path / "report.json").complete
    assert sorted(path.name for path in tmp_path.iterdir()) == ["db", "report.json"]
    refusal = cli("expect", tmp_path / "report.json", "-o", tmp_path / "known.toml")
    assert refusal.returncode == 2 and "an exploration" in refusal.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--time", "0"], "--time"), (["--database", TOY], "it is not a directory")],
)
def test_bad_usage_is_refused_at_once(options, message):
    ran = cli("explore", "numpy", *options)
    assert ran.returncode == 2 and message in ran.stderr
