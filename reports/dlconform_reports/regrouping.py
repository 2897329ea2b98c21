"""Files the findings that an update adds or changes under their bugs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dlconform_reports.entries import Entry
from dlconform_reports.known_bugs import KnownBug, joined, state_of
from dlconform_reports.model import Finding, Result, Run
from dlconform_reports.states import ResultState, worst


@dataclass(frozen=True)
class Observed:
    """Holds the state that one result should have in the file, and the runs that showed it."""

    #: Its key, versions and remarks. It is the old entry, if there was one.
    entry: Entry
    state: ResultState
    seen: Sequence[tuple[Result, Run]]
    #: Whether the runs disagreed, so that it holds for exactly the entry's versions.
    is_pinned: bool = False

    @property
    def findings(self) -> dict[str, Finding]:
        """Return each finding as the first run has it, with its worst verdict in any."""
        found: dict[str, Finding] = {}
        for finding in (finding for result, _ in self.seen for finding in result.findings):
            first = found.setdefault(finding.id, finding)
            found[finding.id] = replace(first, verdict=worst([first.verdict, finding.verdict]))
        return found

    def parts(self) -> Iterator[tuple[str, ResultState, Entry]]:
        """Yield the bug and the state of each finding, and what the file has said of it."""
        old = {id: part for part in reversed(self.entry.parts) for id in part.state.findings}
        shown, affects = self.findings, dict(self.state.affects)
        unsteady = dict(self.state.intermittent)
        for id in sorted(self.state.findings):
            part = old.get(id) or replace(self.entry, **(_NO_REMARKS if old else {}))
            bug = shown[id].bug if id in shown else part.bug.id if part.bug else id
            verdict = unsteady.get(id) or shown.get(id, part.state).verdict
            yield bug, state_of(id, verdict, affects.get(id), intermittent=id in unsteady), part


_NO_REMARKS: dict[str, Any] = {"reason": "", "issue": ""}


@dataclass
class Regrouping:
    """Holds the bugs of a file as they are to be. The old ones keep their places in the list."""

    bugs: list[KnownBug]
    #: For each place in that list, the old entries whose findings have moved there.
    origins: dict[int, list[Entry]] = field(default_factory=lambda: defaultdict(list))

    def drop(self, gone: Iterable[Entry]) -> None:
        """Take these findings out of their bugs."""
        parts = set(gone)
        self.bugs = [
            replace(bug, findings=tuple(each for each in bug.findings if each not in parts))
            for bug in self.bugs
        ]

    def add(self, observed: Observed, titles: Mapping[str, str]) -> None:
        """Put each finding of a result under its bug, with the remarks that it had."""
        for id, state, old in observed.parts():
            title = titles.get(id) or (old.bug.title if old.bug else old.key.rule)
            versions = observed.entry.versions if observed.is_pinned else old.versions
            at = self._place(KnownBug(id, title, versions=versions), observed)
            bug = self.bugs[at]
            reason, issue = (
                ours if theirs in ours else joined([ours, theirs])
                for ours, theirs in ((bug.reason, old.reason), (bug.issue, old.issue))
            )
            findings = (*bug.findings, bug.entry(old.key, state))
            self.bugs[at] = replace(bug, findings=findings, reason=reason, issue=issue)
            self.origins[at].append(old)

    def _place(self, wanted: KnownBug, observed: Observed) -> int:
        """Find the bug's table for these versions, or add one."""
        key = observed.entry.key
        for at, bug in enumerate(self.bugs):
            ranged = Entry(key, observed.state, versions=bug.versions_for(key))
            # A bug that spreads within the range that the user gave it stays in that table.
            spreads = not wanted.versions and all(ranged.holds_in(run) for _, run in observed.seen)
            if bug.id == wanted.id and (ranged.versions == wanted.versions or spreads):
                return at
        self.bugs.append(wanted)
        return len(self.bugs) - 1
