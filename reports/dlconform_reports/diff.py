"""Finds what changed between two reports."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from dlconform_reports.baseline import versions_in
from dlconform_reports.changes import (
    BugName,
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
from dlconform_reports.coverage import (
    Coverage,
    cases_of,
    is_unsteady,
    lacks_coverage,
    other_generator,
)
from dlconform_reports.grouping import group_by
from dlconform_reports.judgement import FINDINGS, TROUBLE, troubles
from dlconform_reports.migration import is_old, old_rules
from dlconform_reports.model import Key, Report, Result, Run, Verdict
from dlconform_reports.states import ResultState, comes_and_goes, own_findings


@dataclass(frozen=True)
class Diff:
    """Holds the changes from one report to another."""

    old: Report
    new: Report
    changes: list[Change]
    compared: int
    #: Why the new report may hide a regression.
    troubles: list[str]

    @property
    def status(self) -> int:
        """The exit status: trouble comes first, and then any unexcused change for the worse."""
        if self.troubles:
            return TROUBLE
        grave = (c for c in self.changes if c.kind in (Kind.REGRESSION, Kind.SUITE))
        return FINDINGS if any(not change.excused for change in grave) else 0

    @property
    def notes(self) -> list[str]:
        """Say so if the reports come from different releases of dlconform, or of Hypothesis."""
        generators = ([run.hypothesis for run in r.runs] for r in (self.old, self.new))
        notes = list(other_generator(*generators))
        old, new = ({run.dlconform for run in r.runs} - {""} for r in (self.old, self.new))
        if old == new or not (old and new):
            return notes
        was, now = (", ".join(sorted(each)) for each in (old, new))
        return [f"Note that the suite changed, from dlconform {was} to {now}.", *notes]


def diff(old: Report, new: Report) -> Diff:
    """Compare two reports, leaving out what only one of them selected."""
    earlier = group_by(old.results, lambda result: result.key)
    changes: list[Change | None] = []
    compared = 0
    for result in new.results:
        run = new.runs[result.run]
        if candidates := earlier.get(result.key):
            before = max(candidates, key=lambda each: _likeness(old.runs[each.run], run))
            changes.append(_change(before, old.runs[before.run], result, run))
            compared += 1
        elif result.route and old.complete:
            changes.append(_arrival(old, result, run))
    changes += [*_departures(old, new), *_framework_changes(old, new)]
    problems = [
        *troubles(new),
        *(["The reports have no result in common."] if not compared else []),
    ]
    return Diff(old, new, [_counted(change) for change in changes if change], compared, problems)


def _counted(change: Change) -> Change:
    """Excuse a change of the suite unless it brings a finding, which may be a real new fault."""
    return (
        replace(change, excused=True)
        if change.kind is Kind.SUITE and not change.findings
        else change
    )


def _likeness(one: Run, other: Run) -> tuple[object, ...]:
    """Score how alike two runs are, so that merged reports are compared like with like."""
    same_versions = sum(other.targets.get(name) == info for name, info in one.targets.items())
    same_python = one.python.split(".")[:2] == other.python.split(".")[:2]
    same_machine = one.platform == other.platform, one.hardware == other.hardware
    return *same_machine, same_python, same_versions, one.date


def _prior(key: Key, old_run: Run, run: Run) -> Prior:
    """Describe the suite and the versions that the old run had."""
    return Prior(
        "was",
        ResultState(),
        other_suite=len({old_run.dlconform, run.dlconform} - {""}) > 1,
        same_versions=versions_in(old_run, key.frameworks) == versions_in(run, key.frameworks),
    )


def _change(before: Result, old_run: Run, result: Result, run: Run) -> Change | None:
    coverage = Coverage.of(before, old_run, unsteady=is_unsteady(result))
    if coverage is not None and lacks_coverage(before, old_run):
        coverage = replace(coverage, accepted=frozenset(result.covered))
    # The old result is seen with the new run's roles, so that a change of roles alone is no change.
    state = ResultState.of(before, run)
    bugs = {finding.id: BugName.of(finding) for finding in before.findings}
    prior = replace(_prior(result.key, old_run, run), state=state, coverage=coverage, bugs=bugs)
    if change := compare(prior, result, run):
        return change
    if not (text := _minor_change(before, old_run, result, run)):
        return None
    return Change(Kind.OTHER, result.key, text, result, excused=of_partner(result.key, run))


def _minor_change(before: Result, old_run: Run, result: Result, run: Run) -> str:
    """Describe a difference that is neither for the better nor for the worse."""
    shown = {finding.id for finding in result.findings}
    if away := sorted(f.id for f in before.findings if comes_and_goes(f) and f.id not in shown):
        return f"the intermittent {', '.join(away)} did not show this time"
    if _signature(before) != _signature(result):
        return f"was {before.verdict}, now {result.verdict}, with other findings or owners"
    same_cases = cases_of(old_run) == cases_of(run) and before.cases == result.cases
    if same_cases and before.refused != result.refused:
        return f"{result.refused} of {result.cases} cases are refused, and {before.refused} were"
    return ""


def _signature(result: Result) -> tuple[object, ...]:
    return result.verdict, {(f.id, f.verdict, f.owner) for f in result.findings}


def _arrival(old: Report, result: Result, run: Run) -> Change | None:
    """Describe a result that the old report lacks, unless it lacks it only by its selection."""
    own = tuple(own_findings(result, run))
    bugs = tuple(map(BugName.of, own))
    if old_run := next((each for each in old.runs if each.covers(result.key)), None):
        kind = Kind.REGRESSION if own else Kind.OTHER
        text = f"a new route, with {result.verdict}"
        change = Change(kind, result.key, text, result, own, bugs=bugs)
        return attributed(change, _prior(result.key, old_run, run))
    if own and any(_predates(each, result.key, run) for each in old.runs):
        text = f"the old report does not have this rule, which gives {result.verdict}"
        return Change(Kind.SUITE, result.key, text, result, own, excused=True, bugs=bugs)
    return None


def _predates(old_run: Run, key: Key, run: Run) -> bool:
    """Tell whether a rule is new, as far as a run's version and selection show."""
    existing = old_rules() if is_old(old_run) else [*old_run.rules, *old_run.unselected]
    otherwise_selected = replace(old_run, rules=[key.rule]).covers(key)
    return _prior(key, old_run, run).other_suite and key.rule not in existing and otherwise_selected


def _departures(old: Report, new: Report) -> Iterator[Change]:
    """Yield the changes for old results that the new report lacks."""
    present = {result.key for result in new.results}
    gone = {r.key: r for r in old.results if r.route and r.key not in present and new.complete}
    for key, result in gone.items():
        old_run = old.runs[result.run]
        if run := next((run for run in new.runs if run.covers(key)), None):
            change = lost_route(key, run, f"was {result.verdict}, and the route is gone")
            if result.verdict is not Verdict.PASS and not result.covered:
                change = replace(change, kind=Kind.OTHER)
            yield attributed(change, _prior(key, old_run, run))
        elif result.findings and any(_predates(each, key, old_run) for each in new.runs):
            text = f"was {result.verdict}, and the new report does not have this rule"
            yield Change(Kind.SUITE, key, text)


def _framework_changes(old: Report, new: Report) -> Iterator[Change]:
    for run in new.runs:
        for name in (name for name in run.targets if _tells_left_out(run, name)):
            runs = [r for r in old.runs if r.device == run.device and _tells_left_out(r, name)]
            if old_run := max(runs, key=lambda each: _likeness(each, run), default=None):
                prior = _prior(framework_key(name, run), old_run, run)
                for change in left_out_changes(name, old_run.targets[name].left_out, run):
                    yield attributed(change, prior)


def _tells_left_out(run: Run, name: str) -> bool:
    return name in run.targets and not run.targets[name].error and not is_old(run)
