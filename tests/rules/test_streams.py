"""The rules on a device, proven on a toy CUDA library and the simulation."""

import json
import os
from types import SimpleNamespace
from unittest import mock

import jsonschema
import pytest

from dlconform.backends.registry import BACKENDS
from dlconform.engine.environment import Environment
from dlconform.engine.evaluator import TestEvaluator
from dlconform.engine.runner import CaseRunner
from dlconform.reference import cuda
from dlconform.rules.catalogue import RULES
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Verdict
from support import (
    GPU_TOY,
    LIBRARIES,
    SCHEMA,
    cli,
    examine,
    findings,
    imports_of,
    run_script,
    shows_its_fault,
    without_combinations,
)

STREAM_RULES = [id for id, rule in RULES.items() if rule.memory == "device"]
#: Only some variants have a C table, so this rule has a test of its own.
BY_TABLE = "streams.export.c-no-sync"
WITHOUT_TABLE = set(STREAM_RULES) - {BY_TABLE}

PLANTED = [
    ("no-wait", "streams.export.orders-consumer", "fail", "stale"),
    ("wrong-stream", "streams.export.orders-consumer", "fail", "stale"),
    ("records-early", "streams.export.orders-consumer", "fail", "stale"),
    ("none-is-no-wait", "streams.export.default-streams", "fail", "stale:stream=None"),
    ("defaults-to-no-wait", "streams.export.default-streams", "fail", "stale:stream=omitted"),
    ("always-synchronises", "streams.export.no-sync", "fail", "synchronised"),
    ("accepts-zero", "streams.export.zero", "warn", "accepted"),
    ("hasty-download", "streams.export.to-host", "fail", "stale"),
    ("copies-to-host-anyway", "streams.export.to-host", "fail", "copied"),
    ("copies-on-own-stream", "streams.export.copy-on-stream", "fail", "stale"),
    ("current-stream", "streams.export.writing-stream", "hazard", "stale"),
    ("names-no-stream", "streams.export.interface-stream", "fail", "stale"),
    ("version-2", "streams.export.interface-stream", "hazard", "no-stream"),
    ("drops-stream", "streams.export.interface-stream", "fail", "stream-destroyed"),
    ("passes-no-stream", "streams.import.passes-stream", "fail", "stale"),
    ("passes-zero", "streams.import.passes-stream", "fail", "illegal-stream"),
    ("ignores-interface-stream", "streams.import.interface-stream", "fail", "stale"),
    ("no-wait", "streams.pair.ordered", "fail", "stale"),
    ("never-waits-back", "streams.pair.write-after-read", "fail", "overtaken"),
    ("pools-at-once", "streams.pair.reuse-after-release", "hazard", "reused"),
    ("blocks-the-host", "streams.export.capture", "hazard", "capture-spoilt"),
    ("import-synchronises", "streams.import.capture", "hazard", "capture-spoilt"),
    ("exports-as-device-0", "streams.export.second-device", "fail", "wrong-index"),
    ("no-wait", "streams.export.second-device", "fail", "stale"),
    ("orders-on-current-device", "streams.export.second-device", "hazard", "stale:other-device"),
    ("keeps-device", "streams.export.second-device", "warn", "device-changed"),
    ("imports-as-device-0", "streams.import.second-device", "fail", "wrong-index"),
    ("passes-current-device", "streams.import.second-device", "hazard", "stale:other-device"),
    ("frees-on-own-stream", "streams.export.pool-reuse", "hazard", "reused"),
    ("pinned-capsule-says-host", "streams.export.memory-kind", "fail", "devices-differ:pinned"),
    ("says-managed", "streams.export.memory-kind", "fail", "wrong-type"),
    ("reads-on-host", "streams.import.device-memory", "crash", "crash"),
    ("misplaces-type-3", "streams.import.pinned", "fail", "wrong-values"),
    ("refuses-managed", "streams.import.managed", "warn", "refused"),
    # The other areas, where the device or its interface takes another path through the suite.
    ("leaks", "ownership.export.releases", "fail", "leak"),
    ("leaks-in-its-books", "ownership.export.releases", "fail", "leak"),
    ("forgets-owner", "ownership.import.no-early-release", "hazard", "early-release"),
    ("ignores-strides", "layout.import.permuted", "fail", "wrong-values"),
    ("unsigned-strides", "layout.export.values", "fail", "stride-overflow"),
    ("refuses-read-only", "writability.import.accepts-read-only", "warn", "refused"),
    ("short-descr", "protocol.export.well-formed", "fail", "malformed:descr"),
    ("trusts-descr", "protocol.import.descr", "fail", "wrong-values"),
    ("dies-without-a-shape", "protocol.import.malformed", "hazard", "crash"),
    ("strips-read-only", "writability.pair.laundering", "hazard", "laundered:dlpack"),
]


def simulate(variant, *globs, targets=(GPU_TOY,), gated=False, **options):
    """`gated` runs work as soon as it can, as a GPU would, so that only the gate holds it back."""
    with mock.patch.dict(os.environ, DLCONFORM_SIM_EAGER=str(int(gated))):
        return examine(variant, *globs, targets=targets, device="cuda-sim", **options)


@pytest.fixture(scope="module")
def sound():
    return simulate("")


@pytest.mark.xdist_group("sound-gpu")
def test_the_sound_library_passes_every_stream_rule_and_breaks_no_other(sound):
    assert [r for r in sound.results if r.verdict.rank < Verdict.PASS.rank] == []
    passed = {(r.rule, r.protocol) for r in sound.results if r.verdict is Verdict.PASS}
    assert {(id, protocol) for id in WITHOUT_TABLE for protocol in RULES[id].protocols} <= passed
    areas = {rule.partition(".")[0] for rule, protocol in passed if protocol.startswith("cuda")}
    assert areas == {rule.area for rule in RULES.values()}
    assert all(result.simulated for result in sound.results)


def test_every_stream_rule_has_a_planted_fault():
    assert WITHOUT_TABLE - {rule for _, rule, _, _ in PLANTED} == set()


@pytest.mark.parametrize(("variant", "rule", "verdict", "kind"), PLANTED)
def test_the_planted_fault_is_caught_and_its_script_tells_broken_from_mended(
    variant, rule, verdict, kind, tmp_path
):
    with without_combinations():
        report = simulate(variant, rule)
    assert [r for r in report.results if r.verdict is Verdict.ERROR] == []
    finding = next(each for each in findings(report) if each.kind == kind)
    assert (finding.verdict, finding.owner) == (verdict, "gpulib")
    assert "SIMULATED" in finding.repro
    assert imports_of(finding.repro) <= {"numpy", "toygpu"}
    broken = run_script(finding.repro, tmp_path, variant, simulated=True)
    assert shows_its_fault(finding, broken), finding.repro + broken.stdout + broken.stderr
    mended = run_script(finding.repro, tmp_path, simulated=True)
    assert mended.returncode == 0, finding.repro + mended.stdout + mended.stderr


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize(
    ("variant", "rule"),
    [
        ("passes-no-stream", "streams.import.passes-stream"),
        ("ignores-interface-stream", "streams.import.interface-stream"),
    ],
)
def test_a_consumer_with_no_streams_to_choose_is_judged_too(variant, rule, gated):
    reader = [str(LIBRARIES / "gpureader.py")]
    sound, broken = (simulate(each, rule, targets=reader, gated=gated) for each in ("", variant))
    assert [result.verdict for result in sound.results] == [Verdict.PASS]
    assert [(finding.verdict, finding.kind) for finding in findings(broken)] == [("fail", "stale")]


@pytest.mark.parametrize("gated", [False, True])
def test_a_c_table_must_not_synchronise(gated):
    sound, broken = (simulate(v, BY_TABLE, gated=gated) for v in ("table", "table-synchronises"))
    assert [result.verdict for result in sound.results] == [Verdict.PASS]
    assert [(each.verdict, each.kind) for each in findings(broken)] == [("fail", "synchronised")]


@pytest.mark.parametrize("status", [226, 700, 702, 716, 911])
def test_an_error_that_lasts_as_long_as_the_process_is_a_fault_of_the_device(status):
    with mock.patch.object(cuda, "status_of", side_effect=[status, 1]):
        assert (cuda.device_fault(), cuda.device_fault()) == (status, 0)


def test_a_producer_with_no_streams_to_choose_is_fed_and_judged_too():
    rule = "streams.export.orders-consumer"
    options = {"targets": [str(LIBRARIES / "gpureader.py")], "protocols": ["dlpack"]}
    sound, broken = (simulate(each, rule, **options) for each in ("", "no-wait"))
    assert [result.verdict for result in sound.results] == [Verdict.PASS]
    assert [(finding.verdict, finding.kind) for finding in findings(broken)] == [("fail", "stale")]


def test_a_fault_on_the_device_is_the_frameworks_crash_though_no_call_raises(tmp_path):
    report = simulate("faults-the-device", "streams.export.zero")
    [finding] = findings(report)
    assert (finding.verdict, finding.kind, finding.owner) == ("crash", "device-fault", "gpulib")
    assert finding.actual == "error on the device: 700"
    assert shows_its_fault(finding, run_script(finding.repro, tmp_path, "faults-the-device", True))
    assert run_script(finding.repro, tmp_path, simulated=True).returncode == 0


def test_a_fault_on_the_device_that_our_own_call_meets_is_no_error_of_ours():
    [result] = simulate("faults-the-device", "streams.export.memory-kind").results
    assert (result.verdict, [each.kind for each in result.findings]) == ("crash", ["device-fault"])


@pytest.mark.parametrize(("variant", "verdict"), [("synchronous", "skip"), ("slow", "pass")])
def test_no_sync_accuses_neither_without_its_control_nor_for_a_gate_that_opened(variant, verdict):
    [result] = simulate(variant, "streams.export.no-sync", gated=True).results
    assert (result.verdict, result.unconfirmed) == (verdict, [])


def test_only_workers_that_stage_races_on_a_gpu_load_every_kernel():
    has = {"lib": SimpleNamespace(modules_loaded=1, fork_safe=True, fork_exits=True)}
    runner = CaseRunner(None, {"lib": None}, has, 1)
    eager = {
        (rule, device)
        for rule in ("streams.export.no-sync", "streams.import.pinned", "layout.export.values")
        for device in ("cuda", "cuda-sim")
        if runner.worker_spec(
            TestSpec(rule, "dlpack", "lib", "reference", device=BACKENDS[device].device)
        ).variables
        == {"CUDA_MODULE_LOADING": "EAGER"}
    }
    assert eager == {("streams.export.no-sync", "cuda")}


def test_nothing_runs_beside_a_rule_that_reads_the_free_memory_of_a_device():
    running, beside, evaluate = set(), set(), TestEvaluator.evaluate

    def watched(self, test):
        running.add(test.rule)
        beside.add(frozenset(running))
        try:
            return evaluate(self, test)
        finally:
            running.discard(test.rule)

    leaks = "ownership.export.releases", "ownership.export.unconsumed-capsule"
    as_on_a_gpu = mock.patch("dlconform.devices.Device.is_gpu", True)
    with as_on_a_gpu, mock.patch.object(TestEvaluator, "evaluate", watched):
        simulate("", *leaks, "streams.export.zero", "layout.export.values", protocols=["dlpack"])
    assert {each for each in beside if not each.isdisjoint(leaks)} == {
        frozenset([rule]) for rule in leaks
    }


@pytest.mark.parametrize(
    ("name", "device", "package"),
    [
        ("jax", "cuda", "'jax[cuda13]'"),
        ("tensorflow", "cuda", "'tensorflow[and-cuda]'"),
        ("tensorflow", "cpu", "tensorflow-cpu"),
        ("cupy", "cuda", "cupy-cuda13x"),
    ],
)
def test_a_hint_names_the_build_for_the_device(name, device, package, monkeypatch):
    where = Environment(device=BACKENDS[device].device)
    monkeypatch.setattr(Environment, "_state_of", lambda self, name: (name, False))
    assert where.install_command(name) == f"pip install {package}"


def test_a_fault_that_needs_an_order_of_operations_is_reached_and_shrunk():
    [finding] = findings(
        simulate("waits-once", "streams.export.orders-consumer", profile="default")
    )
    assert (finding.case["shape"], finding.case["before"]) == ([1], ["exchange"])


def test_the_trace_shows_the_event_recorded_before_the_write():
    [finding] = findings(simulate("records-early", "streams.export.orders-consumer"))
    steps = [(event.stream, event.action) for event in finding.trace]
    assert steps == [
        ("producer", "record"),
        ("producer", "write"),
        ("producer", "record"),
        ("consumer", "wait"),
        ("consumer", "read"),
        ("consumer", "sync"),
    ]
    assert finding.trace[3].text == "cuStreamWaitEvent, event 1"


@pytest.mark.parametrize("gated", [False, True])
def test_a_race_whose_control_reads_fresh_data_is_no_pass(gated):
    [result] = simulate("synchronous", "streams.export.orders-consumer", gated=gated).results
    assert (result.verdict, result.cases) == (Verdict.SKIP, 0)
    assert result.reason.startswith("inconclusive")


def test_a_call_that_the_simulation_lacks_is_a_skip_with_its_name():
    [result] = simulate("launches-kernel", "streams.export.orders-consumer").results
    assert (result.verdict, result.reason) == ("skip", "the simulation lacks cuLaunchKernel")


def test_a_consumer_that_reads_device_memory_on_the_host_crashes():
    [finding] = findings(simulate("reads-on-host", "streams.import.passes-stream"))
    assert "SIGSEGV" in finding.actual


@pytest.mark.parametrize(
    ("variant", "rule", "verdict"),
    [
        ("", "streams.export.orders-consumer", "pass"),
        ("slow-and-no-wait", "streams.export.orders-consumer", "fail"),
        ("blocks-the-host", "streams.export.orders-consumer", "pass"),
        ("never-waits-back", "streams.pair.write-after-read", "fail"),
    ],
)
def test_the_gated_scenario_for_hardware_gives_the_same_verdicts(variant, rule, verdict):
    [result] = simulate(variant, rule, gated=True).results
    assert result.verdict == verdict


def test_every_output_says_that_it_is_simulated_and_a_finding_replays(tmp_path):
    path, rule = tmp_path / "report.json", "streams.export.orders-consumer"
    options = "--device", "cuda-sim", "--rule", rule, "--profile", "quick", "--json", path
    ran = cli("run", GPU_TOY, *options, variant="no-wait")
    assert ran.returncode == 1
    head, _, rest = ran.stdout.partition("FAIL")
    assert "SIMULATED" in head and "(simulated)" in rest
    assert rest.count("SIMULATED") == 2 and "cuMemcpyAsync, 4 bytes" in rest
    report = json.loads(path.read_text())
    jsonschema.validate(report, SCHEMA)
    replay = "replay", path, report["results"][0]["findings"][0]["id"], "--target", GPU_TOY
    for variant, status in (("no-wait", 1), ("", 0)):
        again = cli(*replay, variant=variant)
        assert (again.returncode, "SIMULATED" in again.stdout) == (status, True)


def test_a_run_on_the_cpu_says_how_to_run_the_stream_rules():
    ran = cli("run", "numpy", "--rule", "streams", "--rule", "layout.import.zero-dim")
    assert ran.returncode == 0
    assert f"streams.* ({len(STREAM_RULES)} rules)" in ran.stdout
    assert "--device cuda-sim" in ran.stdout


def test_a_framework_of_the_other_device_is_refused_with_the_way_to_run_it():
    assert "Use --device cuda or cuda-sim" in cli("run", "cupy").stderr
    assert "Use --device cpu" in cli("run", "numpy", "--device", "cuda-sim").stderr
