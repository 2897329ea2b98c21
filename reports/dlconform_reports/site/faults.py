"""Findings followed across releases, and grouped by what has to be mended."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from dlconform_reports.causes import causes
from dlconform_reports.model import BOTH, FORMAT, REFERENCE, Finding, Report
from dlconform_reports.site import paths
from dlconform_reports.site.archive import SEVERITY, Archive, Record
from dlconform_reports.site.pairs import Pair, flag_of


@dataclass(frozen=True, eq=False)
class Trail:
    """One finding, and every result that could have shown it."""

    #: As it was last seen.
    record: Record
    finding: Finding
    #: The most recent releases first.
    history: list[Record]

    @property
    def path(self) -> str:
        return paths.finding(self.record.result.device, self.finding.id)

    @property
    def script_path(self) -> str:
        return paths.finding(self.record.result.device, self.finding.id, "py")

    def shows_in(self, record: Record) -> bool:
        return any(finding.id == self.finding.id for finding in record.result.findings)

    @cached_property
    def sightings(self) -> list[Record]:
        return [record for record in self.history if self.shows_in(record)]

    @cached_property
    def gone(self) -> Record | None:
        """The first result without it that is no older, in any framework, than any with it."""
        clean = (r for r in reversed(self.history) if r.measured and not self.shows_in(r))
        return next((r for r in clean if all(map(r.follows, self.sightings))), None)


@dataclass(frozen=True, eq=False)
class Fault:
    """One cause, with every finding that comes of it. The first stands for them all."""

    rule: str
    trails: list[Trail]

    @property
    def lead(self) -> Trail:
        return self.trails[0]

    @cached_property
    def owners(self) -> list[str]:
        return owners(self.lead.record, self.lead.finding)

    @cached_property
    def seen_in(self) -> list[str]:
        """The owners' releases in which it shows, oldest first."""
        sightings = sorted((r for t in self.trails for r in t.sightings), key=lambda r: r.recency)
        found = dict.fromkeys(release for record in sightings for release in record.releases)
        labels = {owner: [label for name, label in found if name == owner] for owner in self.owners}
        return [f"{owner} {', '.join(labels[owner])}" for owner in self.owners]


def owners(record: Record, finding: Finding) -> list[str]:
    return sorted(dict(record.releases)) if finding.owner == BOTH else [finding.owner]


class Faults:
    def __init__(self, archive: Archive) -> None:
        self.trails = _trails(archive)
        #: Those that are still there come first, and of those the worst.
        self.all = _faults(self.trails)
        self._by_id: dict[tuple[str, str], Fault] = {}
        self._by_route: dict[object, list[Fault]] = defaultdict(list)
        for fault in self.all:
            for trail in fault.trails:
                self._by_id[trail.record.result.device, trail.finding.id] = fault
                for record in trail.sightings if trail.record.one_sided else ():
                    slot = record.slot
                    place = slot.view, slot.route, slot.producer == REFERENCE, *record.releases
                    self._by_route[place].append(fault)

    def behind(self, record: Record, finding: Finding) -> Fault:
        return self._by_id[record.result.device, finding.id]

    def latent_in(self, pair: Pair) -> list[Fault]:
        """What can harm on the pair's routes, though only a one-sided rule has shown it."""
        lineup, found = pair.shown, []
        ends = zip((pair.producer, pair.consumer), lineup.releases, strict=True)
        for imports, release in enumerate(ends):
            for route in lineup.routes:
                found += self._by_route.get((pair.view, route.ends[imports], imports, release), [])
        shown = {self.behind(r, finding) for r in lineup.records for finding in r.result.findings}
        latent = (f for f in dict.fromkeys(found) if f not in shown and flag_of(f.lead.finding))
        return sorted(latent, key=lambda fault: SEVERITY[fault.lead.finding.verdict])


def _trails(archive: Archive) -> list[Trail]:
    found: dict[tuple[str, str], Trail] = {}
    for history in archive.history.values():
        for record in history:
            for finding in record.result.findings:
                found.setdefault(
                    (record.result.device, finding.id), Trail(record, finding, history)
                )
    return list(found.values())


def _faults(trails: Iterable[Trail]) -> list[Fault]:
    by_device: dict[str, dict[int, Trail]] = defaultdict(dict)
    for trail in trails:
        by_device[trail.record.result.device][id(trail.finding)] = trail
    found = []
    for known in by_device.values():
        results = {id(trail.record): trail.record.result for trail in known.values()}
        for cause in causes(Report(FORMAT, True, [], {}, list(results.values()))):
            if members := [known[id(each)] for _, each in cause.findings if id(each) in known]:
                found.append(Fault(cause.rule, sorted(members, key=_precedence)))
    return sorted(found, key=lambda f: (*_precedence(f.lead)[1:], f.owners, f.rule))


def _precedence(trail: Trail) -> tuple[bool, bool, int]:
    return bool(trail.finding.cause), bool(trail.gone), SEVERITY[trail.finding.verdict]
