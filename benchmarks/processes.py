"""Runs a command, and measures it together with every process that it starts. Linux only."""

import ctypes
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

DLCONFORM = [sys.executable, "-m", "dlconform"]
FIVE = ["numpy", "torch", "jax", "tensorflow", "dali"]
#: Bytecode is written and used, as in an ordinary installation.
ENVIRONMENT = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}

_PR_SET_CHILD_SUBREAPER = 36


@dataclass
class Cost:
    status: int
    seconds: float
    cpu_seconds: float
    peak_bytes: int


def adopt_orphans():
    """Adopt orphaned processes, so that no worker's time goes uncounted and none stays unseen."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def descendants(pid=None):
    """List the descendants that are still running."""
    parents = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = path.read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents.setdefault(int(parent), []).append(int(path.parent.name))
    found = list(parents.get(pid or os.getpid(), ()))
    for each in found:
        found += parents.get(each, ())
    return found


def proportional_bytes(pid):
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
    return 0


def start(command, cwd=None, **variables):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*map(str, command)], cwd=cwd, env=ENVIRONMENT | variables, **quiet)


def measure(command, *, memory=False, **variables):
    """Run a command and measure it.

    Sampling `memory` costs time, so a run gives one figure or the other.
    """
    adopt_orphans()
    before, began, peak = _cpu_seconds(), time.monotonic(), 0
    process = start(command, **variables)
    while memory and process.poll() is None:
        sampled = time.monotonic()
        peak = max(peak, sum(map(proportional_bytes, descendants())))
        time.sleep(4 * (time.monotonic() - sampled))  # As often as a fifth of a core allows.
    status, seconds = process.wait(), time.monotonic() - began
    with suppress(ChildProcessError):
        while True:
            os.wait()
    return Cost(status, seconds, _cpu_seconds() - before, peak)


def _cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
