"""Finds what a consumer gets wrong on its own, so that one fault is not charged to every rule.

A probe is part of the cell that asks for it. It never depends on which other rules were selected.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from dlconform.cases.families import LAYOUTS
from dlconform.cases.model import Case, Native, Tensor
from dlconform.dtypes import ARITHMETIC
from dlconform.engine.bench import Bench
from dlconform.engine.corpus import distinct, sweep
from dlconform.engine.plan import solo_cell
from dlconform.rules.catalogue import RULES
from dlconform.workers.cell import REFERENCE, Cell

#: Its body is the plain check that an import reads right.
PROBE = RULES["layout.import.mixed"]

_PLAINEST = {"layout.import.compact": Tensor(), "layout.export.values": Native()}

Answer = TypeVar("Answer")


def features(case: Case) -> set[str]:
    return {*case.traits, case.dtype}


class Probes:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._lock = threading.Lock()
        self._searching: dict[tuple[object, Cell], threading.Lock] = defaultdict(threading.Lock)
        self._found: dict[tuple[object, Cell], Any] = {}

    def to_leave_out(self, cell: Cell) -> set[str]:
        """The dtypes and layout features whose failure is another rule's to report."""
        rule = RULES[cell.rule]
        if not cell.import_route or rule.area == "dtype":
            return set()
        probe = replace(cell, rule=PROBE.id, producer=REFERENCE, export_route="", via="")
        layouts = self._once(self._layouts, probe) if rule.probes else set()
        return self._once(self._dtypes, probe) | layouts

    def hanging(self, cell: Cell) -> str | None:
        """Why the cell is not run, if one of its routes hangs on the plainest array.

        Every rule would wait out its own timeouts, only to report the same fault.
        """
        if cell.rule in _PLAINEST:
            return None
        importing, exporting = (RULES[id] for id in _PLAINEST)
        ends = [(exporting, cell.producer, cell.export_route), (importing, cell.via, "")]
        ends += [(exporting, cell.via, ""), (importing, cell.consumer, cell.import_route)]
        for rule, name, route in (end for end in ends if end[1] not in ("", REFERENCE)):
            probe = solo_cell(rule, cell.protocol, name, self._bench.surveys, route)
            if probe.route and self._once(self._hangs, probe):
                return f"{name} hangs on a plain array, which {probe.rule} reports"
        return None

    def _hangs(self, probe: Cell) -> bool:
        case = _PLAINEST[probe.rule]
        hangs = self._bench.batch(probe, [case])[0].status == "timeout"
        return hangs and self._bench.alone(probe, case, spawn=True).status == "timeout"

    def _once(self, search: Callable[[Cell], Answer], probe: Cell) -> Answer:
        with self._lock:
            searching = self._searching[search, probe]
        with searching:
            if (search, probe) not in self._found:
                self._found[search, probe] = search(probe)
            answer: Answer = self._found[search, probe]
            return answer

    def _dtypes(self, probe: Cell) -> set[str]:
        plain, *others = (Tensor(dtype, (2,)) for dtype in ARITHMETIC)
        if self._fails(probe, [plain]):
            return set()  # Then the dtype is not the reason.
        return {case.dtype for case in others if self._fails(probe, [case])}

    def _layouts(self, probe: Cell) -> set[str]:
        dtypes = self._once(self._dtypes, probe)
        failing: set[str] = set()
        for family in LAYOUTS:
            cases = distinct(sweep(family), PROBE, probe, self._bench.surveys)
            cases = [case for case in cases if len(case.traits) == 1 and case.dtype not in dtypes]
            if self._fails(probe, cases):
                failing |= cases[0].traits
        return failing

    def _fails(self, probe: Cell, cases: list[Case]) -> bool:
        first = next((trial for trial in self._bench.batch(probe, cases) if trial.kind), None)
        return first is not None and self._bench.alone(probe, first.case).kind is not None
