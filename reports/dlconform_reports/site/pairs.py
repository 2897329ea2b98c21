"""A producer and a consumer, by one protocol on one device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from dlconform_reports.model import Finding, Omission, OmissionKind, Verdict
from dlconform_reports.site import outcomes, paths, words
from dlconform_reports.site.archive import Archive, Record, View, recordings_of
from dlconform_reports.site.outcomes import HARMFUL, RECORDERS, Fate
from dlconform_reports.site.recordings import Recording

_FLAGS = {
    Verdict.CRASH: "crash",
    Verdict.TIMEOUT: "crash",
    Verdict.FAIL: "fail",
    Verdict.HAZARD: "hazard",
}


@dataclass(frozen=True)
class Route:
    name: str
    #: By rule.
    records: dict[str, Record]

    @cached_property
    def fates(self) -> dict[str, dict[str, Fate]]:
        """By what the rule varies, and then by the kind of array."""
        return {
            group: outcomes.fates(self.records[rule].result) if rule in self.records else {}
            for group, rule in RECORDERS.items()
        }

    @property
    def label(self) -> str:
        return next(iter(self.records.values())).route_label

    @property
    def ends(self) -> tuple[str, str]:
        """Return the producer's entry point and the consumer's."""
        result = next(iter(self.records.values())).result
        return result.export_route, result.import_route

    @property
    def plain(self) -> Fate | None:
        return self.fates["layout"].get("compact") or self.fates["dtype"].get("float32")

    def why_untested(self, group: str) -> str:
        record = self.records.get(RECORDERS[group])
        if record is None:
            return "the rule was not run"
        if record.result.verdict is Verdict.ERROR:
            return "dlconform or an adapter went wrong"
        if not self.fates[group] and record.result.reason:
            return record.result.reason
        if left_out := "; ".join(filter(None, map(_cases_of, record.result.left_out))):
            return f"the producer has no such array, or it is among {left_out}"
        return "the producer has no such array, or the route cannot take it"


def _cases_of(omission: Omission) -> str:
    """Name the cases of an omission that can take a whole kind of array out of a rule."""
    if omission.why is OmissionKind.FAILS_ALONE:
        return f"what fails alone: {', '.join(omission.features)}"
    if omission.why is OmissionKind.NOT_SIMULATED:
        return f"{omission.cases} of the cases, since the simulation lacks {omission.detail}"
    return ""


@dataclass(frozen=True)
class Row:
    """The kinds of array that fare alike, and how they fare on each route."""

    kinds: list[str]
    fates: tuple[Fate | None, ...]


@dataclass(frozen=True, eq=False)
class Lineup:
    """The results of one release of the producer with one release of the consumer."""

    releases: tuple[str, str]
    records: list[Record]

    @cached_property
    def direct(self) -> list[Record]:
        return [record for record in self.records if not record.slot.via]

    @cached_property
    def routes(self) -> list[Route]:
        """The usual route comes first: it is the one that every rule takes."""
        found: dict[str, dict[str, Record]] = defaultdict(dict)
        for record in self.direct:
            if record.slot.route:
                found[record.slot.route][record.slot.rule] = record
        return sorted((Route(*each) for each in found.items()), key=lambda r: -len(r.records))

    @cached_property
    def recordings(self) -> list[Recording]:
        return recordings_of(self.records)

    @cached_property
    def plain(self) -> Fate | None:
        return self.routes[0].plain if self.routes else None

    @cached_property
    def word(self) -> str:
        """What becomes of a plain array on the usual route, or why that is not known."""
        if self.plain:
            return self.plain.word
        measured = [record for record in self.direct if record.measured]
        if not measured:
            return "skipped"
        return "not recorded" if self.routes else "no route"

    @cached_property
    def flags(self) -> list[str]:
        found = {flag for record in self.direct for flag in _flags(record)}
        return [flag for flag in words.FLAGS if flag in found]

    def findings(self) -> list[list[tuple[Record, Finding]]]:
        """Worst first, each with the routes on which it shows alike."""
        found: dict[object, list[tuple[Record, Finding]]] = defaultdict(list)
        for record in self.records:
            for each in record.result.findings:
                key = record.slot.rule, each.summary, each.verdict, each.owner, each.cause
                found[key].append((record, each))
        return sorted(found.values(), key=lambda alike: alike[0][1].verdict.rank)

    def troubles(self) -> dict[str, list[str]]:
        """The kinds of array that come to harm on some route, by outcome."""
        found: dict[str, list[str]] = {word: [] for word in (*HARMFUL, "writable", "narrowed")}
        for by_kind in (by_kind for route in self.routes for by_kind in route.fates.values()):
            for kind, fate in by_kind.items():
                if fate.word in found and kind not in found[fate.word]:
                    found[fate.word].append(kind)
        return {word: kinds for word, kinds in found.items() if kinds}

    def columns(self) -> dict[int, list[Route]]:
        """Routes that fare alike share a column, which is known by the place of the first."""
        fates = [route.fates for route in self.routes]
        columns: dict[int, list[Route]] = defaultdict(list)
        for route in self.routes:
            columns[fates.index(route.fates)].append(route)
        return dict(columns)

    def rows(self, group: str) -> list[Row]:
        """Dtypes are many, so those that fare alike share a row."""
        rows: dict[object, Row] = {}
        by_route = [route.fates[group] for route in self.routes]
        for kind in outcomes.in_order(group, (kind for fates in by_route for kind in fates)):
            fates = tuple(each.get(kind) for each in by_route)
            key = tuple(map(_gist, fates)) if group == "dtype" else kind
            rows.setdefault(key, Row([], fates)).kinds.append(kind)
        return list(rows.values())


def _gist(fate: Fate | None) -> object:
    if fate is None or fate.varies:
        return fate
    return fate.word, fate.outcomes[0].message


def _flags(record: Record) -> Iterator[str | None]:
    result = record.result
    yield from map(flag_of, result.findings)
    if any(each.outcome == "narrowed" for found in result.outcomes.values() for each in found):
        yield "narrows"
    if result.verdict is Verdict.ERROR:
        yield "error"
    if not record.recording.complete:
        yield "incomplete"


def flag_of(finding: Finding) -> str | None:
    stale = finding.kind == "stale" and finding.verdict is Verdict.FAIL
    if stale or finding.kind.startswith("wrong-"):
        return "wrong data"
    return _FLAGS.get(finding.verdict)


@dataclass(frozen=True, eq=False)
class Pair:
    view: View
    producer: str
    consumer: str
    #: The one that the matrix shows comes first.
    lineups: list[Lineup]

    @property
    def shown(self) -> Lineup:
        return self.lineups[0]

    @property
    def path(self) -> str:
        return paths.pair(self.producer, self.consumer, *self.view)


def pairs(archive: Archive) -> dict[tuple[View, str, str], Pair]:
    found: dict[tuple[View, str, str], dict[tuple[str, str], list[Record]]] = defaultdict(dict)
    for record in archive.records:
        slot = record.slot
        if not record.one_sided and slot.view in archive.views:
            lineups = found[slot.view, slot.producer, slot.consumer]
            lineups.setdefault(record.ends, []).append(record)
    every = {key: _pair(archive, *key, lineups) for key, lineups in found.items()}
    # Two frameworks that met only through a third may have no way to meet by this protocol.
    return {key: pair for key, pair in every.items() if pair.shown.direct}


def _pair(
    archive: Archive,
    view: View,
    producer: str,
    consumer: str,
    found: dict[tuple[str, str], list[Record]],
) -> Pair:
    def preference(lineup: Lineup) -> tuple[object, ...]:
        """A run of a few rules must not empty a cell that older releases can fill."""
        ranks = tuple(map(archive.rank, (producer, consumer), lineup.releases))
        known = lineup.word not in ("skipped", "not recorded"), lineup.word != "skipped"
        return known, bool(lineup.direct), sum(ranks), lineup.recordings[0].when, ranks

    lineups = [Lineup(*each) for each in found.items()]
    return Pair(view, producer, consumer, sorted(lineups, key=preference, reverse=True))
