"""Producers by consumers."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Generic, TypeVar

from dlconform_reports.site import outcomes, words
from dlconform_reports.site.archive import Record, View
from dlconform_reports.site.frameworks import grouped
from dlconform_reports.site.outcomes import RECORDERS, Fate
from dlconform_reports.site.pairs import Lineup, Pair

Cell = TypeVar("Cell")


class Grid(Generic[Cell]):
    def __init__(self, cells: Mapping[tuple[str, str], Cell]) -> None:
        self.cells = cells
        self.producers = sorted({producer for producer, _ in cells})
        self.consumers = sorted({consumer for _, consumer in cells})


class Matrix(Grid[Pair]):
    def __init__(self, view: View, pairs: Iterable[Pair]) -> None:
        super().__init__({(p.producer, p.consumer): p for p in pairs if p.view == view})
        self.view = view

    @cached_property
    def kinds(self) -> list[tuple[str, str]]:
        """Every kind of array that some cell has an outcome for, with its group."""
        usual = [route for pair in self.cells.values() for route in pair.shown.routes[:1]]
        return [
            (group, kind)
            for group in RECORDERS
            for kind in outcomes.in_order(group, (k for route in usual for k in route.fates[group]))
        ]

    def partners(self, name: str) -> list[str]:
        return sorted({other for names in self.cells if name in names for other in names})

    def codes(self, lineup: Lineup) -> str:
        """A cell's outcome for each of `kinds`, a letter apiece to keep the page small."""
        if not lineup.routes:
            return ""
        return "".join(_code(lineup.routes[0].fates[group].get(kind)) for group, kind in self.kinds)


def _code(fate: Fate | None) -> str:
    """The outcome's place in the alphabet, in capitals where only some cases end so."""
    if fate is None or fate.word not in words.OUTCOMES:
        return "-"
    return chr(ord("A" if fate.varies else "a") + list(words.OUTCOMES).index(fate.word))


def rule_grids(records: list[Record]) -> dict[View, Grid[list[Record]]]:
    """One rule's results by line-up, each with the newest releases on which it was measured."""
    by_view = grouped(records, lambda record: record.slot.view)
    grids = {}
    for view in sorted(by_view, key=lambda view: view.order):
        cells = grouped(by_view[view], lambda record: (record.slot.producer, record.slot.consumer))
        grids[view] = Grid({key: _newest(found) for key, found in cells.items()})
    return grids


def _newest(records: list[Record]) -> list[Record]:
    def ends(record: Record) -> object:
        return record.releases[:1], record.releases[-1:]

    best = ends(max(records, key=lambda record: (record.measured, record.recency)))
    return [record for record in records if ends(record) == best]
