"""Scores each framework against the reference, and finds what changed between releases."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from dlconform_reports.grouping import group_by
from dlconform_reports.model import REFERENCE, Verdict
from dlconform_reports.site import words
from dlconform_reports.site.archive import (
    SEVERITY,
    Archive,
    Record,
    runs_of,
    worst,
)
from dlconform_reports.site.runs import RecordedRun

SIDES = ("producer", "consumer")


def side_of(record: Record) -> str:
    """Name the side that the framework takes in a one-sided test."""
    return SIDES[record.key.producer == REFERENCE]


def _verdict(records: list[Record]) -> Verdict:
    """Return a rule's worst verdict. A missing protocol counts only if there is nothing else."""
    return worst([record for record in records if record.key.route] or records).result.verdict


class Score:
    """Counts verdicts. Each rule counts once, by its worst verdict on any protocol and route."""

    def __init__(self, records: list[Record]) -> None:
        by_rule = group_by(records, lambda record: record.key.rule)
        self.verdicts = {rule: _verdict(found) for rule, found in by_rule.items()}
        self.counts = Counter(self.verdicts.values())
        self.passed = self.counts[Verdict.PASS]
        #: The rules that were kept by refusing every case, which those rules allow.
        self.refusing = sum(
            self.verdicts[rule] is Verdict.UNSUPPORTED and any(r.result.refused for r in found)
            for rule, found in by_rule.items()
        )
        self.kept = self.passed + self.refusing
        self.judged = self.kept + sum(n for verdict, n in self.counts.items() if verdict.accuses)
        self.cases = sum(record.result.cases for record in records)
        self.refused = sum(record.result.refused for record in records)

    @property
    def parts(self) -> list[tuple[str, int]]:
        """Each verdict that occurs, with the number of rules that have it."""
        return [(word, n) for word in words.VERDICTS if (n := self.counts[Verdict(word)])]


@dataclass(frozen=True, eq=False)
class Release:
    """The results of one release of a framework."""

    label: str
    records: list[Record]

    @cached_property
    def score(self) -> Score:
        """The counts of verdicts over all of its results."""
        return Score(self.records)

    @cached_property
    def recordings(self) -> list[RecordedRun]:
        """The runs that its results come from."""
        return runs_of(self.records)

    @property
    def complete(self) -> bool:
        """Whether every one of those runs went to its end."""
        return all(recording.complete for recording in self.recordings)

    @property
    def partial(self) -> bool:
        """Say whether some protocol or one-sided rule was selected in none of its runs."""
        missing = set.intersection(*(set(each.run.unselected) for each in self.recordings))
        return any(".pair." not in each for each in missing)

    def left_out(self, name: str) -> dict[str, str]:
        """Return the operations and routes that the latest run left out, with why."""
        target = self.recordings[0].run.targets.get(name)
        return target.left_out if target else {}

    def as_side(self, side: str) -> Score:
        """Count the verdicts of only those results in which it is on the given side."""
        return Score([record for record in self.records if side_of(record) == side])


@dataclass(frozen=True)
class VerdictChange:
    """Describes a rule whose verdict differs between releases, on the routes that changed alike."""

    rule: str
    places: list[Record]
    #: For each release, from the oldest: its result, and whether the verdict changed there.
    steps: list[tuple[Record | None, bool]]


@dataclass(frozen=True, eq=False)
class Scorecard:
    """Holds the scores of one framework on one device, for each of its releases."""

    archive: Archive
    name: str
    device: str
    #: The oldest first.
    releases: list[Release]

    @cached_property
    def shown(self) -> Release:
        """Return the newest release of which anything was measured."""
        return next((r for r in reversed(self.releases) if r.score.judged), self.releases[-1])

    @cached_property
    def not_run(self) -> int:
        """Count the rules that ran on another release, but not on the one shown."""
        rules = {rule for release in self.releases for rule in release.score.verdicts}
        return len(rules - set(self.shown.score.verdicts))

    @cached_property
    def sides(self) -> list[str]:
        """Return the sides that the release was tested on. A function only consumes."""
        return [side for side in SIDES if side in map(side_of, self.shown.records)]

    def areas(self) -> dict[str, dict[str, Score]]:
        """Return the scores of each area, by side."""
        found = group_by(self.shown.records, lambda r: self.archive.rules[r.key.rule].area)
        return {
            area: {s: Score([r for r in found[area] if side_of(r) == s]) for s in self.sides}
            for area in sorted(found, key=lambda area: words.place(area, words.AREAS))
        }

    def changes(self) -> list[VerdictChange]:
        """Return the verdicts that changed, comparing each route only with itself."""
        changes: dict[object, VerdictChange] = {}
        labels = [release.label for release in self.releases]
        for key in dict.fromkeys(r.key for release in self.releases for r in release.records):
            history = self.archive.history[key]
            if len({record.result.verdict for record in history if record.measured}) > 1:
                by_release = {record.releases[0][1]: record for record in history}
                records = [by_release.get(label) for label in labels]
                alike = key.rule, *(record and record.result.verdict for record in records)
                change = changes.setdefault(alike, VerdictChange(key.rule, [], _steps(records)))
                change.places.append(history[0])
        return sorted(changes.values(), key=_gravity)


def _gravity(change: VerdictChange) -> int:
    return min(SEVERITY[record.result.verdict] for record, _ in change.steps if record)


def _steps(records: list[Record | None]) -> list[tuple[Record | None, bool]]:
    steps, before = [], None
    for record in records:
        now = record.result.verdict if record and record.measured else before
        steps.append((record, before is not None and now != before))
        before = now
    return steps


def scorecards(archive: Archive) -> dict[str, list[Scorecard]]:
    """Return each framework's scorecards, one for each device on which it was tested alone."""
    found: dict[str, list[Scorecard]] = {name: [] for name in archive.names}
    alone = (record for record in archive.records if record.one_sided and record.releases)
    groups = group_by(alone, lambda record: (record.releases[0][0], record.key.view.device))
    for name, device in sorted(groups, key=lambda key: words.place(key[1], words.DEVICES)):
        oldest_first = sorted(groups[name, device], key=lambda record: record.ranks)
        by_release = group_by(oldest_first, lambda record: record.releases[0][1])
        releases = [Release(*each) for each in by_release.items()]
        found[name].append(Scorecard(archive, name, device, releases))
    return found
