"""Lays results out in tables, with producers as rows and consumers as columns."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Generic, TypeVar

from dlconform_reports.grouping import group_by
from dlconform_reports.site import outcomes, words
from dlconform_reports.site.archive import Archive, Record, View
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


class OutcomeMatrix:
    """Holds the pairs of one view, each with the releases that the headings name."""

    def __init__(self, archive: Archive, view: View, pairs: Iterable[Pair]) -> None:
        self.view = view
        self.pairs = {(each.producer, each.consumer): each for each in pairs if each.view == view}
        cells = [
            (names, each.releases, each.word not in ("skipped", "not recorded"))
            for names, pair in self.pairs.items()
            for each in pair.version_pairs
            if each.direct
        ]
        release = most_paired(archive, cells)
        self.producers, self.consumers = headings(release, self.pairs, words.FEATURED)
        found = {
            (producer, consumer): pair.showing((release[producer], release[consumer]))
            for (producer, consumer), pair in self.pairs.items()
        }
        self.cells = {names: pair for names, pair in found.items() if pair}

    def partners(self, name: str) -> list[str]:
        """List the frameworks that are paired with one, in either direction."""
        return sorted({names[names[0] == name] for names in self.pairs if name in names})


def headings(
    release: Mapping[str, str], pairs: Collection[tuple[str, str]], order: Collection[str]
) -> list[dict[str, str]]:
    """Give the release of each producer among the pairs, and then of each consumer."""
    sides = ({pair[side] for pair in pairs} for side in (0, 1))
    names = sorted(release, key=lambda name: words.place(name, order))
    return [{name: release[name] for name in names if name in side} for side in sides]


def most_paired(
    archive: Archive, weighted: Iterable[tuple[tuple[str, str], tuple[str, str], int]]
) -> dict[str, str]:
    """Choose for each framework the release whose cells weigh most, or else the newest.

    Each cell has two names, their releases and a weight. A choice counts only the cells that agree
    with the choices before it, so that they fit together.
    """
    cells = [(dict(zip(names, both, strict=True)), names, w) for names, both, w in weighted]
    counts = Counter(name for releases, _, _ in cells for name in releases)
    chosen: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        filled: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)
        for releases, names, weight in (cell for cell in cells if name in cell[0]):
            places = filled[releases[name]]
            if all(chosen.get(other, own) == own for other, own in releases.items()):
                places[names] = max(weight, places.get(names, 0))
        chosen[name] = max(
            filled,
            key=lambda r: (sum(filled[r].values()), bool(filled[r]), archive.rank(name, r), r),
        )
    return chosen


def kinds_in(matrix: OutcomeMatrix) -> list[tuple[str, str]]:
    """Return every kind of array for which some cell has an outcome, with its group."""
    usual = [route for pair in matrix.cells.values() for route in pair.shown.routes[:1]]
    return [
        (group, kind)
        for group in RECORDERS
        for kind in outcomes.in_order(group, (k for route in usual for k in route.outcomes[group]))
    ]


def codes(version_pair: VersionPair, kinds: list[tuple[str, str]]) -> str:
    """Encode a cell's outcome for each of `kinds` as one letter, to keep the page small."""
    usual = version_pair.routes[:1]
    return "".join(
        _code(route.outcomes[group].get(kind)) for route in usual for group, kind in kinds
    )


def variant_of(name: str, names: Collection[str]) -> str:
    """Name the library of which this is a variant, such as a second kind of array, or give ""."""
    library = name.partition("-")[0]
    return library if library != name and library in names else ""


def _code(ended: Outcomes | None) -> str:
    """Encode an outcome as a letter, which is a capital if only some cases end so."""
    if ended is None or ended.word not in words.OUTCOMES:
        return "-"
    return chr(ord("A" if ended.varies else "a") + list(words.OUTCOMES).index(ended.word))


def rule_grids(records: list[Record]) -> dict[View, CellGrid[list[Record]]]:
    """Arrange one rule's results in tables, each cell with its headings' releases if it can."""
    by_view = group_by(records, lambda record: record.key.view)
    grids = {}
    for view in sorted(by_view, key=lambda view: view.order):
        cells = group_by(by_view[view], lambda record: (record.key.producer, record.key.consumer))
        places = Counter(
            end
            for names, found in cells.items()
            for end in {end for record in found for end in zip(names, record.ends, strict=True)}
        )
        chosen = {names: _most_shared(names, found, places) for names, found in cells.items()}
        grids[view] = CellGrid(chosen, lambda found: found[0].ends)
    return grids


def _most_shared(
    names: tuple[str, str], records: list[Record], places: Counter[tuple[str, str]]
) -> list[Record]:
    """Choose a pair's releases that most other cells have too. Otherwise choose the newest."""

    def shared(record: Record) -> int:
        ends = zip(names, record.ends, strict=True)
        return 0 if record.one_sided else sum(places[end] for end in ends)

    best = max(records, key=lambda record: (record.measured, shared(record), record.recency)).ends
    return [record for record in records if record.ends == best]
