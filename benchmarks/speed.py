"""Measures speed and memory, as ratios to baselines taken in the same run.

    python benchmarks/speed.py [matrix] [pull-request] [throughput] [jobs] [memory] [start]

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


def typical_seconds(command):
    """Return the median of three timings, after one that fills the caches."""
    return statistics.median([measure(command).seconds for _ in range(4)][1:])


@cache
def import_seconds(*modules):
    return typical_seconds([sys.executable, "-c", f"import {', '.join(modules)}"])


@cache
def run(*arguments, memory=False):
    """Return the cost of a run, and its number of cases."""
    options = "--fail-on", "never", "--json", REPORT
    cost = measure([*DLCONFORM, "run", *arguments, *options], memory=memory)
    if cost.status:
        sys.exit(f"`run {' '.join(map(str, arguments))}` ended with status {cost.status}")
    return cost, sum(result.cases for result in files.load(REPORT).results)


def matrix():
    baseline = import_seconds("numpy", "torch", "jax", "tensorflow", "nvidia.dali")
    cost, cases = run(*FIVE, "--jobs", 2)
    detail = f"{cost.seconds:.0f} s against {baseline:.1f} s"
    yield "five frameworks, to importing them", cost.seconds / baseline, "<=", 8, detail
    yield "five frameworks, thousands of cases", cases / 1000, ">=", 50, ""


def pull_request():
    arguments = "torch", "--with", "numpy", "--profile", "quick", "--jobs", 2
    expected = Path(FOLDER.name, "expected.toml")
    run(*arguments)
    measure([*DLCONFORM, "expect", REPORT, "-o", expected])
    cost, baseline = run(*arguments, "--expect", expected)[0], import_seconds("torch")
    detail = f"{cost.seconds:.1f} s against {baseline:.1f} s"
    yield "torch with numpy, to importing torch", cost.seconds / baseline, "<=", 4, detail


def throughput():
    figure = Path(FOLDER.name, "rate")
    code = PLAIN_HYPOTHESIS.format(path=str(figure))
    measure([sys.executable, "-c", code], HYPOTHESIS_STORAGE_DIRECTORY=FOLDER.name)
    plain = float(figure.read_text())
    (few, some), (many, more) = (run("numpy", "--profile", p) for p in ("default", "thorough"))
    rate = more / many.cpu_seconds
    detail = f"{rate:.0f} against {plain:.0f} cases per CPU-second"
    yield "throughput, to plain Hypothesis", rate / plain, ">=", 20, detail
    detail = f"for {more / some:.1f} times the cases"
    yield "time, thorough to default", many.seconds / few.seconds, "<=", more / some, detail


def jobs():
    one, two = (run(*FIVE, "--jobs", count)[0].seconds for count in (1, 2))
    yield "two jobs, to one", one / two, ">=", 1.6, f"{one:.0f} s against {two:.0f} s"


def memory():
    few, many = (run("numpy", "--profile", p, memory=True)[0] for p in ("default", "thorough"))
    detail = f"{many.peak_bytes / 1e6:.0f} MB against {few.peak_bytes / 1e6:.0f} MB"
    yield "peak memory, thorough to default", many.peak_bytes / few.peak_bytes, "<=", 1.3, detail
    peak = run(*FIVE, "--jobs", 2, memory=True)[0].peak_bytes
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
    benchmarks = (matrix, pull_request, throughput, jobs, memory, start)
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
