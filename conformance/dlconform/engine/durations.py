"""Adds up where the time of a run goes."""

from __future__ import annotations

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Durations:
    """Seconds of all jobs together, by heading and by name."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._seconds: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))

    @contextmanager
    def of(self, **names: str) -> Iterator[None]:
        """Time a piece of work, and count it under one name of each heading."""
        start = time.monotonic()
        try:
            yield
        finally:
            with self._lock:
                for heading, name in names.items():
                    self._seconds[heading][name] += time.monotonic() - start

    def lines(self, count: int) -> Iterator[str]:
        """List the costliest names under each heading."""
        for heading, seconds in self._seconds.items():
            yield f"Seconds by {heading}:"
            yield from (
                f"{each:8.1f}  {name}" for name, each in Counter(seconds).most_common(count)
            )
