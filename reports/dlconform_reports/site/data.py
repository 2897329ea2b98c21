"""Writes the site's JSON: a summary for other programs, and the picker's answers."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, cast

from dlconform_reports.bugs import owners_of
from dlconform_reports.grouping import group_by
from dlconform_reports.migration import is_old
from dlconform_reports.model import SIMULATED, Finding
from dlconform_reports.site import paths, words
from dlconform_reports.site.answers import ArrayRecord, Exchange, Way
from dlconform_reports.site.archive import Archive, Record, runs_of
from dlconform_reports.site.findings import FindingHistory
from dlconform_reports.site.frameworks import Scorecard
from dlconform_reports.site.outcomes import Outcomes
from dlconform_reports.site.pairs import Pair, flag_of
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


class PickerScript:
    """Writes all that was recorded for one producer and one consumer as a script.

    A page opened from a file may load a script, but may not fetch JSON.
    """

    def __init__(self, exchanges: list[Exchange], path_of: PathOf) -> None:
        self._exchanges, self._path_of = exchanges, path_of
        #: Most entries repeat, so ways refer to them by number.
        self._entries: dict[tuple[object, ...], int] = {}

    def text(self) -> str:
        """Return the JavaScript that hands the answers to the page."""
        first, exchanges = self._exchanges[0], [*map(self._exchange, self._exchanges)]
        entries = [
            [gist, [[o.outcome, o.cases, o.message, o.condition] for o in outcomes], *rest]
            for gist, outcomes, *rest in cast("Iterable[Any]", self._entries)
        ]
        arguments = first.producer, first.consumer, {"exchanges": exchanges, "entries": entries}
        return f"receiveAnswers(...{json.dumps(arguments, separators=(',', ':'))});\n"

    def _exchange(self, exchange: Exchange) -> dict[str, Any]:
        pairs = sorted(exchange.pairs, key=lambda pair: not pair.shown.routes)
        return {
            "device": exchange.device,
            "simulated": exchange.device == SIMULATED,
            "releases": " → ".join(exchange.releases),
            "weight": exchange.weight,
            "routeless": exchange.routeless,
            "page": self._path_of(pairs[0], exchange.releases) if pairs else "",
            "ways": [self._way(exchange, way) for way in exchange.ways],
        }

    def _way(self, exchange: Exchange, way: Way) -> dict[str, Any]:
        arrays: dict[str, dict[str, int]] = defaultdict(dict)
        for (form, dtype), entry in way.entries.items():
            arrays[form][dtype] = self._number(entry)
        records = way.route.records.values() if way.route else ()
        runs = [exchange.recording] if exchange.recording and not way.route else runs_of(records)
        described = {
            "arrays": arrays,
            "runs": list(by_provenance(runs)),
            "incomplete": not all(each.complete for each in runs),
            "aligned": any(is_old(each.run) for each in runs),
            "races": [
                (finding.summary, paths.finding(exchange.device, finding.id))
                for record in records
                for finding in record.result.findings
                if _spares_none(record, finding)
            ],
        }
        if way.pair and way.route:
            described |= {"protocol": way.pair.view.protocol, "route": way.route.name}
            described |= {"label": way.route.label}
            described |= {"page": self._path_of(way.pair, exchange.releases)}
        return described

    def _number(self, entry: ArrayRecord) -> int:
        key: tuple[object, ...] = entry.gist, entry.outcomes
        if answer := entry.answer:
            fix = answer.fix and (answer.fix.code, answer.fix.outcome, tuple(answer.fix.notes))
            key += (answer.type, answer.make, answer.code, tuple(answer.notes), fix)
        return self._entries.setdefault(key, len(self._entries))


def _spares_none(record: Record, finding: Finding) -> bool:
    """Say whether a finding harms data whatever the dtype and the layout, as a race does."""
    serious = flag_of(finding) in ("wrong data", "crash")
    return serious and finding.verdict != "hazard" and record.key.rule.startswith("streams.")


def by_provenance(recordings: Iterable[RecordedRun]) -> dict[str, list[RecordedRun]]:
    """Group the runs that were made on one day and in one way."""
    return group_by(recordings, provenance)


@lru_cache(maxsize=1024)
def provenance(recording: RecordedRun) -> str:
    """Say when, where and how a run was made."""
    run = recording.run
    device = run.hardware or words.DEVICES.get(run.device, run.device)
    return (
        f"{recording.day}, {run.platform}, {device}, Python {run.python}, "
        f"seed {run.seed}, {run.profile} profile{run.commit and ', commit '}{run.commit[:7]}"
    )
