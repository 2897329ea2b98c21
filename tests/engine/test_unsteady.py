"""No failure is forgotten, even one that needs a history or comes and goes."""

import subprocess

import pytest

from dlconform_reports import files
from dlconform_reports.bugs import bugs
from dlconform_reports.model import Verdict
from support import COMMAND, cli, examine, findings, run_script, shows_its_fault

DLPACK = {"protocols": ["dlpack"], "jobs": 1}
PERMUTED = "layout.import.permuted"

#: An import goes wrong whenever `{condition}` holds.
SPOILED = """
import itertools, os, pathlib
calls, seen = itertools.count(1), set()

def one_in(count):
    return int.from_bytes(os.urandom(4)) % count == 0

def for_the_first_time():
    marker = pathlib.Path(__file__).with_name("spent")
    return not marker.exists() and not marker.touch()

def from_dlpack(x, **keywords):
    y, call = np.from_dlpack(x, **keywords), next(calls)
    spoiled = y.size and os.environ.get("TOY_VARIANT") != "mended" and ({condition})
    seen.add(y.dtype.name)
    return {harm} if spoiled else y
"""
HARMS = {"crash": "os.abort()", "wrong-values": "np.zeros_like(y)"}


@pytest.fixture
def spoiled(library):
    return lambda condition, kind="crash": library(
        SPOILED.format(condition=condition, harm=HARMS[kind])
    )


def check_script_and_replay(report, finding, target, folder):
    assert shows_its_fault(finding, run_script(finding.repro, folder)), finding.repro
    assert run_script(finding.repro, folder, "mended").returncode == 0
    files.save(report, path := folder / "report.json")
    for variant, status in (("", 1), ("mended", 0)):
        assert (
            cli("replay", path, finding.id, "--target", target, variant=variant).returncode
            == status
        )


@pytest.mark.parametrize("kind", HARMS)
def test_a_fault_at_the_300th_import_is_found_with_its_history(spoiled, kind, tmp_path):
    target = spoiled("call == 300", kind)
    report = examine("", "layout.import.repeated", targets=[target], **DLPACK)
    [finding] = findings(report)
    assert (finding.kind, finding.intermittent) == (kind, False)
    assert finding.input == "float32 (2, 3), after 299 runs of the same case in one process"
    assert [each["times"] for each in finding.history] == [299]
    assert ", after 299 such calls" in finding.title
    check_script_and_replay(report, finding, target, tmp_path)


@pytest.mark.parametrize("kind", HARMS)
def test_a_history_is_shrunk_to_the_case_that_matters(spoiled, kind, tmp_path):
    target = spoiled("'uint8' in seen and y.ndim == 4 and not y.flags.c_contiguous", kind)
    report = examine("", PERMUTED, targets=[target], **DLPACK)
    [finding] = findings(report)
    assert (finding.kind, finding.intermittent) == (kind, False)
    assert [each["case"]["dtype"] for each in finding.history] == ["uint8"]
    assert "after a history in the same process: uint8" in finding.input
    assert ", after the same call on a uint8 one" in finding.title
    check_script_and_replay(report, finding, target, tmp_path)


@pytest.mark.parametrize(("kind", "rate"), [("crash", 30), ("wrong-values", 30), ("crash", 3)])
def test_a_fault_that_comes_and_goes_is_intermittent_and_one_cause(spoiled, kind, rate, tmp_path):
    target = spoiled(f"one_in({rate})", kind)
    report = examine("", PERMUTED, "layout.import.repeated", targets=[target], **DLPACK)
    [cause] = bugs(report)
    finding = cause.first[1]
    assert (cause.owner, cause.rule, cause.first[1].kind) == (
        target,
        "layout.import.repeated",
        kind,
    )
    assert finding.intermittent and 2 <= finding.seen <= finding.tried
    assert report.select(verdict="error") == []
    check_script_and_replay(report, finding, target, tmp_path)


def test_a_partner_that_crashes_now_and_then_leaves_the_run_green(spoiled, tmp_path):
    target, path = spoiled("one_in(30)"), tmp_path / "report.json"
    rules = ("*.pair.values", "*.pair.no-leak", "*.laundering")
    options = [f"--rule={rule}" for rule in rules] + ["--profile=quick", "--protocol=dlpack"]
    ran = cli("run", "numpy", "--with", target, *options, "--json", path)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert {finding.owner for finding in findings(files.load(path))} == {target}


def test_a_known_flake_keeps_its_expectations_green_whether_or_not_it_shows(spoiled, tmp_path):
    target, path, known = spoiled("one_in(25)"), tmp_path / "report.json", tmp_path / "known.toml"
    run = "run", target, "--rule=layout.import.[prsz]*", "--profile=quick", "--protocol=dlpack"
    assert cli(*run, "--json", path).returncode == 1
    assert cli("expect", path, "-o", known).returncode == 0
    for variant in ("", "mended"):
        ran = cli(*run, "--expect", known, variant=variant)
        assert ran.returncode == 0, ran.stdout


@pytest.mark.parametrize("kind", HARMS)
def test_a_failure_seen_once_is_shown_and_accuses_nobody(spoiled, kind, tmp_path):
    target = spoiled("y.ndim == 3 and not y.flags.c_contiguous and for_the_first_time()", kind)
    options = "--profile=quick", "--protocol=dlpack", "--json", tmp_path / "report.json"
    ran = cli("run", target, "--rule", PERMUTED, *options)
    [result] = files.load(tmp_path / "report.json").results
    [doubt] = result.unconfirmed
    assert (ran.returncode, result.verdict, result.findings) == (0, Verdict.PASS, [])
    assert (doubt.kind, doubt.seen, doubt.tried > 100) == (kind, 1, True)
    assert "UNCONFIRMED" in ran.stdout
    assert cli("replay", tmp_path / "report.json", doubt.id, "--script").stdout == doubt.repro
    assert result.cases == examine("mended", PERMUTED, targets=[target], **DLPACK).results[0].cases


def test_a_fault_of_a_processs_first_import_is_steady(spoiled):
    report = examine("", "layout.import.repeated", targets=[spoiled("call == 1")], **DLPACK)
    [finding] = findings(report)
    assert (finding.intermittent, finding.history) == (False, [])


def test_a_release_that_outlasts_the_short_wait_is_no_failure(library):
    target = library("""
        import threading

        def from_dlpack(x, **keywords):
            y = np.from_dlpack(x, **keywords)
            if y.shape == (67,):
                threading.Timer(0.3, id, [y]).start()
            return y
    """)
    [result] = examine("", "ownership.import.releases-once", targets=[target], **DLPACK).results
    assert (result.verdict, result.unconfirmed) == (Verdict.PASS, [])


def test_a_failure_that_came_once_hides_no_steady_one_of_its_kind(spoiled):
    target = spoiled("y.dtype == 'complex128' or (y.dtype == 'float64' and for_the_first_time())")
    [finding] = findings(examine("", "dtype.import.values", targets=[target], **DLPACK))
    assert (finding.case["dtype"], finding.intermittent) == ("complex128", False)


#: A write frees the old memory into a pool, which reuses it at once only in a new process.
POOLED = """
import numpy as np
from dlconform.adapter import Adapter, exports, in_place

pool = []

class Pooled(Adapter):
    library = np
    def make(self, values):
        return [values.copy()]
    def read(self, x):
        return x[0].copy()
    def dtype(self, x):
        return x[0].dtype.name
    def shape(self, x):
        return x[0].shape
    @exports("buffer", "view")
    def view(self, x):
        return memoryview(x[0])
    @in_place
    def fill(self, x):
        pool.append(x[0])
        x[0] = np.full_like(x[0], 9)
        if len(pool) == 1:
            pool[0][...] = 55
    @in_place
    def refill(self, x):
        self.fill(x)
"""


def test_freed_memory_that_a_pool_leaves_as_it_was_is_no_copy_on_write(tmp_path):
    (target := tmp_path / "pooled.py").write_text(POOLED)
    options = {"targets": [str(target)], "protocols": ["buffer"], "jobs": 1}
    [bug] = bugs(examine("", "aliasing.export.in-place", **options))
    found = sorted((finding.kind, finding.history) for _, finding in bug.findings)
    assert found == [("freed:fill", []), ("freed:refill", [])]


@pytest.mark.frameworks
def test_a_copy_in_the_background_is_seen_in_a_job_of_the_lowest_priority():
    rule = "--rule=aliasing.import.copy-true", "--protocol=dlpack", "--profile=quick"
    command = ["chrt", "--idle", "0", *COMMAND, "run", "jax", *rule]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "returns before the copy is made" in " ".join(ran.stdout.split()), ran.stderr
