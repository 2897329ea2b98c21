"""Shows that runs agree, and that they end well under abuse.

    python benchmarks/endurance.py [TRIAL...] [--runs N] [--target TARGET]...

It needs Linux and a C compiler, and by default the five frameworks. It signals only processes
that it started. The exit status is 1 if a trial fails.
"""

import argparse
import os
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from processes import DLCONFORM, ENVIRONMENT, FIVE, adopt_orphans, descendants, start
from toy_build import TOY, build_toy

from dlconform_reports import files


def verdicts(report):
    return {r.key: (r.verdict, [finding.id for finding in r.findings]) for r in report.results}


class Trials:
    """Holds the trials.

    Each public method is a trial. It returns what it saw, or fails an assertion.
    """

    def __init__(self, folder, targets, runs):
        self._folder, self._targets, self._runs = folder, targets, runs
        self._path = folder / "report.json"

    def _start(self, *arguments, **variables):
        options = "--fail-on", "never", "--json", self._path
        return start([*DLCONFORM, "run", *arguments, *options], self._folder, **variables)

    def _report(self, *arguments, **variables):
        status = self._start(*arguments, **variables).wait()
        assert status == 0, f"the status is {status}"
        return files.load(self._path)

    @cached_property
    def _calm(self):
        return self._report(*self._targets)

    def _differences(self, report):
        """Print and count the results that are not as in the calm run."""
        expected, found = verdicts(self._calm), verdicts(report)
        differing = {key for key in expected | found if expected.get(key) != found.get(key)}
        for result in (*self._calm.results, *report.results):
            if result.key in differing:
                seen = [finding.actual for finding in result.findings] or result.reason
                print(f"  {' '.join(result.key)}: {result.verdict}: {seen!r}", flush=True)
        return len(differing)

    def _require_same(self, reports):
        count = sum(map(self._differences, reports))
        assert not count, f"{count} results differ"

    def _toy(self, variant, *arguments, **variables):
        variables |= {"TOY_VARIANT": variant, "PYTHONPATH": build_toy(self._folder)}
        return self._report(TOY, "--profile", "quick", *arguments, **variables)

    def _beside(self, spinners):
        load = [start([sys.executable, "-c", "while True: pass"]) for _ in range(spinners)]
        try:
            return self._report(*self._targets)
        finally:
            for process in load:
                process.kill()
                process.wait()

    def repeat(self):
        """Repeat the default run.

        The second run, and every fifth after it, has all cores kept busy.
        """
        self._calm  # noqa: B018  It is the first of them.
        busy = (run % 5 == 1 for run in range(1, self._runs))
        self._require_same(self._beside(os.cpu_count() * each) for each in busy)
        return f"{self._runs} runs agree on {len(self._calm.results)} results"

    def seeds(self):
        self._require_same(self._report(*self._targets, "--seed", seed) for seed in range(1, 5))
        return f"5 seeds agree on {len(self._calm.results)} results"

    def spawn(self):
        self._require_same([self._report(*self._targets, DLCONFORM_START_METHOD="spawn")])
        return "spawned workers agree with forked ones"

    def kill_workers(self):
        cases = [result.cases for result in self._calm.results]
        process, choose, kills = self._start(*self._targets), random.Random(0).choice, 0
        while process.poll() is None:
            time.sleep(3)
            with suppress(IndexError, ProcessLookupError):
                os.kill(choose(descendants(process.pid)), signal.SIGKILL)
                kills += 1
        assert process.returncode == 0, f"the status is {process.returncode}"
        self._require_same([report := files.load(self._path)])
        assert [result.cases for result in report.results] == cases, "cases were lost"
        return f"{kills} kills changed no verdict and lost no case"

    def kill_supervisor(self):
        self._path.write_text("the old report")
        process = self._start(*self._targets)
        while len(descendants(process.pid)) < 3 and process.poll() is None:
            time.sleep(0.05)
        process.kill()
        assert process.wait() == -signal.SIGKILL, "the run ended first"
        time.sleep(2)
        assert not descendants(), "processes are left"
        assert self._path.read_text() == "the old report"
        assert not list(self._folder.glob(".dlconform*"))
        return "no process is left, and the old report is whole"

    def full_disk(self):
        command = [*DLCONFORM, "run", "numpy", "--rule", "*.zero-dim", "--json", "/dev/full"]
        ran = subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True)
        assert ran.returncode == 2 and "no space left" in ran.stderr and "pass" in ran.stdout
        return ran.stderr.splitlines()[-1]

    def always_crashes(self):
        most = resource.getrlimit(resource.RLIMIT_CORE)[1]
        resource.setrlimit(resource.RLIMIT_CORE, (most, most))
        found = self._toy("always-aborts").findings()
        assert found and {finding.kind for _, finding in found} == {"crash"}
        assert not list(self._folder.glob("core*"))
        return f"{len(found)} findings, all crashes, and no core file"

    def always_hangs(self):
        found = self._toy("always-hangs", "--timeout", 3).findings()
        assert found and {finding.kind for _, finding in found} == {"timeout"}
        return f"{len(found)} findings, all hangs"

    def allocates_for_ever(self):
        arguments = "allocates-for-ever", "--rule", "layout.import"
        found = self._toy(*arguments, DLCONFORM_MEMORY_GIB="0.5").findings()
        assert found and all("GiB of memory" in finding.actual for _, finding in found)
        return found[0][1].actual


def main():
    names = [name.replace("_", "-") for name in vars(Trials) if not name.startswith("_")]
    parser = argparse.ArgumentParser(usage=__doc__, epilog=f"The trials: {', '.join(names)}.")
    parser.add_argument("trials", nargs="*", metavar="TRIAL")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--target", action="append")
    arguments = parser.parse_args()
    if unknown := set(arguments.trials) - set(names):
        parser.error(f"no trial is named {min(unknown)}")
    adopt_orphans()
    failed = False
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Path(folder), arguments.target or FIVE, arguments.runs)
        for name in arguments.trials or names:
            began = time.monotonic()
            try:
                outcome = "ok: " + getattr(trials, name.replace("-", "_"))()
            except AssertionError as error:
                outcome, failed = f"FAILED: {error}", True
            print(f"{name:20} {time.monotonic() - began:5.0f} s  {outcome}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
