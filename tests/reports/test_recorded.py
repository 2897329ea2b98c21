"""The reports in reports/published, the script that records them and the page made from them."""

import gzip
import re
import statistics
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import product

import pytest

from dlconform_reports import files
from dlconform_reports.bugs import bugs
from dlconform_reports.model import Verdict
from recorded import RECORDINGS, hazards, path_of, recorded
from support import ROOT

pytestmark = pytest.mark.xdist_group("recorded")


def script(name, *arguments):
    command = [sys.executable, ROOT / "scripts" / name, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def usual(recording, rule, name, protocol="dlpack"):
    """The framework's version, and its result against the reference by its first route."""
    report = recorded(recording)
    side = {"consumer" if ".import." in rule else "producer": name}
    result = report.select(rule, protocol=protocol, **side)[0]
    return report.runs[result.run].targets[name].version.partition("+")[0], result


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_is_whole_and_has_no_error(name):
    report = recorded(name)
    assert report.complete
    assert [t.error for run in report.runs for t in run.targets.values() if t.error] == []
    errors = [(r.rule, r.producer, r.consumer) for r in report.select(verdict=Verdict.ERROR)]
    assert errors == []


@pytest.mark.parametrize("name", RECORDINGS)
def test_a_recording_names_no_folder_of_its_machine(name):
    text = gzip.decompress(path_of(name).read_bytes()).decode()
    assert re.findall(r"(?<![\w.])/(?:work|home|root|Users)/\S*|/tmp/tmp\S*", text)[:5] == []


@pytest.mark.parametrize("name", RECORDINGS)
def test_every_recorded_script_is_python(name):
    unquoted = []
    for result, finding in recorded(name).findings():
        compile(finding.repro, finding.id, "exec")
        if not finding.has_script:
            unquoted.append((result.rule, result.producer, result.consumer))
    assert unquoted == []


def test_the_hazards_beyond_those_of_the_five_pinned_frameworks_are_exactly_those_expected():
    """Those of the simulation are listed in test_cupy.py."""
    found = set().union(*(hazards(recorded(name)) for name in RECORDINGS if name != "cuda-sim"))
    assert found - hazards(recorded("pinned")) == {
        "array-api:array_api_strict ownership.pair.round-trip-chain crash",
        "array-api:array_api_strict protocol.import.malformed crash",
        "cython ownership.pair.round-trip-chain crash",
        "cython protocol.import.null-fields crash",
        "dali writability.pair.laundering laundered:array-interface",
        "dali writability.pair.laundering laundered:buffer",
        "dali writability.pair.laundering laundered:dlpack",
        "dali-dynamic dtype.import.no-narrowing narrowed",
        "dali-dynamic dtype.import.unknown misread",
        "dali-dynamic ownership.pair.round-trip-chain crash",
        "dali-dynamic protocol.import.malformed crash",
        "dali-pipeline dtype.import.unknown misread",
        "dali-pipeline protocol.import.malformed crash",
        "dali-pipeline-legacy dtype.import.unknown misread",
        "dali-pipeline-legacy ownership.export.storage-stable freed:run_again",
        "dali-pipeline-legacy protocol.import.malformed crash",
        "mlx aliasing.pair.copy-true late-copy",
        "mlx dtype.import.no-narrowing narrowed",
        "mlx dtype.import.nonzero-bools miscounted",
        "mlx protocol.import.malformed crash",
        "mlx protocol.import.null-fields crash",
        "nanobind ownership.import.renames-capsule not-renamed",
        "nanobind protocol.import.malformed crash",
        "nanobind protocol.import.null-fields crash",
        "nanobind writability.export.unsignalled unsignalled",
        "numpy ownership.export.references lost-reference",
        "onnxruntime ownership.export.outlives-source freed",
        "onnxruntime ownership.pair.round-trip-chain crash",
        "onnxruntime protocol.import.malformed crash",
        "onnxruntime writability.import.honours-read-only written",
        "onnxruntime writability.import.re-export flag-lost",
        "paddle dtype.import.nonzero-bools miscounted",
        "paddle ownership.pair.drop-order timeout",
        "paddle ownership.pair.round-trip-chain timeout",
        "paddle ownership.pair.temporary timeout",
        "paddle protocol.import.major-version crash",
        "paddle protocol.import.malformed crash",
        "paddle writability.import.honours-read-only written",
        "paddle writability.import.re-export flag-lost",
        "pandas dtype.export.meaning meaning-lost:mixed_frame",
        "pandas dtype.export.meaning meaning-lost:with_null",
        "pandas dtype.pair.meaning meaning-lost:with_mask",
        "pillow dtype.export.meaning meaning-lost:with_palette",
        "pillow dtype.import.no-narrowing narrowed",
        "polars dtype.export.meaning meaning-lost:mixed_frame",
        "polars dtype.export.meaning meaning-lost:with_gap",
        "polars dtype.pair.meaning meaning-lost:variable",
        "polars ownership.pair.round-trip-chain crash",
        "pyarrow ownership.pair.round-trip-chain crash",
        "pyarrow-array dtype.export.meaning meaning-lost:mixed_table",
        "pyarrow-array dtype.export.meaning meaning-lost:with_gap",
        "pyarrow-array writability.export.unsignalled unsignalled",
        "torch layout.import.compact wrong-shape",
        "torch ownership.pair.round-trip-chain crash",
        "torch-xla ownership.pair.round-trip-chain crash",
        "torch-xla protocol.import.malformed crash",
        "torchsharp ownership.export.storage-stable freed:dispose",
        "torchsharp-finalizer ownership.export.storage-stable freed:dispose",
        "torchsharp-scope ownership.export.storage-stable freed:dispose",
        "tvm ownership.pair.round-trip-chain crash",
        "tvm protocol.import.malformed crash",
        "tvm writability.import.honours-read-only written",
        "tvm writability.import.re-export flag-lost",
        "tvm-ffi ownership.pair.round-trip-chain crash",
        "tvm-ffi protocol.import.malformed crash",
        "tvm-ffi writability.import.re-export flag-lost",
        "warp ownership.export.after-shutdown crash",
    }


def test_the_recordings_come_from_one_commit_with_one_profile():
    runs = [run for name in RECORDINGS for run in recorded(name).runs]
    assert len({(run.commit, run.dlconform, run.profile, run.seed) for run in runs}) == 1
    assert re.fullmatch("[0-9a-f]{40}", runs[0].commit)


def test_every_pair_of_the_pinned_libraries_ran_every_pair_rule_once():
    reports = [recorded(name) for name, table in RECORDINGS.items() if "targets" in table]
    names = {name for report in reports for name in report.runs[0].targets}
    results = [result for report in reports for result in report.results if not result.one_sided]
    rules = {r.rule for r in results if not r.via and r.verdict is not Verdict.SKIP}
    assert (len(names), len(rules)) == (23, 16)
    ran = Counter((r.rule, r.producer, r.consumer, r.protocol, r.route) for r in results)
    assert set(product(rules, names, names)) <= {key[:3] for key in ran}
    assert {n for key, n in ran.items() if key[0] in rules} == {1}
    assert [run.unselected for report in reports for run in report.runs if run.unselected] == []


@pytest.mark.parametrize("name", ["pinned", "newest"])
def test_the_bugs_of_the_five_have_plain_titles_and_short_scripts(name):
    found = bugs(recorded(name))
    assert [bug.title for bug in found if not re.match(r"`[\w.]+` ", bug.title)] == []
    assert len({(bug.owner, bug.title) for bug in found}) == len(found)
    assert "writability.pair.laundering" not in {bug.rule for bug in found}
    scripts = [bug.plainest[1].repro for bug in found if bug.is_serious]
    assert not any(re.search("import dlconform|from dlconform", each) for each in scripts)
    assert statistics.median(len(each.splitlines()[1:]) for each in scripts) <= 15


@pytest.mark.parametrize(
    ("rule", "verdict", "kind"),
    [
        ("aliasing.export.in-place", "warn", "parted:set_item"),
        ("layout.import.permuted", "fail", "wrong-values"),
    ],
)
def test_a_known_fault_of_pytorch_xla(rule, verdict, kind):
    version, result = usual("xla", rule, "torch-xla")
    assert (version, result.verdict) == ("2.9.0", verdict)
    assert kind in [finding.kind for finding in result.findings]


@pytest.mark.parametrize("partner", ["torch-xla", "numpy", "torch"])
def test_pytorch_xla_shares_with_its_partners_until_it_writes(partner):
    for producer, consumer in (("torch-xla", partner), (partner, "torch-xla")):
        pair = {"producer": producer, "consumer": consumer, "protocol": "dlpack"}
        values = recorded("xla").select("layout.pair.values", **pair)[0]
        ended = {each.outcome: each.condition for each in values.outcomes["compact"]}
        assert ended.pop("refused", "not aligned to 64 bytes") == "not aligned to 64 bytes"
        assert [*ended] == ["shared"]
        writes = recorded("xla").select("aliasing.pair.write-through", **pair)[0]
        assert [(f.owner, f.kind) for f in writes.findings] == [("torch-xla", "parted")]


@pytest.mark.parametrize(
    ("owner", "freed"),
    [
        ("torchsharp", {"pointer"}),
        ("torchsharp-scope", {"pointer", "pointer(Storage kept)"}),
        ("torchsharp-finalizer", {"pointer"}),
    ],
)
def test_torchsharps_handle_is_safe_and_its_pointer_is_not(owner, freed):
    report = recorded("torchsharp")
    stable = report.select("ownership.export.storage-stable", producer=owner, verdict="hazard")
    assert {result.route for result in stable} == freed
    for producer, consumer in ((owner, "torch"), ("torch", owner)):
        pair = {"producer": producer, "consumer": consumer, "protocol": "dlpack"}
        assert report.select("ownership.pair.drop-order", **pair)[0].verdict is Verdict.PASS


@pytest.mark.parametrize(
    ("name", "rule", "faulty", "fixed"),
    [
        (
            "torch",
            "layout.import.negative-strides",
            "pinned 2.13.0 crash",
            "newest 2.16.0 unsupported",
        ),
        ("torch", "layout.import.byte-offset", "torch-2.9.1 2.9.1 fail", "pinned 2.13.0 pass"),
        ("jax", "layout.import.permuted", "jax-0.6.2 0.6.2 fail", "pinned 0.10.2 pass"),
        (
            "numpy",
            "ownership.export.foreign-thread",
            "numpy-1.23.4 1.23.4 crash",
            "numpy-1.26.4 1.26.4 pass",
        ),
        (
            "numpy",
            "writability.import.keeps-writable",
            "numpy-2.2.4 2.2.4 warn",
            "pinned 2.4.6 pass",
        ),
        ("numpy", "ownership.export.references", "numpy-2.2.4 2.2.4 hazard", "pinned 2.4.6 pass"),
        (
            "dali",
            "writability.export.needless-read-only",
            "dali-1.25.0 1.25.0 warn",
            "dali-1.26.0 1.26.0 pass",
        ),
        ("dali", "layout.import.compact", "dali-1.26.0 1.26.0 crash", "pinned 2.4.0 pass"),
    ],
)
def test_a_known_fix_changes_the_verdict(name, rule, faulty, fixed):
    others = {"needless-read-only": "array-interface", "references": "array-method"}
    protocol = others.get(rule.rpartition(".")[2], "dlpack")
    for recording, *expected in (faulty.split(), fixed.split()):
        version, result = usual(recording, rule, name, protocol)
        assert [version, result.verdict] == expected


def test_old_dalis_crash_is_not_laid_at_numpys_door():
    deaths = (
        finding for _, finding in recorded("dali-1.26.0").findings() if finding.verdict == "crash"
    )
    assert {finding.owner for finding in deaths} == {"dali"}


def test_the_page_of_frameworks_is_current():
    assert script("frameworks_page.py").stdout == (ROOT / "docs" / "frameworks.md").read_text()


def test_the_page_of_frameworks_counts_the_bugs_that_the_newest_report_has():
    page = (ROOT / "docs" / "frameworks.md").read_text()
    for name in ("numpy", "jax", "tensorflow"):
        own = Counter(c.first[1].verdict for c in bugs(recorded("newest")) if c.owner == name)
        counts = (own[verdict] for verdict in ("crash", "timeout", "fail", "hazard", "warn"))
        [row] = re.findall(rf"^\| `{name}` \|.*", page, re.MULTILINE)
        assert row.endswith(f"| {' | '.join(map(str, counts))} |")


def test_the_page_labels_a_simulation_and_keeps_text_as_text(tmp_path):
    report = recorded("numpy-1.23.4")
    [result] = report.select("ownership.export.foreign-thread", verdict="crash")
    finding = replace(result.findings[0], title="<b>[a](b)|\n# c")
    result = replace(result, device="cuda-sim", findings=[finding])
    files.save(replace(report, results=[result]), tmp_path / "report.json")
    page = script("frameworks_page.py", tmp_path).stdout
    assert "## `numpy` on cuda-sim (simulated)" in page
    assert r"| `<b>[a](b)\|` `#` c |" in page


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["pined"], "pinned"),
        (["mine", "--install", "numpy"], "--install and --run go together"),
        (["pinned", "--output", "no/such/folder"], "there is no directory"),
    ],
)
def test_the_recording_script_refuses_bad_input_before_it_builds(arguments, cause, tmp_path):
    ran = script("record.py", *arguments, "--environments", tmp_path)
    assert (ran.returncode, list(tmp_path.iterdir())) == (2, [])
    assert cause in ran.stderr
