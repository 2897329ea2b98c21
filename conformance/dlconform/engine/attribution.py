"""Traces a pair's finding to the one-sided finding that explains it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from dlconform.engine.examiner import Examined
from dlconform.engine.findings import Charge
from dlconform.engine.plan import Surveys, solo_cell
from dlconform.rules.catalogue import RULES
from dlconform.workers.cell import Cell
from dlconform_reports.model import Finding, Result, Verdict


def suspect_cells(cell: Cell, charge: Charge, surveys: Surveys) -> Iterator[Cell]:
    """The one-sided cells, on the routes that the pair took, that may hold the explanation.

    They are run even if the user did not select them, so that no verdict depends on the selection.
    """
    ends = (cell.producer, cell.export_route), (cell.consumer, cell.import_route)
    for name, id in charge.suspects:
        rule = RULES[id]
        if cell.protocol in rule.protocols:
            taken = (route for owner, route in ends if owner == name)
            yield solo_cell(rule, cell.protocol, name, surveys, *taken)


def attribute(cell: Cell, examined: Mapping[Cell, Examined], surveys: Surveys) -> Result:
    """The cell's result, where each explained finding has the level and owner of its cause."""
    result, charges = examined[cell].result, examined[cell].charges
    if not any(charge.suspects for charge in charges):
        return result
    findings = [_explained(cell, charge, examined, surveys) for charge in charges]
    findings.sort(key=lambda finding: (finding.verdict.rank, finding.kind))
    verdict = result.verdict if result.verdict is Verdict.ERROR else findings[0].verdict
    return replace(result, verdict=verdict, findings=findings)


def _explained(
    cell: Cell, charge: Charge, examined: Mapping[Cell, Examined], surveys: Surveys
) -> Finding:
    finding = charge.finding
    for suspect in suspect_cells(cell, charge, surveys):
        for cause in examined[suspect].result.findings if suspect in examined else ():
            if _could_cause(suspect.rule, cause, finding):
                return replace(
                    finding,
                    owner=cause.owner,
                    verdict=_level_of(cause, finding),
                    source=cause.source,
                    cause=suspect.rule,
                    cause_kind=cause.kind,
                )
    return finding


def _could_cause(rule: str, cause: Finding, effect: Finding) -> bool:
    """A misread does not explain a crash, nor a leak a misread. Freed memory explains either."""
    if rule.startswith("ownership."):
        return (cause.kind == "leak") == (effect.kind == "leak")
    if rule.startswith(("layout.", "dtype.")):
        return cause.kind in (effect.kind, "stride-overflow")
    if rule.startswith("streams.") and effect.kind not in ("crash", "timeout"):
        # Only a race explains a race, and no consumer leaves `stream` out.
        return cause.kind.startswith(("stale", "no-stream")) and "omitted" not in cause.kind
    return (cause.kind in ("crash", "timeout")) == (effect.kind in ("crash", "timeout"))


def _level_of(cause: Finding, effect: Finding) -> Verdict:
    """The level of the cause. Whether the worker died is still the pair's own fact."""
    deaths = (Verdict.CRASH, Verdict.TIMEOUT)
    if cause.verdict is not Verdict.HAZARD and (
        effect.verdict in deaths or cause.verdict in deaths
    ):
        return effect.verdict
    return cause.verdict
