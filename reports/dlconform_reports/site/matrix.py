"""Lays results out in tables, with producers as rows and consumers as columns."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Generic, TypeVar

from dlconform_reports.site import outcomes, words
from dlconform_reports.site.archive import Record, View
from dlconform_reports.site.frameworks import grouped
from dlconform_reports.site.outcomes import RECORDERS, Outcomes
from dlconform_reports.site.pairs import Pair, VersionPair

Cell = TypeVar("Cell")


class CellGrid(Generic[Cell]):
    """Holds a table's cells and headings. A heading names the release that most cells have."""

    def __init__(
        self, cells: Mapping[tuple[str, str], Cell], releases: Callable[[Cell], tuple[str, str]]
    ) -> None:
        self.cells = cells
        self._releases = {names: releases(cell) for names, cell in cells.items()}
        self.producers, self.consumers = self._headings(0), self._headings(1)

    def _headings(self, side: int) -> dict[str, str]:
        counts: dict[str, Counter[str]] = defaultdict(Counter)
        for names, releases in sorted(self._releases.items()):
            counts[names[side]][releases[side]] += 1
        return {name: counts[name].most_common(1)[0][0] for name in sorted(counts)}

    def departures(self, producer: str, consumer: str) -> list[str]:
        """Return the cell's releases that differ from those in its headings."""
        names, usual = (producer, consumer), (self.producers[producer], self.consumers[consumer])
        found = zip(names, self._releases[names], usual, strict=True)
        return list(
            dict.fromkeys(f"{name} {own}" for name, own, heading in found if own != heading)
        )


class OutcomeMatrix(CellGrid[Pair]):
    def __init__(self, view: View, pairs: Iterable[Pair]) -> None:
        cells = {(pair.producer, pair.consumer): pair for pair in pairs if pair.view == view}
        super().__init__(cells, lambda pair: pair.shown.releases)
        self.view = view

    @cached_property
    def kinds(self) -> list[tuple[str, str]]:
        """Return every kind of array for which some cell has an outcome, with its group."""
        usual = [route for pair in self.cells.values() for route in pair.shown.routes[:1]]
        return [
            (group, kind)
            for group in RECORDERS
            for kind in outcomes.in_order(
                group, (k for route in usual for k in route.outcomes[group])
            )
        ]

    def partners(self, name: str) -> list[str]:
        return sorted({other for names in self.cells if name in names for other in names})

    def codes(self, version_pair: VersionPair) -> str:
        """Encode a cell's outcome for each of `kinds` as one letter, to keep the page small."""
        if not version_pair.routes:
            return ""
        return "".join(
            _code(version_pair.routes[0].outcomes[group].get(kind)) for group, kind in self.kinds
        )


def _code(ended: Outcomes | None) -> str:
    """Encode an outcome as a letter, which is a capital if only some cases end so."""
    if ended is None or ended.word not in words.OUTCOMES:
        return "-"
    return chr(ord("A" if ended.varies else "a") + list(words.OUTCOMES).index(ended.word))


def rule_grids(records: list[Record]) -> dict[View, CellGrid[list[Record]]]:
    """Arrange one rule's results in tables, each cell with its newest measured releases."""
    by_view = grouped(records, lambda record: record.key.view)
    grids = {}
    for view in sorted(by_view, key=lambda view: view.order):
        cells = grouped(by_view[view], lambda record: (record.key.producer, record.key.consumer))
        newest = {names: _newest(found) for names, found in cells.items()}
        grids[view] = CellGrid(newest, lambda found: found[0].ends)
    return grids


def _newest(records: list[Record]) -> list[Record]:
    best = max(records, key=lambda record: (record.measured, record.recency)).ends
    return [record for record in records if record.ends == best]
