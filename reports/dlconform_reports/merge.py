"""Joins shards into their run, and runs into one report."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace

from dlconform_reports.errors import BadInput
from dlconform_reports.model import FORMAT, Report, Result, Run


@dataclass(frozen=True)
class _Part:
    source: str
    run: Run
    results: list[Result]


def merge(reports: Sequence[tuple[str, Report]]) -> Report:
    """Merge reports. Each comes with the name that error messages use for it."""
    groups: list[list[_Part]] = []
    parts = list(_parts(reports))
    for part in parts:
        group = next((each for each in groups if _belong_together(each[0], part)), None)
        if group is None:
            groups.append([part])
        else:
            group.append(part)
    joined = [_join(group, parts) if group[0].run.shard else group[0] for group in groups]
    results = [replace(r, run=at) for at, part in enumerate(joined) for r in part.results]
    rules = {id: rule for _, report in reports for id, rule in report.rules.items()}
    complete = all(report.complete for _, report in reports)
    return Report(FORMAT, complete, [part.run for part in joined], rules, results)


def _parts(reports: Sequence[tuple[str, Report]]) -> Iterable[_Part]:
    for source, report in reports:
        for at, run in enumerate(report.runs):
            yield _Part(source, run, [replace(r, run=0) for r in report.results if r.run == at])


def _belong_together(one: _Part, other: _Part) -> bool:
    """Tell whether these are shards of one run, or one run that was given twice."""
    if one.run.shard and other.run.shard:
        return one.run.part[1] == other.run.part[1] and not _differences(one.run, other.run)
    return (one.run, one.results) == (other.run, other.results)


def _differences(one: Run, other: Run) -> list[str]:
    names = (each.name for each in fields(Run) if each.name not in ("date", "shard", "positions"))
    different = [name for name in names if getattr(one, name) != getattr(other, name)]
    # The order of the targets decides which of them stands in the middle of a trio.
    return different or (["order of targets"] if list(one.targets) != list(other.targets) else [])


def _join(shards: list[_Part], everything: list[_Part]) -> _Part:
    first, count = shards[0], shards[0].run.part[1]
    for index in range(1, count + 1):
        found = [shard.source for shard in shards if shard.run.part[0] == index]
        if len(found) > 1:
            raise BadInput(f"shard {index}/{count} is in both {found[0]} and {found[1]}")
        if not found:
            raise BadInput(_missing(first, (index, count), everything))
    placed: list[tuple[int, Result]] = []
    for shard in shards:
        if len(shard.run.positions) != len(shard.results):
            raise BadInput(f"{shard.source} does not have one position for each of its results")
        placed += zip(shard.run.positions, shard.results, strict=True)
    placed.sort(key=lambda pair: pair[0])
    run = replace(first.run, shard="", positions=[], date=max(each.run.date for each in shards))
    return _Part(first.source, run, [result for _, result in placed])


def _missing(present: _Part, part: tuple[int, int], everything: list[_Part]) -> str:
    message = "shard {}/{} is missing".format(*part) + f" from the run in {present.source}"
    if stranger := next((each for each in everything if each.run.part == part), None):
        what = ", ".join(_differences(present.run, stranger.run))
        message += f". The one in {stranger.source} differs from it in: {what}"
    return message
