"""Groups findings by what has to be mended, and finds them by id."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.model import BOTH, Finding, Report, Result


@dataclass(frozen=True)
class Cause:
    """A cause is one fault of one owner, on every route and in every pair where it shows."""

    owner: str
    rule: str
    kind: str
    #: The one-sided findings come first, and of those the worst.
    findings: list[tuple[Result, Finding]]

    @property
    def first(self) -> tuple[Result, Finding]:
        return self.findings[0]


def _precedence(pair: tuple[Result, Finding]) -> tuple[bool, int]:
    return bool(pair[1].cause), pair[1].verdict.rank


def causes(report: Report) -> list[Cause]:
    """Group a report's findings by cause, the worst first."""
    groups: dict[tuple[str, str, str], list[tuple[Result, Finding]]] = defaultdict(list)
    for result, finding in sorted(report.findings(), key=_precedence):
        owner = finding.owner
        if owner == BOTH:
            owner = " and ".join(sorted({result.producer, result.via, result.consumer} - {""}))
        rule, kind = finding.cause or result.rule, finding.cause_kind or finding.kind
        groups[owner, rule, kind].append((result, finding))
    found = [Cause(*key, findings) for key, findings in groups.items()]
    return sorted(found, key=lambda cause: (cause.first[1].verdict.rank, cause.owner))


def find(report: Report, id: str) -> tuple[Result, Finding]:
    """Return the finding with this id, or the only one whose id starts so."""
    found = {each.id: (result, each) for result in report.results for each in result.unconfirmed}
    found |= {finding.id: (result, finding) for result, finding in report.findings()}
    matches = [known for known in found if id and known.lower().startswith(id.lower())]
    if len(matches) > 1:
        raise BadInput(f"{id!r} could be {' or '.join(matches[:5])}")
    if not matches:
        raise BadInput(f"the report has no finding {id!r}. {nearest(id, found)}".strip())
    return found[matches[0]]
