"""Follows findings across releases, and groups them by bug."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from dlconform_reports.bugs import Bug, bugs, grouped, owners_of
from dlconform_reports.markdown import bug_report
from dlconform_reports.model import REFERENCE, Finding, Tier, Verdict
from dlconform_reports.site import paths, words
from dlconform_reports.site.archive import SEVERITY, Archive, Record
from dlconform_reports.site.pairs import Pair, flag_of


@dataclass(frozen=True, eq=False)
class FindingHistory:
    """Holds one finding, and every result that could have shown it."""

    #: As it was last seen.
    record: Record
    finding: Finding
    #: The most recent releases first.
    records: list[Record]

    @property
    def path(self) -> str:
        """The path of the finding's page."""
        return paths.finding(self.record.result.device, self.finding.id)

    @property
    def script_path(self) -> str:
        """The path of the finding's script, which is in C or in Python."""
        suffix = "c" if self.finding.language == "c" else "py"
        return paths.finding(self.record.result.device, self.finding.id, suffix)

    def shows_in(self, record: Record) -> bool:
        """Say whether a result has this finding."""
        return any(finding.id == self.finding.id for finding in record.result.findings)

    @cached_property
    def observations(self) -> list[Record]:
        """The results that have this finding."""
        return [record for record in self.records if self.shows_in(record)]

    @cached_property
    def intermittent(self) -> bool:
        """Whether any run saw it fail only some of the time."""
        found = (finding for record in self.records for finding in record.result.findings)
        return any(each.intermittent for each in found if each.id == self.finding.id)

    def _glimpsed_in(self, record: Record) -> bool:
        unconfirmed = (finding.id for finding in record.result.unconfirmed)
        return self.shows_in(record) or self.finding.id in unconfirmed

    @cached_property
    def gone(self) -> Record | None:
        """Return the first result that shows the finding to be gone from a later release."""
        if self.intermittent:  # A run without it proves nothing.
            return None
        clean = (r for r in reversed(self.records) if _is_clean(r) and not self._glimpsed_in(r))
        return next((r for r in clean if all(self._repeats(r, o) for o in self.observations)), None)

    def _repeats(self, later: Record, seen: Record) -> bool:
        """Say whether a test of newer releases had the case that once showed the finding."""
        ours, theirs = later.recording, seen.recording
        same_suite = len({(each.run.dlconform, each.run.commit) for each in (ours, theirs)}) == 1
        same_cases = (ours.run.profile, ours.run.seed) == (theirs.run.profile, theirs.run.seed)
        same_cases &= later.result.tier in (Tier.FULL, seen.result.tier)
        omitted, before = ({e.why for e in r.result.left_out} for r in (later, seen))
        return (
            later.follows(seen)
            and (same_suite or ours.when > theirs.when)
            # Only a fixed case is sure to come again under another seed or profile.
            and (same_cases or bool(self.finding.affects))
            and omitted <= before
        )


def _is_clean(record: Record) -> bool:
    """Say whether a test passed, or ran and had every case refused."""
    result = record.result
    refuses = result.verdict is Verdict.UNSUPPORTED and result.refused > 0
    return refuses or result.verdict is Verdict.PASS


@dataclass(frozen=True, eq=False)
class FindingGroup:
    """Holds all the findings of one bug. The first represents them."""

    rule: str
    histories: list[FindingHistory]

    @property
    def lead(self) -> FindingHistory:
        """The finding that represents the bug."""
        return self.histories[0]

    @cached_property
    def bug_ids(self) -> set[str]:
        """Return the ids under which any report has filed its findings."""
        return {
            finding.bug
            for history in self.histories
            for record in history.observations
            for finding in record.result.findings
            if finding.id == history.finding.id
        }

    @cached_property
    def owners(self) -> list[str]:
        """The names of the libraries at fault."""
        return owners_of(self.lead.record.result, self.lead.finding)

    @cached_property
    def rules(self) -> set[str]:
        """Return its own rule, and those under which it shows in pairs."""
        return {self.rule, *(history.record.key.rule for history in self.histories)}

    @cached_property
    def links(self) -> dict[str, list[str]]:
        """Return the distinct addresses of upstream reports, and of pages that document it."""
        found = [history.finding for history in self.histories]
        return {
            "known upstream": [*dict.fromkeys(each.upstream for each in found)],
            "documented": [*dict.fromkeys(each.documented for each in found)],
        }

    @cached_property
    def keywords(self) -> list[str]:
        """Return the words by which people may search for it, besides those of its row."""
        found = [*sorted(self.rules), *(words.TITLES.get(name, "") for name in self.owners)]
        for history in self.histories:
            finding = history.finding
            found += [finding.id, finding.bug, finding.kind, *history.record.route_label.split()]
            if not finding.cause:
                found += finding.title.replace("`", "").split()
            if finding.stderr or finding.kind == Verdict.CRASH:
                found += finding.actual[:100].split()  # It names the signal.
        return list(dict.fromkeys(filter(None, found)))

    def seen_in(self, name: str) -> list[str]:
        """Return the releases of a library that show the bug, the oldest first."""
        return [release for _, release in sorted(self._releases[name])]

    @cached_property
    def _releases(self) -> dict[str, set[tuple[int, str]]]:
        found = defaultdict(set)
        for record in (each for history in self.histories for each in history.observations):
            for (name, release), rank in zip(record.releases, record.ranks, strict=True):
                found[name].add((rank, release))
        return found


class FindingIndex:
    """Holds every finding of the archive, grouped by fault."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self._bugs: dict[str, dict[str, Bug]] = {}
        self.histories = _histories(archive)
        #: Those that are still there come first, and of those the worst.
        self.all = _faults(self.histories)
        self._by_id: dict[tuple[str, str], FindingGroup] = {}
        self._by_route: dict[object, list[FindingGroup]] = defaultdict(list)
        for fault in self.all:
            for history in fault.histories:
                self._by_id[history.record.result.device, history.finding.id] = fault
                for record in history.observations if history.record.one_sided else ():
                    key = record.key
                    place = key.view, key.route, key.producer == REFERENCE, *record.releases
                    self._by_route[place].append(fault)

    def behind(self, record: Record, finding: Finding) -> FindingGroup:
        """Return the bug that a finding of a result belongs to."""
        return self._by_id[record.result.device, finding.id]

    def issue(self, history: FindingHistory, *, plainest: bool = False) -> str:
        """Write what `show --issue` prints for a finding, or with `plainest` for its bug."""
        path, located = history.record.recording.path, (history.record.result, history.finding)
        report = next(copy.report for copy in self._archive.copies if copy.path == path)
        if path not in self._bugs:
            self._bugs[path] = {bug.id: bug for bug in bugs(report)}
        bug = self._bugs[path][history.finding.bug]
        result, finding = bug.plainest if plainest else located
        bug = bug.led_by(result, finding)
        return bug_report(bug, report.runs[result.run], self._archive.rules[result.rule])

    def flags_of(self, pair: Pair) -> list[str]:
        """Return the pair's own flags, and one for a fault that reaches every consumer."""
        leads = (fault.lead for fault in self.latent_in(pair))
        exports = (lead.finding for lead in leads if lead.record.key.consumer == REFERENCE)
        harmful = any(each.verdict != "hazard" and flag_of(each) != "fail" for each in exports)
        return [*pair.shown.flags, *(["bad export"] if harmful else [])]

    def latent_in(self, pair: Pair) -> list[FindingGroup]:
        """Return the harmful faults on the pair's routes that only one-sided rules have shown."""
        version_pair, found = pair.shown, []
        ends = zip((pair.producer, pair.consumer), version_pair.releases, strict=True)
        for imports, release in enumerate(ends):
            for route in version_pair.routes:
                found += self._by_route.get((pair.view, route.ends[imports], imports, release), [])
        shown = {
            self.behind(r, finding) for r in version_pair.records for finding in r.result.findings
        }
        latent = (f for f in dict.fromkeys(found) if f not in shown and flag_of(f.lead.finding))
        return sorted(latent, key=lambda fault: SEVERITY[fault.lead.finding.verdict])


def _histories(archive: Archive) -> list[FindingHistory]:
    found: dict[tuple[str, str], FindingHistory] = {}
    for records in archive.history.values():
        for record in records:
            for finding in record.result.findings:
                found.setdefault(
                    (record.result.device, finding.id), FindingHistory(record, finding, records)
                )
    return list(found.values())


def _faults(histories: Iterable[FindingHistory]) -> list[FindingGroup]:
    by_device: dict[str, dict[int, FindingHistory]] = defaultdict(dict)
    for history in histories:
        by_device[history.record.result.device][id(history.finding)] = history
    found = []
    for known in by_device.values():
        runs = {id(each.record.recording): each.record.recording.run for each in known.values()}
        located = ((history.record.result, history.finding) for history in known.values())
        for bug in grouped(located, runs.values()):
            members = [known[id(each)] for _, each in bug.findings]
            found.append(FindingGroup(bug.rule, sorted(members, key=_precedence)))
    return sorted(found, key=lambda f: (*_precedence(f.lead)[1:], f.owners, f.rule))


def _precedence(history: FindingHistory) -> tuple[bool, bool, int]:
    return bool(history.finding.cause), bool(history.gone), SEVERITY[history.finding.verdict]
