"""A framework alone against the reference: its scores, and how they changed."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from dlconform_reports.model import REFERENCE, Verdict
from dlconform_reports.site import words
from dlconform_reports.site.archive import (
    SEVERITY,
    UNMEASURED,
    Archive,
    Record,
    recordings_of,
    worst,
)
from dlconform_reports.site.recordings import Recording

Key = TypeVar("Key", bound=Hashable)

SIDES = ("producer", "consumer")


def grouped(records: Iterable[Record], key: Callable[[Record], Key]) -> dict[Key, list[Record]]:
    groups: dict[Key, list[Record]] = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return dict(groups)


def side_of(record: Record) -> str:
    return SIDES[record.slot.producer == REFERENCE]


class Score:
    """Each rule counts once, by its worst verdict on any protocol and route."""

    def __init__(self, records: list[Record]) -> None:
        by_rule = grouped(records, lambda record: record.slot.rule)
        self.verdicts = {rule: worst(found).result.verdict for rule, found in by_rule.items()}
        self.counts = Counter(self.verdicts.values())
        self.passed = self.counts[Verdict.PASS]
        #: Unsupported rules count, or a library that refused everything would have full marks.
        self.judged = sum(n for verdict, n in self.counts.items() if verdict not in UNMEASURED)
        self.cases = sum(record.result.cases for record in records)
        self.refused = sum(record.result.refused for record in records)

    @property
    def parts(self) -> list[tuple[str, int]]:
        return [(word, n) for word in words.VERDICTS if (n := self.counts[Verdict(word)])]


@dataclass(frozen=True, eq=False)
class Release:
    label: str
    records: list[Record]

    @cached_property
    def score(self) -> Score:
        return Score(self.records)

    @cached_property
    def recordings(self) -> list[Recording]:
        return recordings_of(self.records)

    @property
    def complete(self) -> bool:
        return all(recording.complete for recording in self.recordings)

    def as_side(self, side: str) -> Score:
        return Score([record for record in self.records if side_of(record) == side])


@dataclass(frozen=True)
class Change:
    """A rule whose verdict is not the same in every release, on the routes that changed alike."""

    rule: str
    places: list[Record]
    #: For each release, from the oldest: its result, and whether the verdict changed there.
    steps: list[tuple[Record | None, bool]]


@dataclass(frozen=True, eq=False)
class Standing:
    """One framework on one device."""

    archive: Archive
    name: str
    device: str
    #: The oldest first.
    releases: list[Release]

    @cached_property
    def shown(self) -> Release:
        """The newest release of which anything was measured."""
        return next((r for r in reversed(self.releases) if r.score.judged), self.releases[-1])

    @cached_property
    def not_run(self) -> int:
        """How many rules ran on another release, but not on the one shown."""
        rules = {rule for release in self.releases for rule in release.score.verdicts}
        return len(rules - set(self.shown.score.verdicts))

    def areas(self) -> dict[str, list[Score]]:
        """The scores as producer and as consumer."""
        found = grouped(self.shown.records, lambda r: self.archive.rules[r.slot.rule].area)
        return {
            area: [Score([r for r in found[area] if side_of(r) == side]) for side in SIDES]
            for area in sorted(found, key=lambda area: words.place(area, words.AREAS))
        }

    def changes(self) -> list[Change]:
        """Only one route is ever compared with itself, so a run of a few rules changes nothing."""
        changes: dict[object, Change] = {}
        labels = [release.label for release in self.releases]
        for slot in dict.fromkeys(r.slot for release in self.releases for r in release.records):
            history = self.archive.history[slot]
            if len({record.result.verdict for record in history if record.measured}) > 1:
                by_release = {record.releases[0][1]: record for record in history}
                records = [by_release.get(label) for label in labels]
                key = slot.rule, *(record and record.result.verdict for record in records)
                change = changes.setdefault(key, Change(slot.rule, [], _steps(records)))
                change.places.append(history[0])
        return sorted(changes.values(), key=_gravity)


def _gravity(change: Change) -> int:
    return min(SEVERITY[record.result.verdict] for record, _ in change.steps if record)


def _steps(records: list[Record | None]) -> list[tuple[Record | None, bool]]:
    steps, before = [], None
    for record in records:
        now = record.result.verdict if record and record.measured else before
        steps.append((record, before is not None and now != before))
        before = now
    return steps


def standings(archive: Archive) -> dict[str, list[Standing]]:
    """For each framework, one for each device on which it was tested alone."""
    found: dict[str, list[Standing]] = {name: [] for name in archive.names}
    alone = (record for record in archive.records if record.one_sided and record.releases)
    groups = grouped(alone, lambda record: (record.releases[0][0], record.slot.view.device))
    for name, device in sorted(groups, key=lambda key: words.place(key[1], words.DEVICES)):
        oldest_first = sorted(groups[name, device], key=lambda record: record.ranks)
        by_release = grouped(oldest_first, lambda record: record.releases[0][1])
        releases = [Release(*each) for each in by_release.items()]
        found[name].append(Standing(archive, name, device, releases))
    return found
