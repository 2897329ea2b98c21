"""Lets a caller win the race against a framework's background threads."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from dlconform.system.threads import schedule_others


def sees_next_write(
    source: np.ndarray, copy: Callable[[], Any], read: Callable[[Any], np.ndarray]
) -> bool:
    """Say whether a write to `source` just after `copy()` has returned ends up in the copy.

    Meanwhile all threads share one core, and a thread that wakes does not interrupt this one.
    """
    cores, last, old = os.sched_getaffinity(0), (-1,) * source.ndim, source.flat[-1]
    own = os.sched_getscheduler(0)
    schedule_others({min(cores)}, own if own == os.SCHED_IDLE else os.SCHED_BATCH)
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
        schedule_others(cores, own)
