"""A framework that misbehaves costs one case, and never the run."""

import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from dlconform.engine import discovery, runner
from dlconform.engine.corpus import fixed_cases
from dlconform.engine.runner import MAX_DEATHS, MAX_HANGS, CaseRunner
from dlconform.engine.schedule import Schedule
from dlconform.engine.session import Options, Session
from dlconform.system import vitals
from dlconform.system.death import LOG_BYTES, Died
from dlconform.workers.messages import Returned, RunFunction
from dlconform.workers.process import Worker
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import WorkerSpec
from dlconform_reports.errors import BadInput
from dlconform_reports.model import Verdict
from support import TOY, examine, findings, run_script, shows_its_fault

REVERSED, PERMUTED = "layout.import.negative-strides", "layout.import.permuted"
DLPACK = {"protocols": ["dlpack"]}


def verdicts(report):
    return {result.rule: result.verdict for result in report.results}


@pytest.mark.parametrize(
    ("variant", "how"),
    [
        ("aborts", "died of SIGABRT"),
        ("segfaults", "died of SIGSEGV"),
        ("exits", "exited with status 0"),
        ("kills-itself", "died of SIGKILL"),
        ("leaves-a-child", "died of SIGABRT"),
    ],
)
def test_a_death_is_a_verdict_and_the_run_goes_on(variant, how):
    report = examine(variant, REVERSED, PERMUTED, **DLPACK)
    assert report.complete
    assert verdicts(report) == {PERMUTED: Verdict.PASS, REVERSED: Verdict.CRASH}
    [finding] = findings(report)
    assert finding.actual == f"it {how} in `toy.from_dlpack(tensor)`"
    assert finding.input == "float32 (2,), strides (-1,) elements"


def test_a_crash_comes_with_the_end_of_its_output():
    [finding] = findings(examine("aborts", REVERSED, **DLPACK))
    assert "last words" in finding.stderr


def test_the_rest_of_a_batch_runs_after_a_crash():
    report = examine("aborts", "layout.pair.values", **DLPACK)
    outcomes = report.results[0].outcomes
    assert [each.outcome for each in outcomes["negative-strides"]] == ["crashed"]
    assert [each.outcome for each in outcomes["broadcast"]] == ["shared"]  # It comes later.


def test_a_hang_is_a_timeout_and_its_script_ends(tmp_path):
    report = examine("hangs", REVERSED, PERMUTED, timeout=2, **DLPACK)
    assert verdicts(report) == {PERMUTED: Verdict.PASS, REVERSED: Verdict.TIMEOUT}
    [finding] = findings(report)
    ran = run_script(finding.repro, tmp_path, "sleeps")
    assert shows_its_fault(finding, ran)
    assert ran.returncode == -signal.SIGALRM


def test_a_test_stops_at_its_second_hang_and_says_what_it_left_out(monkeypatch):
    hangs, init = [], Died.__init__
    monkeypatch.setattr(Died, "__init__", lambda *a, **k: hangs.append(init(*a, **k)))
    [result] = examine("hangs-on-integers", "dtype.import.values", timeout=1.5, **DLPACK).results
    assert result.verdict is Verdict.TIMEOUT
    assert len(hangs) == MAX_HANGS + 1  # The last is the confirmation.
    assert [each.why for each in result.left_out] == ["repeats-crash"]


def test_thousands_of_exchanges_that_outlast_one_timeout_are_no_hang():
    [result] = examine("slow-once", "ownership.pair.no-leak", timeout=1.5, **DLPACK).results
    assert (result.verdict, result.unconfirmed) == (Verdict.PASS, [])


@pytest.mark.parametrize("rule", ["ownership.pair.no-leak", "ownership.pair.round-trip-chain"])
def test_exchanges_that_go_on_returning_are_no_hang(rule, monkeypatch):
    monkeypatch.setattr(runner, "LONG_TIMEOUTS", 1)
    monkeypatch.setattr(runner, "SLOW_TIMEOUTS", 1000)
    [slow], [quick] = (examine(v, rule, timeout=1.5, **DLPACK).results for v in ("always-slow", ""))
    assert [f.kind for f in (*slow.findings, *slow.unconfirmed)] == [f.kind for f in quick.findings]
    assert slow.verdict is quick.verdict


def test_exchanges_that_are_too_slow_to_finish_accuse_nobody(monkeypatch):
    monkeypatch.setattr(runner, "SLOW_TIMEOUTS", 1)
    [result] = examine("always-very-slow", "ownership.pair.no-leak", timeout=2, **DLPACK).results
    assert (result.verdict, result.findings) == (Verdict.ERROR, [])
    assert "Raise --timeout" in result.reason


def test_a_flood_of_output_changes_nothing():
    loud, quiet = (examine(variant, PERMUTED, **DLPACK) for variant in ("floods", ""))
    assert loud.results == quiet.results
    assert loud.results[0].verdict is Verdict.PASS


def test_endless_output_is_a_hang_of_which_only_the_end_is_kept():
    [finding] = findings(examine("floods-for-ever", REVERSED, timeout=2, **DLPACK))
    assert finding.verdict is Verdict.TIMEOUT
    assert 0 < len(finding.stderr) <= LOG_BYTES


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ("raises-at-import", "ImportError: libtoy.so"),
        ("aborts-at-import", "died of SIGABRT"),
        ("exits-at-import", "SystemExit"),
    ],
)
def test_one_that_dies_at_import_is_reported_and_the_others_run(variant, cause):
    report = examine(variant, PERMUTED, targets=[TOY, "numpy"], **DLPACK)
    assert cause in report.runs[0].targets["toylib"].error
    assert [(r.consumer, r.verdict) for r in report.results] == [("numpy", Verdict.PASS)]


def test_a_library_that_always_crashes_ends_with_a_true_report():
    report = examine("always-aborts", "layout.import.compact", "layout.import.mixed", **DLPACK)
    for result in report.results:
        assert result.verdict is Verdict.CRASH
        assert 0 < result.cases <= MAX_DEATHS
        assert "were not run" in result.reason


@pytest.mark.parametrize(
    ("variant", "rule"),
    [("always-hangs", "layout.import.compact"), ("always-hangs-exporting", "layout.export.values")],
)
def test_a_library_that_always_hangs_is_waited_for_under_one_rule_only(variant, rule):
    side = rule.split(".")[1]
    report = examine(variant, f"layout.{side}", "*.pair.*", timeout=1.5, **DLPACK)
    ran = {r.rule: r.verdict for r in report.results if r.verdict is not Verdict.SKIP}
    assert ran == {rule: Verdict.TIMEOUT}
    assert sum(f"which {rule} reports" in result.reason for result in report.results) > 10


def test_a_library_that_allocates_without_end_is_stopped_and_reported(monkeypatch):
    monkeypatch.setenv("DLCONFORM_MEMORY_GIB", "0.2")
    [finding] = findings(examine("allocates-for-ever", REVERSED, **DLPACK))
    assert finding.verdict is Verdict.CRASH
    assert "took more than 0.2 GiB of memory" in finding.actual
    assert "TAKE CARE" in finding.repro


def test_a_cache_that_grows_from_test_to_test_costs_no_case(monkeypatch):
    monkeypatch.setenv("DLCONFORM_MEMORY_GIB", "0.28")
    deaths, init = [], Died.__init__
    monkeypatch.setattr(Died, "__init__", lambda *a, **k: deaths.append(init(*a, **k)))
    # No one of these has so many cases that it would reach the limit by itself.
    report = examine("caches-much", "layout.import.[bcenps]*", "*.import.misaligned", **DLPACK)
    assert sum(result.cases for result in report.results) > 300  # Each keeps 1 MiB.
    assert (set(verdicts(report).values()), deaths) == ({Verdict.PASS}, [])


@pytest.mark.parametrize("text", ["lots", "0", "-1", "nan", "inf"])
def test_a_bad_memory_limit_is_refused(monkeypatch, text):
    monkeypatch.setenv("DLCONFORM_MEMORY_GIB", text)
    with pytest.raises(BadInput, match="DLCONFORM_MEMORY_GIB"):
        examine("", REVERSED)


def test_time_lost_to_other_work_or_a_stopped_supervisor_is_not_counted(monkeypatch):
    clock = SimpleNamespace(now=0.0, waited=0.0)
    monkeypatch.setattr(vitals, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(vitals, "seconds_kept_waiting", lambda pid: clock.waited)
    time_limit = vitals.TimeLimit(1, 2.0)
    left = []
    for clock.now, clock.waited in ((0.5, 7), (1.5, 8), (100, 8), (101, 8), (102, 8)):
        left.append(time_limit.left())
    assert left == [1.5, 1.5, 1.5, 0.5, -0.5]


@pytest.mark.parametrize(
    ("code", "is_idle"),
    [
        ("time.sleep(60)", True),
        ("threading.Thread(target=lambda: [*filter(None, itertools.repeat(0))]).start()", False),
        ("subprocess.run([sys.executable, '-c', 'input()'])", False),
    ],
)
def test_a_process_is_idle_only_if_no_thread_works_and_it_has_no_child(code, is_idle):
    program = f"import itertools, subprocess, sys, threading, time; print(flush=True); {code}"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as process:
        process.stdout.readline()
        idle_time = vitals.IdleTime(process.pid)
        looks = (time.sleep(0.1) or idle_time.exceeds(0.1) for _ in range(100 if is_idle else 15))
        seen = any(looks)
        process.kill()
    assert seen == is_idle


@pytest.mark.parametrize("variant", ["killed-once", "killed-often"])
def test_a_worker_killed_from_outside_accuses_nobody_and_loses_no_case(
    variant, tmp_path, monkeypatch
):
    monkeypatch.setenv("TOY_MARKER", str(tmp_path / "killed"))
    report = examine(variant, PERMUTED, **DLPACK)
    assert (tmp_path / "killed").exists()
    assert report.results == examine("", PERMUTED, **DLPACK).results


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_killed_workers_do_not_pile_up_as_zombies():
    session = Session(Options(discovery.resolve([TOY])))
    with session.loaded():
        pool, spec, pids = session.runner.pool, WorkerSpec(tuple(session.options.targets)), []
        for _ in range(3):
            with pool.fresh(spec) as worker:
                pids.append(worker.pid)
        for pid in pids:
            with suppress(OSError):
                while ") Z " not in Path(f"/proc/{pid}/stat").read_text():
                    time.sleep(0.01)
        with pool.fresh(spec):
            assert not [pid for pid in pids if Path(f"/proc/{pid}").exists()]


def test_a_template_is_not_retired_while_its_fork_is_busy():
    from errands import parent_pid

    session = Session(Options(discovery.resolve([TOY])))
    with session.loaded():
        pool, spec = session.runner.pool, WorkerSpec(tuple(session.options.targets))

        def template_of(worker):
            return worker.ask(RunFunction(parent_pid), 60, (Returned,)).value

        with pool.fresh(spec) as worker:
            first = template_of(worker)
            pool.retire(lambda spec: True, templates=True)
            assert template_of(worker) == first
        pool.retire(lambda spec: True, templates=True)
        with pool.fresh(spec) as worker:
            assert template_of(worker) != first


def test_a_worker_is_not_closed_under_another_threads_request():
    from errands import answer_slowly

    worker = Worker.spawn(threading.Event(), sys.executable, {})
    with ThreadPoolExecutor(1) as other:
        asked = other.submit(worker.ask, RunFunction(answer_slowly), 60, (Returned,))
        while not asked.done() and worker._lock.acquire(blocking=False):
            worker._lock.release()
            time.sleep(0.001)
        worker.kill()
        assert (asked.result().value, worker.alive) == ("done", False)


def test_the_tests_of_one_worker_run_family_by_family_and_exits_last():
    ids = PERMUTED, "ownership.export.after-shutdown", REVERSED, "ownership.export.borrow"
    tests = [TestSpec(id, protocol, "a", "b") for protocol in ("dlpack", "dlpack-c") for id in ids]
    turns = Schedule(dict.fromkeys(tests, WorkerSpec(()))).turns()
    order = [ids[3]] * 2 + [PERMUTED] * 2 + [REVERSED] * 2 + [ids[1]] * 2
    assert [test.rule for turn in turns for test in turn] == order


def test_collection_is_on_again_after_the_import(tmp_path):
    adapter = tmp_path / "collecting.py"
    adapter.write_text(
        "import gc\nfrom dlconform_frameworks import numpy\n\nclass Collecting(numpy.NumPy):\n"
        "    def version(self):\n        return str(gc.isenabled())\n"
    )
    report = examine("", "layout.import.zero-dim", targets=[str(adapter)], **DLPACK)
    assert report.runs[0].targets["collecting"].version == "True"


def test_tests_share_an_exit_that_goes_well(monkeypatch):
    exits, exit = [], Worker.exit
    monkeypatch.setattr(Worker, "exit", lambda *args: exits.append(exit(*args)))
    results = examine("", "ownership.pair.clean-exit").results
    assert [(r.verdict, r.cases) for r in results] == [(Verdict.PASS, 1)] * 5
    assert len(exits) == 2  # The other is that of the check-up.


def test_a_shared_exit_that_goes_wrong_accuses_only_the_test_that_spoils_it():
    results = examine("aborts-at-exit-after-dlpack", "ownership.pair.clean-exit").results
    assert {result.protocol: result.verdict for result in results} == {
        "dlpack": Verdict.HAZARD,
        "dlpack-c": Verdict.HAZARD,
        "array-interface": Verdict.PASS,
        "buffer": Verdict.PASS,
        "array-method": Verdict.PASS,
    }


def test_a_library_that_cannot_bear_a_fork_is_spawned():
    report = examine("hangs-if-forked", PERMUTED, timeout=3, **DLPACK)
    assert verdicts(report) == {PERMUTED: Verdict.PASS}


def test_a_library_whose_forks_cannot_exit_is_waited_for_once(monkeypatch):
    hangs, init = [], Died.__init__
    monkeypatch.setattr(Died, "__init__", lambda *a, **k: hangs.append(init(*a, **k)))
    report = examine(
        "hangs-at-a-forks-exit", "*.clean-exit", "*.after-shutdown", timeout=3, **DLPACK
    )
    assert (set(verdicts(report).values()), len(hangs)) == ({Verdict.PASS}, 1)


def test_spawning_gives_the_same_results_as_forking(monkeypatch):
    # Free-threaded Python warns of the toy at its import, which only a spawned worker's log has.
    monkeypatch.setenv("PYTHONWARNINGS", "ignore:The global interpreter lock")
    forked = examine("aborts", REVERSED, "layout.pair.values", **DLPACK)
    monkeypatch.setenv("DLCONFORM_START_METHOD", "spawn")
    assert examine("aborts", REVERSED, "layout.pair.values", **DLPACK).results == forked.results


def test_a_known_cause_takes_a_fresh_worker_on_one_route_only(tmp_path, monkeypatch):
    adapter = tmp_path / "two_routes.py"
    adapter.write_text(
        "import toy, toylib\n"
        "from dlconform.adapter import imports\n"
        "class Both(toylib.Toy):\n"
        "    @imports('dlpack', 'again')\n"
        "    def again(self, x):\n"
        "        return toy.from_dlpack(x)\n"
    )
    rule, fresh, run_alone = "layout.import.permuted", [], CaseRunner.run_alone
    monkeypatch.setattr(
        CaseRunner, "run_alone", lambda *a, **k: fresh.append(a[1].route) or run_alone(*a, **k)
    )
    options = {"targets": [str(adapter)], "protocols": ["dlpack"], "jobs": 1}
    ids = {finding.id for finding in findings(examine(rule, rule, **options))}
    assert (len(ids), set(fresh)) == (2, {"from_dlpack"})
    fresh.clear()
    again = findings(examine(rule, rule, known=ids, **options))
    assert ({finding.id for finding in again}, set(fresh)) == (ids, {"from_dlpack"})
    assert all(shows_its_fault(f, run_script(f.repro, tmp_path, rule)) for f in again)


def test_a_worker_with_a_long_history_is_replaced(monkeypatch):
    monkeypatch.setattr("dlconform.engine.runner.MAX_HISTORY", 5)
    test = TestSpec("layout.import.compact", "dlpack", "reference", "numpy", "", "from_dlpack")
    session, cases = Session(Options(discovery.resolve(["numpy"]))), fixed_cases("compact")[:4]
    with session.loaded():
        lasts = [session.runner.run_batch(test, cases)[-1] for _ in range(3)]
    assert [len(result.history) for result in lasts] == [3, 7, 3]
