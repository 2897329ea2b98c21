"""Makes many threads do one thing at the same moment."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np


def at_once(*actions: Callable[[], Any], threads: int, times: int) -> list[list[Any]]:
    """Call each action so many times on each of so many threads. Return each thread's results."""
    actions *= threads
    start, interval = threading.Barrier(len(actions)), sys.getswitchinterval()

    def repeat(action: Callable[[], Any]) -> list[Any]:
        start.wait()
        return [action() for _ in range(times)]

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(len(actions)) as pool:
            return list(pool.map(repeat, actions))
    finally:
        sys.setswitchinterval(interval)


def end_at_once(results: list[list[Any]], end: Callable[[Any], object] = id) -> None:
    """Pass each result to `end` and drop it, with one thread for each list."""

    def ending(items: list[Any]) -> Callable[[], object]:
        return lambda: end(items.pop())

    at_once(*map(ending, results), threads=1, times=len(results[0]))


def release(export: Any) -> None:
    """Call the deleter of an export."""
    export.release()


def count_wrong(results: list[list[Any]], read: Callable[[Any], Any], *values: np.ndarray) -> int:
    """Count the results that do not read as they should. The lists take `values` in turn."""
    wrong = 0
    for at, items in enumerate(results):
        for item in items:
            try:
                wrong += not np.array_equal(read(item), values[at % len(values)])
            except Exception:
                wrong += 1
    return wrong


def finished(array: Any, wait: Callable[[Any], object]) -> Any:
    """Return an array once its pending work is done."""
    wait(array)
    return array
