"""Words the outcome of checking a package's recorded calls."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from dlconform.functions.wording import failure
from dlconform.recording.log import Log
from dlconform.recording.replay import dotted
from dlconform_reports.bugs import Bug, bugs
from dlconform_reports.grouping import group_by
from dlconform_reports.model import Report, Verdict
from dlconform_reports.wording import counted, one_line

#: So many functions are shown in full, and so many are named in one list.
_IN_FULL, _MOST_NAMED = 10, 30


def faulty_functions(report: Report, mildest: Verdict) -> dict[str, list[Bug]]:
    """List the faults of this level or worse, by function, the worst first."""
    found = (bug for bug in bugs(report) if bug.verdict.rank <= mildest.rank)
    return group_by(found, lambda bug: bug.owner)


def details(faulty: Mapping[str, Sequence[Bug]]) -> Iterator[tuple[str, str]]:
    """Yield the name of each of the first faulty functions, with its faults and a script."""
    return ((name, failure(found)) for name, found in [*faulty.items()][:_IN_FULL])


def fault_line(name: str, found: Sequence[Bug]) -> str:
    """Describe a faulty function in one line."""
    finding = found[0].first[1]
    more = f", and {counted(len(found) - 1, 'more fault')}" if len(found) > 1 else ""
    return one_line(f"{finding.verdict.upper()} {name}: {finding.summary} [{finding.input}]{more}")


def tally(report: Report, log: Log, faulty: int) -> str:
    """Count what was checked."""
    checked = {result.consumer for result in report.results if result.cases}
    calls = sum(len(each.chosen()) for at, each in log.functions.items() if dotted(at) in checked)
    cases = sum(result.cases for result in report.results)
    functions = f"{len(checked):,} of {counted(len(log.functions), 'public function')}"
    return (
        f"{faulty:,} faulty. Checked {functions}, on {counted(calls, 'call')} in {cases:,} layouts."
    )


def remarks(report: Report | None, log: Log, faulty: Mapping[str, object]) -> Iterator[str]:
    """Yield a paragraph for each kind of warning, and for each reason not to check something."""
    groups: dict[str, list[str]] = defaultdict(list)
    for name, found in faulty_functions(report, Verdict.WARN).items() if report else ():
        if name not in faulty:
            groups[f"Warning, {found[0].first[1].summary}"].append(name)
    for result in report.select(verdict=Verdict.ERROR) if report else ():
        groups[f"Not checked under {result.rule}, since dlconform went wrong"].append(
            f"{result.consumer} ({result.reason})"
        )
    for name, info in report.runs[0].targets.items() if report else ():
        for warning in info.warnings:
            groups[warning[0].upper() + warning[1:]].append(name)
    for location, calls in sorted(log.functions.items()):
        for why, count in calls.left_out.items():
            groups[f"Not recorded, calls that {why}"].append(f"{dotted(location)} ({count:,})")
        if not calls.kept and not calls.left_out:
            groups["Not checked, since no call with a plain array was seen"].append(
                dotted(location)
            )
    for heading, names in groups.items():
        more = [f"and {len(names) - _MOST_NAMED:,} more"] if len(names) > _MOST_NAMED else []
        text = one_line(f"{heading}: {', '.join([*names[:_MOST_NAMED], *more])}")
        yield textwrap.fill(
            text, 100, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
        )
