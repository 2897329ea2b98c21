"""Compares results with an expectations file: with its entries, and with its baseline."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from dlconform_reports import baseline_toml, disk, entries, files, known_bugs, toml
from dlconform_reports.baseline import Baseline, RouteRecord, record_for, route_key, versions_in
from dlconform_reports.changes import (
    Change,
    Kind,
    Prior,
    attributed,
    compare,
    framework_key,
    left_out_changes,
    lost_route,
    of_partner,
)
from dlconform_reports.coverage import Coverage, lacks_coverage, other_generator
from dlconform_reports.entries import Entry, Vocabulary, entry_key
from dlconform_reports.grouping import group_by
from dlconform_reports.known_bugs import KnownBug, combined
from dlconform_reports.migration import OLD_PROTOCOLS, is_old
from dlconform_reports.model import Key, Report, Result, Run, Verdict
from dlconform_reports.states import ResultState

FORMAT = 2


@dataclass
class Expectations:
    """Holds the contents of an expectations file."""

    path: Path
    format: int
    #: The [[expect]] tables, each of which says all about one result.
    tables: list[Entry]
    bugs: list[KnownBug]
    unsupported: list[Entry]
    baseline: Baseline

    def __post_init__(self) -> None:
        parts = [*(each for bug in self.bugs for each in bug.findings), *self.unsupported]
        self.entries = [*self.tables, *parts]
        #: Every range of versions that some entry names.
        self.ranges = tuple(dict.fromkeys(r for entry in self.entries for r in entry.versions))
        keys = [*self.baseline.routes, *(entry.key for entry in self.entries)]
        #: The protocols that the file's author can have known.
        self._protocols = {"", *OLD_PROTOCOLS, *(key.protocol for key in keys)}
        self._tables, self._parts = _by_key(self.tables), _by_key(parts)

    @property
    def finding_ids(self) -> set[str]:
        """The ids of the findings that any entry lists."""
        return {id for entry in self.entries for id in entry.state.findings}

    def entry_for(self, key: Key, run: Run) -> Entry | None:
        """Return what the file expects of a result. A word on some versions beats one on all."""
        table, parts = (
            [each for each in found.get(entry_key(key), ()) if each.holds_in(run)]
            for found in (self._tables, self._parts)
        )
        if table and (table[0].versions or not any(part.versions for part in parts)):
            return table[0]
        return combined(parts) if parts else None

    def is_sole(self, table: Entry) -> bool:
        """Tell whether an [[expect]] table is all that the file says of its result."""
        return self._tables.get(table.key) == [table] and table.key not in self._parts

    def coverage_of(self, result: Result, run: Run) -> Coverage | None:
        """Return the coverage to record for a result, allowing for intermittent findings."""
        if result.via:  # Such tests are many, and the pairs in them are recorded already.
            return None
        entry = self.entry_for(result.key, run)
        return Coverage.of(result, run, unsteady=bool(entry and entry.state.intermittent))

    def departure(self, result: Result, run: Run) -> Change | None:
        """Return how a result differs from what the file expects, if it does."""
        if result.verdict is Verdict.ERROR:  # It is never expected, and has its own exit status.
            return None
        entry, record = self.entry_for(result.key, run), self._route_record(result.key, run)
        state = entry.state if entry else ResultState()
        if result.verdict is Verdict.SKIP and not (entry and result.route):
            state = ResultState(Verdict.SKIP)  # A skip needs no entry, but it may lose coverage.
        coverage = record.by_rule.get(result.rule) if record else None
        prior = replace(self._prior(result.key, run), state=state, coverage=coverage)
        prior = replace(prior, bugs=entry.bugs if entry else {})
        change = compare(prior, result, run)
        return change and replace(change, key=entry_key(change.key))

    def unmatched(self, run: Run, keys: Iterable[Key]) -> Iterator[Entry]:
        """Yield the entries that the run selected, but that match none of its result `keys`."""
        met = {key for key in keys if key.route}
        routed = {entry_key(key._replace(route="")) for key in met}
        for key in dict.fromkeys(entry.key for entry in self.entries):
            due = run.covers(key) if key.route else key in routed
            if due and key not in met and (entry := self.entry_for(key, run)):
                yield entry

    def leftovers(self, run: Run, keys: Iterable[Key]) -> Iterator[Change]:
        """Yield the departures that belong to no result of a run that has results for `keys`."""
        met = set(keys)
        for entry in self.entries:
            if entry.obsolete:
                yield Change(Kind.SUITE, entry.key, "there is no such rule now", excused=True)
        for entry in self.unmatched(run, met):
            now = "there is no such result" if entry.key.route else "now there is a route"
            excused = not entry.key.route and of_partner(entry.key, run)
            text = f"expected {entry.state.verdict}, but {now}"
            change = Change(Kind.UNMATCHED, entry.key, text, excused=excused)
            change = replace(change, bugs=tuple(entry.bugs.values()))
            yield attributed(change, self._prior(entry.key, run))
        yield from self._lost_routes(run, met)
        yield from self._framework_changes(run)

    def notes(self, report: Report) -> Iterator[str]:
        """Say what the file cannot tell about a report. None of this fails a run."""
        for suite in {run.dlconform: 0 for run in report.runs if self.baseline.is_other_suite(run)}:
            yield (
                f"Note that the suite changed: the file is from dlconform {self.baseline.suite}, "
                f"and this run is from {suite}."
            )
        yield from self.other_generators(report)
        if count := sum(self._is_unrecorded(r, report.runs[r.run]) for r in report.results):
            yield (
                f"The file has no record of what {count:,} of the results cover, "
                "so it would not notice a loss there."
            )

    def other_generators(self, report: Report) -> Iterator[str]:
        """Say so if the report's cases were drawn by another Hypothesis than the file's."""
        return other_generator(self.baseline.hypothesis, [run.hypothesis for run in report.runs])

    def _is_unrecorded(self, result: Result, run: Run) -> bool:
        record = self._route_record(result.key, run)
        known = record is not None and result.rule in record.by_rule
        return not known and not lacks_coverage(result, run) and bool(self.coverage_of(result, run))

    def _route_record(self, key: Key, run: Run) -> RouteRecord | None:
        return record_for(self.baseline.routes.get(route_key(key), ()), run, self.ranges)

    def _prior(self, key: Key, run: Run) -> Prior:
        """Describe the suite and the versions that the file's word on a test comes from."""
        new = "rule" if key.route and key.rule not in self.baseline.rules else ""
        new = new if key.protocol in self._protocols else "protocol"
        return Prior(
            "expected",
            ResultState(),
            other_suite=bool(new) or self.baseline.is_other_suite(run),
            new=new,
            same_versions=all(self._is_unchanged(name, run) for name in key.frameworks),
        )

    def _is_unchanged(self, name: str, run: Run) -> bool:
        records = self.baseline.frameworks.get(framework_key(name, run), ())
        return any(record.versions == versions_in(run, [name]) for record in records)

    def _lost_routes(self, run: Run, met: Collection[Key]) -> Iterator[Change]:
        for route in self.baseline.routes:
            record = self._route_record(route, run)
            for key in (route._replace(rule=rule) for rule in (record.by_rule if record else ())):
                if key not in met and run.covers(key) and not self.entry_for(key, run):
                    change = lost_route(key, run, "lost coverage, since the route is gone")
                    yield attributed(change, self._prior(key, run))

    def _framework_changes(self, run: Run) -> Iterator[Change]:
        for name, info in run.targets.items():
            key = framework_key(name, run)
            records = self.baseline.frameworks.get(key, ())
            if records and info.error:
                yield lost_route(key, run, "lost coverage, since it no longer loads")
            elif (record := record_for(records, run, self.ranges)) and not is_old(run):
                for change in left_out_changes(name, record.left_out, run):
                    yield attributed(change, self._prior(key, run))


def _by_key(found: Iterable[Entry]) -> dict[Key, list[Entry]]:
    return group_by(sorted(found, key=lambda entry: not entry.versions), lambda entry: entry.key)


def load(path: Path, vocabulary: Vocabulary) -> Expectations:
    """Read an expectations file, or raise BadInput with its path."""
    with disk.reading(path):
        return parse(toml.read(path), vocabulary, path)


def parse(text: str, vocabulary: Vocabulary, path: Path = Path()) -> Expectations:
    """Read the text of an expectations file, or raise BadInput."""
    data = toml.parse(text)
    files.check_format(data, FORMAT)
    entries.check_keys(data, ["format"], ["bug", "expect", *baseline_toml.TABLES])
    baseline, unsupported = baseline_toml.parse(data)
    unsupported = [
        replace(each, obsolete=bool(each.key.route) and each.key.rule not in vocabulary.rules)
        for each in unsupported
    ]
    tables = entries.parse(text, data.get("expect", []), vocabulary, baseline.rules)
    bugs = known_bugs.parse(text, data.get("bug", []), vocabulary, baseline.rules)
    return Expectations(path, data["format"], tables, bugs, unsupported, baseline)
