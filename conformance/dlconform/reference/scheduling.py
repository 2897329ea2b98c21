"""Lets a caller win the race against a framework's background threads."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def schedule_others(cores: set[int], policy: int) -> None:
    """Move all threads to these cores, and give all but this one a policy."""
    for thread in (int(task.name) for task in Path("/proc/self/task").iterdir()):
        with contextlib.suppress(OSError):  # It may have ended.
            os.sched_setaffinity(thread, cores)
            if thread != threading.get_native_id():
                os.sched_setscheduler(thread, policy, os.sched_param(0))


def sees_next_write(
    source: np.ndarray, copy: Callable[[], Any], read: Callable[[Any], np.ndarray]
) -> bool:
    """Say whether a write to `source` just after `copy()` has returned ends up in the copy.

    Meanwhile all threads share one core, and a thread that wakes does not interrupt this one.
    """
    cores, last, old = os.sched_getaffinity(0), (-1,) * source.ndim, source.flat[-1]
    schedule_others({min(cores)}, os.SCHED_BATCH)
    try:
        for _ in range(8):
            result = copy()
            source[last] = old + 1
            seen = read(result).flat[-1] != old
            source[last] = old
            if seen:
                return True
        return False
    finally:
        schedule_others(cores, os.SCHED_OTHER)
