"""The site's JSON: a summary for other programs, and the answers that the picker loads."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from typing import Any

from dlconform_reports.site import paths, words
from dlconform_reports.site.archive import Archive
from dlconform_reports.site.faults import Trail, owners
from dlconform_reports.site.frameworks import Standing
from dlconform_reports.site.outcomes import Fate
from dlconform_reports.site.pairs import Lineup, Pair, Route, flag_of
from dlconform_reports.site.recordings import Recording

FORMAT = 1


def summary(
    archive: Archive,
    pairs: Iterable[Pair],
    standings: Mapping[str, list[Standing]],
    trails: Iterable[Trail],
) -> str:
    document = {
        "format": FORMAT,
        "reports": [copy.path for copy in archive.copies],
        "cells": [_cell(pair) for pair in pairs],
        "scores": [_score(each) for found in standings.values() for each in found],
        "findings": [_finding(trail) for trail in trails],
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
        "flags": pair.shown.flags,
        "page": pair.path,
    }


def _score(standing: Standing) -> dict[str, Any]:
    release = standing.shown
    return {
        "framework": standing.name,
        "release": release.label,
        "device": standing.device,
        "simulated": release.records[0].result.simulated,
        "complete": release.complete,
        "rules": dict(release.score.parts),
        "page": paths.framework(standing.name),
    }


def _finding(trail: Trail) -> dict[str, Any]:
    result, finding = trail.record.result, trail.finding
    return {
        "id": finding.id,
        "device": result.device,
        "simulated": result.simulated,
        "rule": result.rule,
        "verdict": finding.verdict,
        "owners": owners(trail.record, finding),
        "summary": finding.summary,
        "last_seen": dict(trail.record.releases),
        "gone_in": trail.gone and dict(trail.gone.releases),
        "page": trail.path,
    }


class Answers:
    """All that was recorded for one producer and one consumer, as a script.

    A page opened from a file may load a script, but may not fetch JSON.
    """

    def __init__(self, pairs: list[Pair]) -> None:
        self._pairs = pairs
        #: Most fates repeat, so routes refer to them by number.
        self._fates: dict[Fate, int] = {}

    def script(self) -> str:
        lineups = [self._lineup(pair, each) for pair in self._pairs for each in pair.lineups]
        fates = [[(o.outcome, o.cases, o.message) for o in fate.outcomes] for fate in self._fates]
        first = self._pairs[0]
        arguments = [first.producer, first.consumer, {"lineups": lineups, "fates": fates}]
        return f"receiveAnswers(...{json.dumps(arguments, separators=(',', ':'))});\n"

    def _lineup(self, pair: Pair, lineup: Lineup) -> dict[str, Any]:
        return {
            **pair.view._asdict(),
            "simulated": pair.view.simulated,
            "releases": " → ".join(lineup.releases),
            "page": pair.path,
            "word": lineup.word,
            "incomplete": "incomplete" in lineup.flags,
            "runs": list(map(provenance, lineup.recordings)),
            "routes": list(map(self._route, lineup.routes)),
        }

    def _route(self, route: Route) -> dict[str, Any]:
        numbers = self._fates
        return {
            "name": route.name,
            "label": route.label,
            "fates": {
                group: {kind: numbers.setdefault(fate, len(numbers)) for kind, fate in by.items()}
                for group, by in route.fates.items()
            },
            "untested": {group: route.why_untested(group) for group in route.fates},
            "findings": [
                (flag, f"{f.summary} ({f.input})", paths.finding(record.result.device, f.id))
                for record in route.records.values()
                for f in record.result.findings
                if (flag := flag_of(f))
            ],
        }


def provenance(recording: Recording) -> str:
    run = recording.run
    device = run.hardware or words.DEVICES.get(run.device, run.device)
    return (
        f"{recording.day}, {run.platform}, {device}, Python {run.python}, "
        f"seed {run.seed}, {run.profile} profile"
    )
