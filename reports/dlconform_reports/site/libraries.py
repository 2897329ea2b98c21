"""Says where each bug stands in a library's newest release."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from dlconform_reports.bugs import owners_of
from dlconform_reports.grouping import group_by
from dlconform_reports.model import SIMULATED, Verdict
from dlconform_reports.site.archive import SEVERITY, Archive, Record
from dlconform_reports.site.findings import FindingGroup, FindingHistory, FindingIndex
from dlconform_reports.site.frameworks import Scorecard

State = Literal["open", "fixed", "refused", "untested"]


@dataclass(frozen=True, eq=False)
class Standing:
    """Describes one bug of one library."""

    fault: FindingGroup
    name: str
    state: State
    #: The findings that the state rests on. The first represents them.
    histories: list[FindingHistory]
    #: The first release in which their tests passed, or refused every case.
    since: str = ""

    @property
    def lead(self) -> FindingHistory:
        """The finding that represents the bug."""
        return self.histories[0]

    @property
    def simulated(self) -> bool:
        """Whether that finding comes from the simulated CUDA library."""
        return self.lead.record.result.device == SIMULATED

    @cached_property
    def worst(self) -> Verdict:
        """Return the worst verdict of its findings. A pair may crash on what only fails alone."""
        return min((each.finding.verdict for each in self.histories), key=SEVERITY.__getitem__)

    @property
    def is_serious(self) -> bool:
        """Whether its worst verdict is a hazard or worse."""
        return self.worst.rank <= Verdict.HAZARD.rank


class Libraries:
    """Holds the standing of every bug, for each library that has it."""

    def __init__(
        self, archive: Archive, faults: FindingIndex, scorecards: Mapping[str, list[Scorecard]]
    ) -> None:
        self._archive = archive
        #: The newest release that was tested alone, by library and device.
        self.newest = {(c.name, c.device): c.shown.label for cs in scorecards.values() for c in cs}
        found = [self._standing(f, *each) for f in faults.all for each in _by_owner(f).items()]
        # Reports of different ages may group the same findings under different bugs.
        still = {(s.name, id) for s in found if s.state == "open" for id in s.fault.bug_ids}
        found = [
            each
            for each in found
            if each.state == "open" or not any((each.name, b) in still for b in each.fault.bug_ids)
        ]
        found.sort(key=_order)
        self._of = group_by(found, lambda each: each.name)
        #: Each bug once, as it stands with its first owner that still has it.
        self._by_fault: dict[FindingGroup, Standing] = {}
        for each in sorted(found, key=lambda s: (s.state != "open", s.name not in s.fault.owners)):
            self._by_fault.setdefault(each.fault, each)
        self.all = self.among(faults.all)

    def of(self, name: str, *states: State, simulated: bool = False) -> list[Standing]:
        """List a library's bugs that are in one of these states, the worst first."""
        return [s for s in self._of.get(name, ()) if s.state in states and s.simulated == simulated]

    def among(self, faults: Iterable[FindingGroup]) -> list[Standing]:
        """List the standings of some bugs: the open ones first, and of those the worst."""
        return sorted(filter(None, map(self._by_fault.get, faults)), key=_order)

    def fixes(self, name: str) -> dict[str, list[Standing]]:
        """List what each release has mended, from the newest release."""
        mended = self.of(name, "fixed", "refused")
        releases = sorted({s.since for s in mended}, key=lambda r: -self._archive.rank(name, r))
        return {release: [s for s in mended if s.since == release] for release in releases}

    def _standing(self, fault: FindingGroup, name: str, own: list[FindingHistory]) -> Standing:
        def rank(record: Record) -> int:
            return self._archive.rank(name, record.recording.release(name))

        tested = self.newest.get((name, own[0].record.result.device))
        paired = (rank(record) for each in own for record in each.records if record.measured)
        newest = self._archive.rank(name, tested) if tested else max(paired, default=0)
        if current := [each for each in own if max(map(rank, each.observations)) >= newest]:
            return Standing(fault, name, "open", current)
        roots = [each for each in own if not each.finding.cause] or own
        clean = [each.gone for each in roots if each.gone]
        last_seen = max(rank(record) for each in own for record in each.observations)
        if len(clean) < len(roots) or max(map(rank, clean)) <= last_seen:
            return Standing(fault, name, "untested", own)
        passed = all(each.result.verdict is Verdict.PASS for each in clean)
        since = max(clean, key=rank).recording.release(name)
        return Standing(fault, name, "fixed" if passed else "refused", own, since)


def _order(each: Standing) -> tuple[bool, bool, int, int]:
    severities = SEVERITY[each.worst], SEVERITY[each.lead.finding.verdict]
    return each.state != "open", each.simulated, *severities


def _by_owner(fault: FindingGroup) -> dict[str, list[FindingHistory]]:
    found = defaultdict(list)
    for history in fault.histories:
        for name in owners_of(history.record.result, history.finding):
            found[name].append(history)
    return found
