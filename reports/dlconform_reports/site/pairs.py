"""Gathers the results of one producer and one consumer, by one protocol on one device."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from dlconform_reports.grouping import group_by
from dlconform_reports.model import Finding, Omission, OmissionKind, Verdict
from dlconform_reports.outcomes import HARMFUL, plain_words
from dlconform_reports.site import paths, words
from dlconform_reports.site.archive import Archive, Record, View, runs_of
from dlconform_reports.site.outcomes import RECORDERS, Outcomes, by_kind, in_order
from dlconform_reports.site.runs import RecordedRun

_FLAGS = {
    Verdict.CRASH: "crash",
    Verdict.TIMEOUT: "crash",
    Verdict.FAIL: "fail",
    Verdict.HAZARD: "hazard",
}


@dataclass(frozen=True)
class RouteResults:
    """The results of one route between two frameworks."""

    name: str
    #: By rule.
    records: dict[str, Record]

    @cached_property
    def outcomes(self) -> dict[str, dict[str, Outcomes]]:
        """Return the outcomes by group (dtype, layout or read-only), and then by kind of array."""
        return {
            group: by_kind(self.records[rule].result) if rule in self.records else {}
            for group, rule in RECORDERS.items()
        }

    @property
    def label(self) -> str:
        """The route's name as readers are shown it."""
        return next(iter(self.records.values())).route_label

    @property
    def ends(self) -> tuple[str, str]:
        """Return the producer's entry point and the consumer's."""
        result = next(iter(self.records.values())).result
        return result.export_route, result.import_route

    @property
    def plain(self) -> Outcomes | None:
        """What became of an ordinary array: a compact one, or else one of float32."""
        return self.outcomes["layout"].get("compact") or self.outcomes["dtype"].get("float32")

    def why_untested(self, group: str) -> str:
        """Say why the route has no outcome for some array of a group."""
        record = self.records.get(RECORDERS[group])
        if record is None:
            return "the rule was not run"
        if record.result.verdict is Verdict.ERROR:
            return "dlconform or an adapter went wrong"
        if not self.outcomes[group] and record.result.reason:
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
    """A row holds the kinds of array that end alike, and their outcomes on each route."""

    kinds: list[str]
    outcomes: tuple[Outcomes | None, ...]


@dataclass(frozen=True, eq=False)
class VersionPair:
    """Holds the results of one release of the producer with one release of the consumer."""

    releases: tuple[str, str]
    records: list[Record]

    @cached_property
    def direct(self) -> list[Record]:
        """The results in which no third framework stands between the two."""
        return [record for record in self.records if not record.key.via]

    @cached_property
    def routes(self) -> list[RouteResults]:
        """Return the routes, starting with the usual one, which every rule takes."""
        found: dict[str, dict[str, Record]] = defaultdict(dict)
        for record in self.direct:
            if record.key.route:
                found[record.key.route][record.key.rule] = record
        return sorted(
            (RouteResults(*each) for each in found.items()), key=lambda r: -len(r.records)
        )

    @property
    def has_outcomes(self) -> bool:
        """Tell whether any route has a result of a rule that records outcomes."""
        return any(rule in route.records for route in self.routes for rule in RECORDERS.values())

    @cached_property
    def rules_run(self) -> int:
        """The number of rules that ran at least one case directly between the two."""
        return len({record.key.rule for record in self.direct if record.result.cases})

    @cached_property
    def recordings(self) -> list[RecordedRun]:
        """The runs that its results come from."""
        return runs_of(self.records)

    @cached_property
    def plain(self) -> Outcomes | None:
        """What became of an ordinary array on the usual route."""
        return self.routes[0].plain if self.routes else None

    @cached_property
    def word(self) -> str:
        """Say what becomes of a plain array on the usual route, or why that is not known."""
        if self.plain:
            return self.plain.word
        if self.routes and not self.has_outcomes and self._sought_outcomes:
            return "no usual route"
        if not any(record.measured for record in self.direct):
            return "skipped"
        return "not recorded" if self.routes else "no route"

    @property
    def _sought_outcomes(self) -> bool:
        """Tell whether a whole run had the rule about layouts, which takes any usual route."""
        runs = (each.run for each in runs_of(self.direct) if each.complete)
        return any(RECORDERS["layout"] in run.rules for run in runs)

    @cached_property
    def headline(self) -> str:
        """Return `word`, with any better outcomes that a plain array has under other conditions."""
        if self.plain and self.plain.conditional:
            return " or ".join(plain_words(self.plain.all))
        return self.word

    @cached_property
    def flags(self) -> list[str]:
        """The flags that any direct result has earned, in the order in which they are shown."""
        found = {flag for record in self.direct for flag in _flags(record)}
        return [flag for flag in words.FLAGS if flag in found]

    def findings(self) -> list[list[tuple[Record, Finding]]]:
        """Return the findings, the worst first, each with the routes on which it shows alike."""
        found: dict[object, list[tuple[Record, Finding]]] = defaultdict(list)
        for record in self.records:
            for each in record.result.findings:
                key = record.key.rule, each.summary, each.verdict, each.owner, each.cause
                found[key].append((record, each))
        return sorted(found.values(), key=lambda alike: alike[0][1].verdict.rank)

    def troubles(self) -> dict[str, list[str]]:
        """Return the kinds of array that come to harm on some route, by outcome."""
        found: dict[str, list[str]] = {word: [] for word in (*HARMFUL, "writable", "narrowed")}
        for group in (group for route in self.routes for group in route.outcomes.values()):
            for kind, ended in group.items():
                if ended.word in found and kind not in found[ended.word]:
                    found[ended.word].append(kind)
        return {word: kinds for word, kinds in found.items() if kinds}

    def columns(self) -> dict[int, list[RouteResults]]:
        """Group the routes that have the same outcomes, under the index of the first."""
        tables = [route.outcomes for route in self.routes]
        return group_by(self.routes, lambda route: tables.index(route.outcomes))

    def rows(self, group: str) -> list[Row]:
        """Return the rows of one group. Dtypes are many, so those that end alike share a row."""
        rows: dict[object, Row] = {}
        by_route = [route.outcomes[group] for route in self.routes]
        for kind in in_order(group, (kind for tables in by_route for kind in tables)):
            row = tuple(each.get(kind) for each in by_route)
            key = tuple(map(_gist, row)) if group == "dtype" else kind
            rows.setdefault(key, Row([], row)).kinds.append(kind)
        return list(rows.values())


def _gist(ended: Outcomes | None) -> object:
    if ended is None or ended.varies:
        return ended
    return ended.word, ended.all[0].message, ended.all[0].condition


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
    """Give the words with which a pair's cell warns of a finding, if it does."""
    stale = finding.kind == "stale" and finding.verdict is Verdict.FAIL
    if stale or finding.kind.startswith("wrong-"):
        return "wrong data"
    return _FLAGS.get(finding.verdict)


@dataclass(frozen=True, eq=False)
class Pair:
    """The results from one producer to one consumer, in each pair of their releases."""

    view: View
    producer: str
    consumer: str
    #: The one that its page shows comes first.
    version_pairs: list[VersionPair]
    #: The releases that its page shows, if those are not the newest.
    older: tuple[str, ...] = ()

    @property
    def shown(self) -> VersionPair:
        """The pair of releases that the pair's stable page is about."""
        return self.version_pairs[0]

    def others(self, archive: Archive) -> list[VersionPair]:
        """Return the releases that its page does not show, from the newest."""

        def ranks(each: VersionPair) -> list[int]:
            return [*map(archive.rank, (self.producer, self.consumer), each.releases)]

        return sorted(self.version_pairs[1:], key=ranks, reverse=True)

    @property
    def path(self) -> str:
        """The path of the pair's page."""
        return paths.pair(self.producer, self.consumer, *self.view, *self.older)

    def showing(self, releases: tuple[str, str]) -> Pair | None:
        """Return the pair with these releases first, or None if they were not run together."""
        if self.shown.releases == releases:
            return self
        ordered = sorted(self.version_pairs, key=lambda each: each.releases != releases)
        if ordered[0].releases != releases or not ordered[0].direct:
            return None
        return replace(self, version_pairs=ordered, older=releases)


def pairs(archive: Archive) -> dict[tuple[View, str, str], Pair]:
    """Gather the archive's records by view, producer and consumer."""
    found: dict[tuple[View, str, str], dict[tuple[str, str], list[Record]]] = defaultdict(dict)
    for record in archive.records:
        key = record.key
        if not record.one_sided and key.view in archive.views:
            version_pairs = found[key.view, key.producer, key.consumer]
            version_pairs.setdefault(record.ends, []).append(record)
    every = {key: _pair(archive, *key, version_pairs) for key, version_pairs in found.items()}
    # Two frameworks that met only through a third may have no way to meet by this protocol.
    return {key: pair for key, pair in every.items() if pair.shown.direct}


def _pair(
    archive: Archive,
    view: View,
    producer: str,
    consumer: str,
    found: dict[tuple[str, str], list[Record]],
) -> Pair:
    def preference(version_pair: VersionPair) -> tuple[object, ...]:
        """Prefer releases with an outcome, so that a run of a few rules empties no cell."""
        ranks = tuple(map(archive.rank, (producer, consumer), version_pair.releases))
        known = version_pair.word not in ("skipped", "not recorded"), version_pair.word != "skipped"
        return known, bool(version_pair.direct), sum(ranks), version_pair.recordings[0].when, ranks

    version_pairs = [VersionPair(*each) for each in found.items()]
    return Pair(view, producer, consumer, sorted(version_pairs, key=preference, reverse=True))
