"""Measures speed and memory, as ratios to baselines taken in the same run.

    python benchmarks/speed.py [matrix] [memory] [pull-request] [check] [jobs] [start] [thorough]

It needs the five frameworks and an idle machine. The exit status is 1 if a target is missed. With
no name it runs all parts but `jobs` and `thorough`.
"""

import statistics
import sys
import tempfile
from functools import cache
from pathlib import Path

from processes import DLCONFORM, FIVE, measure

from dlconform_reports import files
from dlconform_reports.bugs import bugs

FOLDER = tempfile.TemporaryDirectory()
REPORT = Path(FOLDER.name, "report.json")
FIVE_MODULES = "numpy", "torch", "jax", "tensorflow", "nvidia.dali"

CHECK = """
import numpy as np
import dlconform

dlconform.check(lambda x: np.asarray(x) * 2, producers=["numpy"])
"""
PULL_REQUEST = "torch", "--with", "numpy"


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


def cases_in(report):
    return sum(result.cases for result in report.results)


def to_import(what, target, modules, *arguments, **options):
    baseline, (cost, report) = import_seconds(*modules), run(*arguments, **options)
    times = f"{cost.seconds:.1f} s ({cost.cpu_seconds:.0f} of CPU) against {baseline:.1f} s"
    return what, cost.seconds / baseline, "<=", target, f"{times}, {cases_in(report)} cases"


def missed(what, fewer, more):
    """Count the bugs of the report `more` that `fewer` lacks."""
    found = {bug.id for bug in bugs(fewer)}
    lost = [f"\n    {bug.id} {bug.owner}: {bug.title}" for bug in bugs(more) if bug.id not in found]
    return what, len(lost), "<=", 0, f"of {len(bugs(more))}{''.join(lost)}"


def matrix():
    yield to_import("five frameworks, to importing them", 13, FIVE_MODULES, *FIVE, cache="empty")


def memory():
    peak = run(*FIVE, memory=True)[0].peak_bytes
    yield "peak memory of five frameworks, GB", peak / 1e9, "<=", 3, ""


def pull_request():
    default, expected = run(*PULL_REQUEST)[1], Path(FOLDER.name, "expected.toml")
    files.save(default, REPORT)
    measure([*DLCONFORM, "expect", REPORT, "-o", expected])
    arguments = *PULL_REQUEST, "--profile", "quick", "--expect", expected
    yield to_import("torch with numpy, to importing torch", 10, ["torch"], *arguments)
    yield missed("bugs that the quick profile misses", run(*arguments)[1], default)


def check():
    costs = [measure([sys.executable, "-c", CHECK]) for _ in range(3)]
    if any(cost.status for cost in costs):
        sys.exit(f"this failed:{CHECK}")
    seconds, baseline = statistics.median(c.seconds for c in costs), import_seconds("numpy")
    detail = f"{seconds:.2f} s against {baseline:.2f} s"
    yield "check, to importing NumPy", seconds / baseline, "<=", 20, detail


def jobs():
    arguments = *PULL_REQUEST, "--profile", "quick"
    one, two = (run(*arguments, "--jobs", count)[0].seconds for count in (1, 2))
    yield "two jobs, to one", one / two, ">=", 1.6, f"{one:.0f} s against {two:.0f} s"


def thorough():
    default, every = (run(*FIVE, "--profile", each)[1] for each in ("default", "thorough"))
    yield missed("bugs that the default profile misses", default, every)


def start():
    """Time the short commands. They take turns with their baseline, to meet the same noise."""
    for words in (["--help"], ["list", "frameworks"], ["list", "rules"]):
        commands = [*DLCONFORM, *words], [sys.executable, "-c", "import numpy"]
        turns = [[measure(command).seconds for command in commands] for _ in range(11)]
        seconds, baseline = map(statistics.median, zip(*turns, strict=True))
        detail = f"{seconds:.2f} s against {baseline:.2f} s"
        yield f"{' '.join(words)}, to importing NumPy", seconds / baseline, "<=", 3, detail


def main(names):
    usual = (matrix, memory, pull_request, check, start)
    known = {each.__name__.replace("_", "-"): each for each in (*usual, jobs, thorough)}
    if set(names) - set(known):
        sys.exit(__doc__)
    is_missed = False
    for benchmark in [known[name] for name in names] or usual:
        for what, figure, relation, target, detail in benchmark():
            met = figure <= target if relation == "<=" else figure >= target
            is_missed |= not met
            verdict = f"{relation} {target:<4.3g} {'met' if met else 'MISSED':6}"
            print(f"{what:40} {figure:6.2f} {verdict} {detail}", flush=True)
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
