"""`dlconform watch` on real libraries."""

import json
import re
import signal
from collections import defaultdict
from pathlib import Path

import pytest

from dlconform.watching.library import Library
from dlconform_frameworks import watched
from dlconform_reports.model import Verdict
from recorded import recorded
from support import ROOT, cli

PROGRAMS = Path(__file__).parent / "programs"
LIBRARIES = [
    kind
    for kind in vars(watched).values()
    if isinstance(kind, type) and issubclass(kind, Library) and kind is not Library
]


def watch(program, folder):
    ran = cli("watch", "--json", folder / "seen.json", program, cwd=ROOT)
    return ran, json.loads((folder / "seen.json").read_text())


@pytest.mark.frameworks
@pytest.mark.parametrize("name", ["frameworks.py", "data_libraries.py"])
def test_each_line_is_reported_as_its_comment_says(name, tmp_path):
    ran, seen = watch(PROGRAMS / name, tmp_path)
    assert (ran.returncode, "Traceback" in ran.stderr) == (1, False), ran.stderr
    found = defaultdict(list)
    for entry in seen["crossings"]:
        found[entry["line"]] = sorted({*found[entry["line"]], entry["outcome"]})
    for entry in seen["hazards"]:
        found[entry["line"]].append(entry["kind"])
    lines = enumerate((PROGRAMS / name).read_text().splitlines(), 1)
    assert found == {n: said.split() for n, line in lines if (said := line.partition("  # ")[2])}


@pytest.mark.frameworks
def test_the_example_has_three_hazards_and_none_once_it_is_mended(tmp_path):
    ran, seen = watch("examples/pipeline/mistaken.py", tmp_path)
    hazards = [(each["line"], each["kind"]) for each in seen["hazards"]]
    assert hazards == [(13, "read-only-write"), (18, "narrowed"), (24, "immutable-write")]
    for page in ("README.md", "docs/watch.md"):
        shown = re.search(r"(?s)mistaken.py\n(.*?)```", (ROOT / page).read_text())[1]
        output = (ran.stdout + ran.stderr).splitlines()
        assert [line for line in shown.splitlines() if line not in (*output, "...")] == []
    mended, seen = watch("examples/pipeline/mended.py", tmp_path)
    assert (ran.returncode, mended.returncode, seen["hazards"]) == (1, 0, [])
    assert "riders: 4" in mended.stdout


@pytest.mark.frameworks
@pytest.mark.parametrize(
    ("line", "number", "words"),
    [
        ("torch.from_dlpack(np.arange(4)[::-1])", signal.SIGABRT, "axis 0 is reversed"),
        ("torch.from_numpy(np.memmap(__file__, mode='r')).zero_()", signal.SIGSEGV, "written to"),
    ],
)
def test_the_line_that_kills_the_process_is_named(line, number, words, tmp_path):
    (tmp_path / "job.py").write_text(f"import numpy as np, torch\n{line}")
    ran = cli("watch", "job.py", cwd=tmp_path)
    assert ran.returncode == -number
    assert re.search(rf"job.py:2  torch.from_\w+\n.*{words}", ran.stderr)


def test_each_call_that_is_said_to_be_fatal_has_crashed_in_a_recorded_run():
    crashes = {
        (result.consumer.partition("-")[0], result.rule, result.import_route.partition("(")[0])
        for name in ("pinned", "pinned-others")
        for result in recorded(name).select("layout.import", verdict=Verdict.CRASH)
    }
    claims = [(e.name, each, call) for e in LIBRARIES for each in e.fatal for call in each.calls]
    assert claims
    for name, fatal, call in claims:
        rule = f"layout.import.{fatal.trait}"
        routes = [route for *key, route in crashes if key == [name, rule]]
        assert any(call.endswith(f".{route}") for route in routes), call


@pytest.mark.parametrize("name", sorted({each.name.partition(".")[0] for each in LIBRARIES}))
def test_each_route_of_an_adapter_is_watched(name):
    source = Path(watched.__file__).with_name(f"{name}.py").read_text()
    routes = set(re.findall(r'@(?:imports|exports)\(\s*[^,]*,\s*"([\w.]*)', source))
    own = [each for each in LIBRARIES if each.name.partition(".")[0] == name]
    calls = [e.public_names.get(call, call) for e in own for call in (*e.imports, *e.exports)]
    calls = [call.removesuffix(".__init__") for call in calls]
    # These name no one function, or convert by one that is watched, or are traced by a compiler.
    indirect = {"constructor", "__array__", "jit", "function", "numpy_function", "compile"}
    assert routes
    assert {e for e in routes if not any(call.endswith(f".{e}") for call in calls)} <= indirect
