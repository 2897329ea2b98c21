"""Runs a device's matrix in parts that can be resumed, and compares two devices' reports."""

from __future__ import annotations

import threading
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from record import without_folders

from dlconform.engine.session import Session
from dlconform.rules.catalogue import RULES
from dlconform.settings import Settings
from dlconform.workers.process import Stopped
from dlconform.workers.specs import TestSpec
from dlconform_reports import files
from dlconform_reports.errors import BadInput
from dlconform_reports.model import Report, Result, Verdict
from dlconform_reports.wording import one_line

#: The exit status that asks for another part.
UNFINISHED = 75
#: First what only hardware can show, and last what the host has shown already.
AREAS = ("streams", "aliasing", "ownership", "writability", "layout", "dtype", "protocol")


def key(each: TestSpec | Result) -> tuple[str, ...]:
    return each.rule, each.producer, each.via, each.consumer, each.protocol, each.route


def in_turns(tests: Iterable[TestSpec]) -> list[list[TestSpec]]:
    """Group tests by area, the most telling first. Pairs wait for all one-sided rules but races."""
    turns: dict[tuple[bool, int], list[TestSpec]] = {}
    for test in tests:
        rule = RULES[test.rule]
        place = rule.side == "pair" and not rule.execution.races, AREAS.index(rule.area)
        turns.setdefault(place, []).append(test)
    return [turns[place] for place in sorted(turns)]


def run(json: Path, seconds: float, commit: str, **settings: object) -> int:
    """Add to the report what can be run in this time, and say whether it is now complete."""
    earlier = files.load(json) if json.exists() else None
    results = {key(each): each for each in earlier.results} if earlier else {}
    session = Session(Settings().updated(**settings).options())
    session.watch = lambda result: results.update({key(result): result})
    timer = threading.Timer(seconds, session.stop)
    timer.start()
    tests: list[TestSpec] = []
    try:
        with session.planned() as tests:
            this = replace(session.description(), commit=commit)
            if earlier and replace(earlier.runs[0], date=this.date) != this:
                differ = "its commit, releases, device or options differ"
                raise BadInput(f"{json} is of another run: {differ}")
            for turn in in_turns(test for test in tests if key(test) not in results):
                session.evaluate(turn)
    except (Stopped, KeyboardInterrupt):
        if not tests:
            raise BadInput("the time was up before the frameworks were loaded") from None
    finally:
        timer.cancel()
    done, part = [results[key(test)] for test in tests if key(test) in results], session.report()
    rules = (earlier.rules if earlier else {}) | part.rules
    whole = replace(part, complete=len(done) == len(tests), runs=[this], rules=rules, results=done)
    files.save(without_folders(whole), json)
    for name, why in session.broken.items():
        print(one_line(f"{name} is not tested: {why}"))
    simulated = " They are simulated." if settings["device"] == "cuda-sim" else ""
    print(f"{json} has {len(done):,} of {len(tests):,} results.{simulated}")
    return 0 if len(done) == len(tests) else UNFINISHED


def described(result: Result) -> str:
    kinds = ", ".join(sorted(finding.kind for finding in result.findings))
    return f"{result.verdict} ({kinds})" if kinds else str(result.verdict)


def compare(reports: list[Path]) -> int:
    """List the results on which two reports differ. The status is 1 if both ran one of them."""
    loaded: list[Report] = [files.load(path) for path in reports]
    for path, report in zip(reports, loaded, strict=True):
        for each in report.runs:
            releases = ", ".join(f"{name} {info.version}" for name, info in each.targets.items())
            print(one_line(f"{path}: {each.device}, {releases}"))
    first, second = ({key(each): each for each in report.results} for report in loaded)
    both = [(first[at], second[at]) for at in first if at in second]
    differing = [(a, b) for a, b in both if described(a) != described(b)]
    for a, b in differing:
        where = f"{a.rule}  {a.producer} > {a.consumer} by {a.protocol} ({a.route})"
        print(one_line(f"{where}: {described(a)} on {a.device}, {described(b)} on {b.device}"))
    unrun = sum(Verdict.SKIP in (a.verdict, b.verdict) for a, b in differing)
    print(
        f"{len(differing):,} of {len(both):,} results differ, {unrun:,} of them by a skip. "
        f"{len(first.keys() ^ second.keys()):,} more are in one report only."
    )
    return int(len(differing) > unrun)
