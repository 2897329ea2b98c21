"""Finds what changed between two reports."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from dlconform_reports.changes import Change, Kind, ResultState, compare, own_findings
from dlconform_reports.judgement import FINDINGS, TROUBLE, troubles
from dlconform_reports.model import Key, Report, Result, Run, Verdict


@dataclass(frozen=True)
class Diff:
    old: Report
    new: Report
    changes: list[Change]
    compared: int
    #: Why the new report may hide a regression.
    troubles: list[str]

    @property
    def status(self) -> int:
        if self.troubles:
            return TROUBLE
        return FINDINGS if any(change.kind is Kind.REGRESSION for change in self.changes) else 0


def diff(old: Report, new: Report) -> Diff:
    """Compare two reports, leaving out what only one of them selected."""
    earlier: dict[Key, list[Result]] = defaultdict(list)
    for result in old.results:
        earlier[result.key].append(result)
    changes: list[Change | None] = []
    compared = 0
    for result in new.results:
        run = new.runs[result.run]
        if candidates := earlier.get(result.key):
            before = max(candidates, key=lambda each: _likeness(old.runs[each.run], run))
            changes.append(_change(before, old.runs[before.run], result, run))
            compared += 1
        elif result.route and old.complete and any(r.covers(result.key) for r in old.runs):
            changes.append(_arrival(result, run))
    changes += _departures(old, new)
    problems = [*troubles(new), *["The reports have no result in common."] * (not compared)]
    return Diff(old, new, [change for change in changes if change], compared, problems)


def _likeness(one: Run, other: Run) -> tuple[object, ...]:
    """Score how alike two runs are, so that merged reports are compared like with like."""
    same_versions = sum(other.targets.get(name) == info for name, info in one.targets.items())
    same_python = one.python.split(".")[:2] == other.python.split(".")[:2]
    same_machine = one.platform == other.platform, one.hardware == other.hardware
    return *same_machine, same_python, same_versions, one.date


def _change(before: Result, old_run: Run, result: Result, run: Run) -> Change | None:
    if _signature(before) != _signature(result):
        # Both by the new run's roles, so that a change of roles alone is no change.
        change = compare(ResultState.of(before, run), result, run, "was")
        text = f"was {before.verdict}, now {result.verdict}, with other findings or owners"
        excused = bool(run.partners & set(result.key.frameworks))
        return change or Change(Kind.OTHER, result.key, text, result, excused=excused)
    # Other cases may end otherwise, with nothing changed in the framework.
    same_cases = (old_run.seed, old_run.profile) == (run.seed, run.profile)
    details = list(_details(before, result)) if same_cases else []
    return Change(Kind.OTHER, result.key, "; ".join(details), result) if details else None


def _signature(result: Result) -> tuple[object, ...]:
    return result.verdict, {(f.id, f.verdict, f.owner) for f in result.findings}


def _details(before: Result, result: Result) -> Iterator[str]:
    for facet in (facet for facet in before.outcomes if facet in result.outcomes):
        was, now = (sorted(o.outcome for o in r.outcomes[facet]) for r in (before, result))
        if was != now:
            yield f"{facet} was {' or '.join(was)}, now {' or '.join(now)}"
    if before.cases == result.cases and before.refused != result.refused:
        yield f"{result.refused} of {result.cases} cases are refused, and {before.refused} were"


def _arrival(result: Result, run: Run) -> Change:
    own = tuple(own_findings(result, run))
    kind = Kind.REGRESSION if own else Kind.OTHER
    return Change(kind, result.key, f"a new route, with {result.verdict}", result, own)


def _departures(old: Report, new: Report) -> Iterator[Change]:
    present = {result.key for result in new.results}
    gone = {r.key: r for r in old.results if r.route and r.key not in present and new.complete}
    for key, result in gone.items():
        if run := next((run for run in new.runs if run.covers(key)), None):
            excused = bool(run.partners & set(key.frameworks))
            lost = result.verdict is Verdict.PASS and not excused
            text = f"was {result.verdict}, and the route is gone"
            yield Change(Kind.REGRESSION if lost else Kind.OTHER, key, text, excused=excused)
