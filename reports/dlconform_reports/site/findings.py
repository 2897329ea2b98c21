"""Follows findings across releases, and groups them by bug."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from dlconform_reports.bugs import Bug, grouped, owners_of
from dlconform_reports.model import REFERENCE, Finding, Verdict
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
        return paths.finding(self.record.result.device, self.finding.id)

    @property
    def script_path(self) -> str:
        suffix = "c" if self.finding.language == "c" else "py"
        return paths.finding(self.record.result.device, self.finding.id, suffix)

    def shows_in(self, record: Record) -> bool:
        return any(finding.id == self.finding.id for finding in record.result.findings)

    @cached_property
    def observations(self) -> list[Record]:
        return [record for record in self.records if self.shows_in(record)]

    @cached_property
    def intermittent(self) -> bool:
        found = (finding for record in self.records for finding in record.result.findings)
        return any(each.intermittent for each in found if each.id == self.finding.id)

    def _glimpsed_in(self, record: Record) -> bool:
        unconfirmed = (finding.id for finding in record.result.unconfirmed)
        return self.shows_in(record) or self.finding.id in unconfirmed

    @cached_property
    def gone(self) -> Record | None:
        """Return the first result that lacks the finding and is no older than any that has it."""
        if self.intermittent:  # A run without it proves nothing.
            return None
        clean = (r for r in reversed(self.records) if r.measured and not self._glimpsed_in(r))
        return next((r for r in clean if all(map(r.follows, self.observations))), None)


@dataclass(frozen=True, eq=False)
class FindingGroup:
    """Holds all the findings of one bug. The first represents them."""

    rule: str
    histories: list[FindingHistory]

    @property
    def lead(self) -> FindingHistory:
        return self.histories[0]

    def led_by(self, history: FindingHistory) -> Bug:
        """Return the bug with one of its findings first."""
        others = (each for each in self.histories if each is not history)
        return Bug(history.finding.bug, [(h.record.result, h.finding) for h in (history, *others)])

    @cached_property
    def owners(self) -> list[str]:
        return owners_of(self.lead.record.result, self.lead.finding)

    @cached_property
    def rules(self) -> set[str]:
        """Return its own rule, and those under which it shows in pairs."""
        return {self.rule, *(history.record.key.rule for history in self.histories)}

    @cached_property
    def keywords(self) -> list[str]:
        """Return the words by which people may search for it, besides those of its row."""
        found = [*sorted(self.rules), *(words.FEATURED.get(name, "") for name in self.owners)]
        for history in self.histories:
            result, finding = history.record.result, history.finding
            found += [finding.id, finding.bug, result.export_route, result.import_route]
            if finding.verdict is Verdict.CRASH:
                found.append(finding.actual[:100])  # It names the signal.
        return list(dict.fromkeys(filter(None, found)))

    @cached_property
    def mended_routes(self) -> list[FindingHistory]:
        """Return the routes from which it is gone, while it stays on others."""
        alone = (history for history in self.histories if history.record.one_sided)
        return [history for history in alone if history.gone and not self.lead.gone]

    def shows_in(self, releases: Collection[tuple[str, str, str]]) -> bool:
        """Say whether it was seen with one of these, each a device, a framework and a release."""
        return any(
            (record.key.view.device, *release) in releases
            for history in self.histories
            for record in history.observations
            for release in record.releases
        )

    @cached_property
    def seen_in(self) -> list[str]:
        """Return the owners' releases that show the fault, the oldest first."""
        observations = sorted(
            (r for t in self.histories for r in t.observations), key=lambda r: r.recency
        )
        found = dict.fromkeys(release for record in observations for release in record.releases)
        labels = {owner: [label for name, label in found if name == owner] for owner in self.owners}
        return [f"{owner} {', '.join(labels[owner])}" for owner in self.owners]


class FindingIndex:
    """Holds every finding of the archive, grouped by fault."""

    def __init__(self, archive: Archive) -> None:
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
        return self._by_id[record.result.device, finding.id]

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
