"""Writes the site's JSON: a summary for other programs, and the picker's answers."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dlconform_reports.bugs import owners_of
from dlconform_reports.caveats import frequency
from dlconform_reports.migration import is_old
from dlconform_reports.model import Finding
from dlconform_reports.site import paths, words
from dlconform_reports.site.archive import Archive, Record
from dlconform_reports.site.findings import FindingHistory
from dlconform_reports.site.frameworks import Scorecard
from dlconform_reports.site.outcomes import Outcomes
from dlconform_reports.site.pairs import Pair, RouteResults, VersionPair, flag_of
from dlconform_reports.site.runs import RecordedRun

FORMAT = 1
PathOf = Callable[[Pair, tuple[str, str]], str]


def summary(
    archive: Archive,
    pairs: Iterable[Pair],
    scorecards: Mapping[str, list[Scorecard]],
    histories: Iterable[FindingHistory],
) -> str:
    """Write the data file that sums up the whole site."""
    document = {
        "format": FORMAT,
        "reports": [copy.path for copy in archive.copies],
        "cells": [_cell(pair) for pair in pairs],
        "scores": [_score(each) for found in scorecards.values() for each in found],
        "findings": [_finding(history) for history in histories],
    }
    return json.dumps(document) + "\n"


def _cell(pair: Pair) -> dict[str, Any]:
    return {
        **pair.view._asdict(),
        "producer": pair.producer,
        "consumer": pair.consumer,
        "releases": dict(zip((pair.producer, pair.consumer), pair.shown.releases, strict=True)),
        "simulated": pair.view.simulated,
        "outcome": pair.shown.word,
        **_conditions(pair.shown.plain),
        "flags": pair.shown.flags,
        "page": pair.path,
    }


def _conditions(plain: Outcomes | None) -> dict[str, Any]:
    found = plain.conditional if plain else []
    rows = [{"outcome": each.outcome, "condition": each.condition} for each in found]
    return {"conditions": rows} if rows else {}


def _score(scorecard: Scorecard) -> dict[str, Any]:
    release = scorecard.shown
    return {
        "framework": scorecard.name,
        "release": release.label,
        "device": scorecard.device,
        "simulated": release.records[0].result.simulated,
        "complete": release.complete,
        "partial": release.partial,
        "rules": dict(release.score.parts),
        "page": paths.framework(scorecard.name),
    }


def _finding(history: FindingHistory) -> dict[str, Any]:
    result, finding = history.record.result, history.finding
    return {
        "id": finding.id,
        "device": result.device,
        "simulated": result.simulated,
        "rule": result.rule,
        "verdict": finding.verdict,
        "owners": owners_of(history.record.result, finding),
        "summary": finding.summary,
        "bug": finding.bug,
        "title": finding.title,
        "last_seen": dict(history.record.releases),
        "gone_in": history.gone and dict(history.gone.releases),
        "page": history.path,
    }


class Answers:
    """Writes all that was recorded for one producer and one consumer as a script.

    A page opened from a file may load a script, but may not fetch JSON.
    """

    def __init__(self, pairs: list[Pair], path_of: PathOf) -> None:
        self._pairs, self._path_of = pairs, path_of
        #: Most outcomes repeat, so routes refer to them by number.
        self._outcomes: dict[Outcomes, int] = {}

    def script(self) -> str:
        version_pairs = [
            self._version_pair(pair, each) for pair in self._pairs for each in pair.version_pairs
        ]
        outcomes = [
            [(o.outcome, o.cases, o.message, o.condition) for o in ended.all]
            for ended in self._outcomes
        ]
        first = self._pairs[0]
        arguments = [
            first.producer,
            first.consumer,
            {"versionPairs": version_pairs, "outcomes": outcomes, "fixes": self._fixes()},
        ]
        return f"receiveAnswers(...{json.dumps(arguments, separators=(',', ':'))});\n"

    def _fixes(self) -> list[dict[str, Any]]:
        """List the checked code. It belongs to two releases, whatever protocol it goes by."""
        alike: dict[str, list[str]] = defaultdict(list)
        for pair in self._pairs:
            for each in pair.version_pairs:
                where = {"device": pair.view.device, "releases": " → ".join(each.releases)}
                for kind, fix in (item for r in each.direct for item in r.result.fixes.items()):
                    alike[json.dumps({**where, **vars(fix), "inputs": len(fix.inputs)})].append(
                        kind
                    )
        return [{**json.loads(fix), "kinds": kinds} for fix, kinds in alike.items()]

    def _version_pair(self, pair: Pair, version_pair: VersionPair) -> dict[str, Any]:
        rules = {rule for route in version_pair.routes for rule in route.records}
        return {
            **pair.view._asdict(),
            "simulated": pair.view.simulated,
            "releases": " → ".join(version_pair.releases),
            "page": self._path_of(pair, version_pair.releases),
            "word": version_pair.word,
            "incomplete": "incomplete" in version_pair.flags,
            "aligned": any(is_old(each.run) for each in version_pair.recordings),
            "runs": list(by_provenance(version_pair.recordings)),
            "routes": [self._route(route, rules) for route in version_pair.routes],
        }

    def _route(self, route: RouteResults, rules: set[str]) -> dict[str, Any]:
        numbers = self._outcomes
        return {
            "name": route.name,
            "label": route.label,
            "outcomes": {
                group: {kind: numbers.setdefault(ended, len(numbers)) for kind, ended in by.items()}
                for group, by in route.outcomes.items()
            },
            "untested": {group: route.why_untested(group) for group in route.outcomes},
            "failsAlone": route.fails_alone,
            "notRun": sorted(rules - route.records.keys()),
            "findings": [
                (
                    flag,
                    _brief(f),
                    paths.finding(record.result.device, f.id),
                    _spares_none(record, f),
                )
                for record in route.records.values()
                for f in record.result.findings
                if (flag := flag_of(f))
            ],
        }


def _spares_none(record: Record, finding: Finding) -> bool:
    """Say whether a finding harms data whatever the dtype and the layout, as a race does."""
    serious = flag_of(finding) in ("wrong data", "crash")
    return serious and finding.verdict != "hazard" and record.key.rule.startswith("streams.")


def _brief(finding: Finding) -> str:
    return f"{finding.summary} ({'; '.join(filter(None, (finding.input, frequency(finding))))})"


def by_provenance(recordings: Iterable[RecordedRun]) -> dict[str, list[RecordedRun]]:
    """Group the runs that were made on one day and in one way."""
    found = defaultdict(list)
    for recording in recordings:
        found[provenance(recording)].append(recording)
    return found


def provenance(recording: RecordedRun) -> str:
    """Say when, where and how a run was made."""
    run = recording.run
    device = run.hardware or words.DEVICES.get(run.device, run.device)
    return (
        f"{recording.day}, {run.platform}, {device}, Python {run.python}, "
        f"seed {run.seed}, {run.profile} profile{run.commit and ', commit '}{run.commit[:7]}"
    )
