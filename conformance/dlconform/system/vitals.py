"""What Linux tells about a worker from outside. Elsewhere every figure is 0."""

from __future__ import annotations

import mmap
import os
import time
from pathlib import Path

from dlconform_reports.errors import BadInput

_GRACE, _STALL = 0.05, 1.0
#: A thread that waits for the GIL still takes a little of a processor.
_IDLE_SHARE = 0.03


def memory_limit() -> int:
    """Return the limit on a worker's memory, in bytes."""
    text = os.environ.get("DLCONFORM_MEMORY_GIB") or "4"
    try:
        if 0 < float(text) < 2**20:
            return int(float(text) * 2**30)
    except ValueError:
        pass
    raise BadInput(f"DLCONFORM_MEMORY_GIB is {text!r}, and must be a number above 0")


def bytes_held(pid: int) -> int:
    """Measure resident memory that no file stands behind.

    A limit on addresses would stop sparse maps.
    """
    figures = _figures(pid, "statm")
    return (figures[1] - figures[2]) * mmap.PAGESIZE if figures else 0


def seconds_kept_waiting(pid: int) -> float:
    """Measure how long its main thread was ready to run while other work had the processors."""
    figures = _figures(pid, "schedstat")
    return figures[1] / 1e9 if figures else 0.0


def _seconds_worked(pid: int) -> float | None:
    """Add up its threads' time on a processor, if every one sleeps and none has a child."""
    seconds = 0.0
    try:
        for thread in Path(f"/proc/{pid}/task").iterdir():
            state = (thread / "stat").read_bytes().rpartition(b")")[2].split()[0]
            if state != b"S" or (thread / "children").read_bytes():
                return None
            seconds += int((thread / "schedstat").read_bytes().split()[0]) / 1e9
    except (OSError, IndexError):
        return None
    return seconds


def _figures(pid: int, name: str) -> list[int]:
    try:
        with open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
            return [*map(int, file.read().split())]
    except OSError:
        return []


class TimeLimit:
    """A time limit on a worker, against which time lost to a busy machine does not count."""

    def __init__(self, pid: int, seconds: float) -> None:
        self._pid, self._seconds = pid, seconds
        self._start = self._checked = time.monotonic()
        self._waited: float | None = None

    def left(self) -> float:
        """Return the seconds that remain, which are negative once the limit has passed."""
        now = time.monotonic()
        if now - self._checked > _STALL:  # The supervisor itself stood still, as after Ctrl-Z.
            self._start += now - self._checked
        self._checked = now
        if now - self._start < _GRACE:  # Most answers come sooner, and so cost no look at /proc.
            return self._seconds - (now - self._start)
        waited = seconds_kept_waiting(self._pid)
        self._waited = waited if self._waited is None else self._waited
        return self._seconds - (now - self._start) + max(0, waited - self._waited)


class IdleTime:
    """Tells how long a worker has been asleep, as it is in a deadlock."""

    def __init__(self, pid: int) -> None:
        self._pid, self._since = pid, time.monotonic()
        self._worked: float | None = None

    def exceeds(self, seconds: float) -> bool:
        """Say whether it is asleep, and has done next to no work for so long."""
        now = time.monotonic()
        if now - self._since < (_STALL if self._worked is None else seconds):
            return False
        if (worked := _seconds_worked(self._pid)) is None:
            return False
        before, self._since, self._worked = self._worked, now, worked
        return before is not None and 0 <= worked - before < _IDLE_SHARE * seconds
