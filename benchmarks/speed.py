"""Measures speed and memory, as ratios to baselines taken in the same run.

    python benchmarks/speed.py [matrix] [pull-request] [throughput] [floors] [jobs] [memory] [start]

It needs the five frameworks and an idle machine. The exit status is 1 if a target is missed.
"""

import statistics
import sys
import tempfile
from functools import cache
from pathlib import Path

from processes import DLCONFORM, FIVE, measure

from dlconform_reports import files

FOLDER = tempfile.TemporaryDirectory()
REPORT = Path(FOLDER.name, "report.json")
FIVE_MODULES = "numpy", "torch", "jax", "tensorflow", "nvidia.dali"

PLAIN_HYPOTHESIS = """
import time, numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis.extra.array_api import make_strategies_namespace
xps, count = make_strategies_namespace(np), 0

@settings(max_examples=2000, database=None, deadline=None, suppress_health_check=list(HealthCheck))
@given(xps.arrays(xps.scalar_dtypes(), xps.array_shapes()))
def round_trip(x):
    global count
    count += 1
    assert np.from_dlpack(x).tobytes() == x.tobytes()

start = time.process_time()
round_trip()
open({path!r}, "w").write(str(count / (time.process_time() - start)))
"""
#: It runs the plainest rule's cases with no supervisor, no pipe and no second process.
BARE_CASES = """
import gc, time
from dlconform.engine.corpus import fixed_cases
from dlconform.engine.discovery import resolve
from dlconform.engine.session import Options, Session
from dlconform.scenario.steps import Recorder
from dlconform.workers.execution import run_case
from dlconform.workers.messages import RunCases
from dlconform.workers.specs import TestSpec

session = Session(Options(targets := resolve(["numpy"])))
with session.loaded():
    test = TestSpec("layout.import.compact", "dlpack", "reference", "numpy", "", "from_dlpack")
    request = RunCases(test, session.capabilities, fixed_cases("compact") * 100)
adapters, start = {{"numpy": targets[0].load()}}, time.process_time()
for case in request.cases:
    gc.freeze()
    assert run_case(request, case, targets[0], adapters, Recorder()).status == "ok"
open({path!r}, "w").write(str(len(request.cases) / (time.process_time() - start)))
"""
PULL_REQUEST = "torch", "--with", "numpy"
#: Each of these rules repeats an exchange a thousand times or more, or has an interpreter exit.
LONG_RULES = "*.repeated", "*.no-leak", "*.round-trip-chain", "*.clean-exit", "*.after-shutdown"


@cache
def import_seconds(*modules):
    """Return the median of three timings, after one that fills the caches."""
    command = [sys.executable, "-c", f"import {', '.join(modules)}"]
    return statistics.median([measure(command).seconds for _ in range(4)][1:])


@cache
def run(*arguments, memory=False, cache="kept"):
    """Return the cost of a run, and its report. Runs that name one `cache` share drawn cases."""
    options = "--fail-on", "never", "--json", REPORT
    command = [*DLCONFORM, "run", "--jobs", 2, *arguments, *options]
    cost = measure(command, memory=memory, DLCONFORM_CACHE=str(Path(FOLDER.name, cache)))
    if cost.status:
        sys.exit(f"`run {' '.join(map(str, arguments))}` ended with status {cost.status}")
    return cost, files.load(REPORT)


@cache
def rate_of(program):
    """Run a program that writes its number of cases per CPU-second."""
    figure = Path(FOLDER.name, "rate")
    command = [sys.executable, "-c", program.format(path=str(figure))]
    if measure(command, HYPOTHESIS_STORAGE_DIRECTORY=FOLDER.name).status:
        sys.exit(f"this failed:{program}")
    return float(figure.read_text())


def cases_in(report):
    return sum(result.cases for result in report.results)


def to_import(what, target, modules, *arguments, **options):
    baseline, (cost, report) = import_seconds(*modules), run(*arguments, **options)
    detail = f"{cost.seconds:.1f} s against {baseline:.1f} s, {cases_in(report)} cases"
    return what, cost.seconds / baseline, "<=", target, detail


def matrix():
    yield to_import("five frameworks, to importing them", 8, FIVE_MODULES, *FIVE, cache="empty")


def pull_request():
    default, expected = run(*PULL_REQUEST)[1], Path(FOLDER.name, "expected.toml")
    files.save(default, REPORT)
    measure([*DLCONFORM, "expect", REPORT, "-o", expected])
    arguments = *PULL_REQUEST, "--profile", "quick", "--expect", expected
    yield to_import("torch with numpy, to importing torch", 4, ["torch"], *arguments)
    wanted, found = ({f.id for _, f in each.findings()} for each in (default, run(*arguments)[1]))
    yield (
        "findings that the quick profile misses",
        len(wanted - found),
        "<=",
        0,
        f"of {len(wanted)}",
    )


def numpy_runs():
    """Return NumPy's default and thorough runs, once their cases are drawn."""
    memory_runs()
    return [run("numpy", "--profile", profile) for profile in ("default", "thorough")]


def memory_runs():
    return [run("numpy", "--profile", p, memory=True)[0] for p in ("default", "thorough")]


def throughput():
    (few, some), (many, more) = numpy_runs()
    rate, plain = cases_in(more) / many.cpu_seconds, rate_of(PLAIN_HYPOTHESIS)
    detail = f"{rate:.0f} against {plain:.0f} cases per CPU-second"
    yield "throughput, to plain Hypothesis", rate / plain, ">=", 10, detail
    growth = cases_in(more) / cases_in(some)
    detail = f"{many.seconds:.0f} s against {few.seconds:.0f} s, for {growth:.1f} times the cases"
    yield "time, thorough to default", many.seconds / few.seconds, "<=", growth, detail


def floors():
    """Measure the parts that only fewer rules or fewer cases would shorten."""
    rules = [word for rule in LONG_RULES for word in ("--rule", rule)]
    quick = "--profile", "quick"
    yield to_import("five frameworks, long rules alone", 8, FIVE_MODULES, *FIVE, *rules, *quick)
    yield to_import(
        "torch with numpy, long rules alone", 4, ["torch"], *PULL_REQUEST, *rules, *quick
    )
    bare, plain = rate_of(BARE_CASES), rate_of(PLAIN_HYPOTHESIS)
    detail = f"{bare:.0f} against {plain:.0f} cases per CPU-second"
    yield "throughput of the plainest rule, bare", bare / plain, ">=", 10, detail


def jobs():
    arguments = *PULL_REQUEST, "--profile", "quick"
    one, two = (run(*arguments, "--jobs", count)[0].seconds for count in (1, 2))
    yield "two jobs, to one", one / two, ">=", 1.6, f"{one:.0f} s against {two:.0f} s"


def memory():
    few, many = memory_runs()
    detail = f"{many.peak_bytes / 1e6:.0f} MB against {few.peak_bytes / 1e6:.0f} MB"
    yield "peak memory, thorough to default", many.peak_bytes / few.peak_bytes, "<=", 1.3, detail
    peak = run(*FIVE, memory=True)[0].peak_bytes
    yield "peak memory of five frameworks, GB", peak / 1e9, "<=", 3, ""


def start():
    """Time the short commands. They take turns with their baseline, to meet the same noise."""
    for words in (["--help"], ["list", "frameworks"], ["list", "rules"]):
        commands = [*DLCONFORM, *words], [sys.executable, "-c", "import numpy"]
        turns = [[measure(command).seconds for command in commands] for _ in range(11)]
        seconds, baseline = map(statistics.median, zip(*turns, strict=True))
        detail = f"{seconds:.2f} s against {baseline:.2f} s"
        yield f"{' '.join(words)}, to importing NumPy", seconds / baseline, "<=", 3, detail


def main(names):
    benchmarks = (matrix, pull_request, throughput, floors, jobs, memory, start)
    known = {each.__name__.replace("_", "-"): each for each in benchmarks}
    if set(names) - set(known):
        sys.exit(__doc__)
    missed = False
    for name in names or known:
        for what, figure, relation, target, detail in known[name]():
            met = figure <= target if relation == "<=" else figure >= target
            missed |= not met
            verdict = f"{relation} {target:<4.3g} {'met' if met else 'MISSED':6}"
            print(f"{what:40} {figure:6.2f} {verdict} {detail}", flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
