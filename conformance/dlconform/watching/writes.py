"""Notices a write to shared memory that one of the two sides takes to be constant.

The memory's checksum is taken at the crossing, and again when either side dies or the watch ends.
Both sides are held weakly, so neither lives a moment longer.
"""

from __future__ import annotations

import ctypes
import os
import time
import weakref
import zlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from dlconform.arrays.layouts import span_of
from dlconform.reference.consumers import view_of
from dlconform.system.pages import is_protected
from dlconform.watching import _native
from dlconform.watching.library import Library

#: Of a larger array, `_RUNS` runs of as many elements are read.
_MOST_BYTES, _RUNS = 2**26, 2**10
#: So many live imports of one line are guarded at a time.
_MOST_GUARDS = 1024
#: A line's first crossings are always guarded. The rest may take this share of the time.
_ALWAYS, _SHARE_OF_TIME, _FREE_SECONDS = 32, 0.015, 0.02


class Side:
    """One of the two arrays over the memory, held by its keeper."""

    def __init__(self, library: Library, x: Any, died: Callable[[Any], None] | None) -> None:
        self.library, keeper = library, library.keeper(x)
        try:
            self.keeper: Callable[[], Any] = weakref.ref(keeper, died)
        except TypeError:  # The import holds a plain buffer for just as long as we do.
            held = keeper if isinstance(keeper, bytes | bytearray) else None
            self.keeper = lambda: held

    def has_let_go(self, address: int) -> bool:
        """Say whether it lives, and yet has deleted, moved or closed the memory."""
        return (keeper := self.keeper()) is not None and not self.library.holds(keeper, address)

    def is_sealed(self) -> bool:
        """Say whether its own side has no way to write to the memory."""
        keeper = self.keeper()
        return keeper is None or self.library.is_sealed(keeper)


class Guard:
    """Watches the memory of one crossing."""

    def __init__(self, view: np.ndarray, written: Callable[[], None]) -> None:
        self.address, self.written = _native.address_of(view), written
        self.span = span_of(self.address, view.shape, view.strides, view.itemsize)
        # This view owns nothing, and so keeps nothing alive.
        self._view = view_of(self.address, f"V{view.itemsize}", view.shape, view.strides)
        self._checksum = _checksum(self._view)
        self.sides: list[Side] = []
        self.blames_the_import = False
        #: Says whether a change can be laid to a side that had no right to make it.
        self.is_to_blame: Callable[[], bool] = lambda: True

    def check(self) -> None:
        with suppress(Exception):  # An array that has been deleted raises when it is asked.
            if not self.is_to_blame() or any(e.has_let_go(self.address) for e in self.sides):
                return
            _require_readable(self.span)
            if _checksum(self._view) != self._checksum and not self._is_anothers_write():
                self.written()

    def _is_anothers_write(self) -> bool:
        """A write through a protected mapping kills. So this came by another way to the file."""
        return self.blames_the_import and is_protected(self.span)


class Guards:
    """The guards of all lines, within a bound on their number and on their time."""

    def __init__(self) -> None:
        self._live: dict[Hashable, dict[Guard, None]] = defaultdict(dict)
        self._begun: dict[Hashable, int] = defaultdict(int)
        #: For each import that is guarded, by its identity, what ends the guard.
        self.ends: dict[int, Callable[[Any], None]] = {}
        self._start, self._spent = time.monotonic(), 0.0

    def add(
        self,
        line: Hashable,
        view: np.ndarray,
        arrays: Sequence[tuple[Library, Any]],
        written: Callable[[], None],
    ) -> Guard | None:
        """Guard the memory of an import and its source, unless that would cost too much."""
        now, live = time.monotonic(), self._live[line]
        if len(live) >= _MOST_GUARDS or (self._begun[line] >= _ALWAYS and not self.have_time()):
            return None
        self._begun[line] += 1
        guard, result = Guard(view, written), id(arrays[0][1])

        def died(reference: object) -> None:
            """End the guard. Without a reference, the import lives but has just been deleted."""
            if live.pop(guard, True) is None:
                began = time.monotonic()
                self.ends.pop(result, None)
                guard.sides = guard.sides[0 if reference else 1 :]
                guard.check()
                _disarm(guard)
                self._spent += time.monotonic() - began

        guard.sides += (Side(library, x, died) for library, x in arrays)
        live[guard], self.ends[result] = None, died
        self._spent += time.monotonic() - now
        return guard

    def have_time(self) -> bool:
        return self._spent < _FREE_SECONDS + _SHARE_OF_TIME * (time.monotonic() - self._start)

    def check(self) -> None:
        """Look at all the memory that is still shared."""
        for live in list(self._live.values()):
            for guard in list(live):
                guard.check()

    def clear(self) -> None:
        self.ends.clear()
        for live in list(self._live.values()):
            while live:
                _disarm(live.popitem()[0])


def _disarm(guard: Guard) -> None:
    """Drop the weak references at once. NumPy will not resize an array that has one."""
    guard.sides.clear()
    guard.is_to_blame = bool


def _checksum(view: np.ndarray) -> int:
    if view.nbytes > _MOST_BYTES:
        starts = np.linspace(0, max(0, view.size - _RUNS), _RUNS, dtype=int)
        view = np.concatenate([view.flat[start : start + _RUNS] for start in starts])
    return zlib.crc32(view.ravel("K").view("uint8").data)


def _require_readable(span: range) -> None:
    """Have the kernel read both ends. It raises where we would die, as on a file that was cut."""
    ends = os.pipe()
    try:
        for address in (span.start, span.stop - 1):
            os.write(ends[1], (ctypes.c_char * 1).from_address(address))
    finally:
        for end in ends:
            os.close(end)
