"""Sums up what a report leaves open: the cases that did not run, and failures seen only once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dlconform_reports.grouping import group_by
from dlconform_reports.model import Finding, Omission, OmissionKind, Report, Result

UNCONFIRMED = "It was seen once and not again, so it accuses nobody and fails no run."


def unconfirmed(report: Report) -> list[tuple[Result, Finding]]:
    """List the failures that were seen and did not come again."""
    return [(result, finding) for result in report.results for finding in result.unconfirmed]


def frequency(finding: Finding) -> str:
    """Say how often a fault that comes and goes was seen. For any other, return ""."""
    return f"intermittent: seen {finding.seen} of {finding.tried}" if finding.intermittent else ""


def warnings(report: Report) -> list[tuple[str, str]]:
    """Return each function of which too little was tested, with a sentence for each reason."""
    targets = (each for run in report.runs for each in run.targets.items())
    return list(dict.fromkeys((name, text) for name, info in targets for text in info.warnings))


def left_out(report: Report) -> list[tuple[str, str]]:
    """Return who had something left out, with a sentence for each reason."""
    return list(dict.fromkeys([*_missing_pieces(report), *_omitted_cases(report)]))


def _missing_pieces(report: Report) -> Iterator[tuple[str, str]]:
    for name, info in (each for run in report.runs for each in run.targets.items()):
        by_reason = group_by(info.left_out, info.left_out.get)
        yield from ((name, f"{', '.join(pieces)}: {why}") for why, pieces in by_reason.items())


def _omitted_cases(report: Report) -> Iterator[tuple[str, str]]:
    omitted = ((result, omission) for result in report.results for omission in result.left_out)
    for (name, why), found in group_by(omitted, lambda e: (_subject(*e), e[1].why)).items():
        rules = {result.rule for result, _ in found}
        under = min(rules) if len(rules) == 1 else f"{len(rules)} rules"
        yield name, _sentence(why, [omission for _, omission in found], under)


def _subject(result: Result, omission: Omission) -> str:
    """Name the framework that an omission is about, or the pair if that is not known."""
    if omission.why is OmissionKind.FAILS_ALONE:
        return result.consumer
    if omission.why is OmissionKind.ROUTE_HANGS:
        return omission.detail
    return " and ".join(sorted(result.key.frameworks))


def _sentence(why: OmissionKind, omissions: list[Omission], under: str) -> str:
    count = sum(omission.cases for omission in omissions)
    cases = f"{count:,} case{'s' if count != 1 else ''} of {under}"
    match why:
        case OmissionKind.FAILS_ALONE:
            features = _listed(feature for each in omissions for feature in each.features)
            return f"{features} under {under}: it gets these wrong on its own"
        case OmissionKind.REPEATS_CRASH:
            return f"{cases}: similar ones had killed a worker"
        case OmissionKind.ROUTE_HANGS:
            reporters = _listed(each.rule for each in omissions)
            return f"all of {under}: it hangs on a plain array, as {reporters} reports"
        case OmissionKind.DIES_UNEXCHANGED:
            return f"{omissions[0].detail} under {under}: it kills the process with no exchange"
        case OmissionKind.NOT_SIMULATED:
            return f"{cases}: the simulation lacks {_listed(each.detail for each in omissions)}"


def _listed(words: Iterable[str]) -> str:
    return ", ".join(sorted(set(words)))
