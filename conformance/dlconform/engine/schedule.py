"""Hands cells to threads, a kit at a time."""

from __future__ import annotations

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping

from dlconform.engine.corpus import ORDER
from dlconform.rules.catalogue import RULES
from dlconform.workers.cell import Cell
from dlconform.workers.pool import Kit


class Schedule:
    """A thread keeps to one kit while it can.

    Its worker then starts the framework's back end and compiles each kernel once, and no thread
    waits for an import that another has begun.
    """

    def __init__(self, kits: Mapping[Cell, Kit]) -> None:
        self._kits, self._lock = kits, threading.Lock()
        self._unfinished = Counter(kits.values())
        self._queues: dict[Kit, deque[list[Cell]]] = {
            kit: deque() for kit in sorted(self._unfinished, key=_order)
        }
        exiting: dict[tuple[Kit, str], list[Cell]] = defaultdict(list)
        for cell, kit in sorted(kits.items(), key=lambda each: _family_rank(each[0])):
            if RULES[cell.rule].exits:
                exiting[kit, cell.rule].append(cell)
            else:
                self._queues[kit].append([cell])
        # A rule that ends its worker goes last, so that the others keep a warm one.
        for (kit, _), cells in exiting.items():
            self._queues[kit].append(cells)
        self._unclaimed = deque(self._queues.values())

    def turns(self) -> Iterator[list[Cell]]:
        """One thread's share. When every kit is taken, it helps with the longest.

        A turn is one cell, or all of a kit's cells under a rule about exit.
        """
        queue: deque[list[Cell]] = deque()
        while True:
            with self._lock:
                if not queue and self._unclaimed:
                    queue = self._unclaimed.popleft()
                queue = queue or max(self._queues.values(), key=len, default=queue)
                if not queue:
                    return
                cells = queue.popleft()
            yield cells

    def finish(self, cell: Cell) -> bool:
        """Whether it was the last of its kit."""
        with self._lock:
            self._unfinished[self._kits[cell]] -= 1
            return not self._unfinished[self._kits[cell]]

    @property
    def needed(self) -> list[Kit]:
        with self._lock:
            return list(+self._unfinished)


def _family_rank(cell: Cell) -> int:
    """Cells with the same cases follow each other, while their kernels are still compiled."""
    return ORDER.index(RULES[cell.rule].cases)


def _order(kit: Kit) -> tuple[object, ...]:
    """Kits that descend from one template follow each other, so that few are loaded at once."""
    return len(kit.targets) > 1, [target.name for target in kit.targets], not kit.debug_allocator
