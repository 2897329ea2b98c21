"""Compares a result with an earlier one, or with what was expected."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from dlconform_reports.model import Finding, Key, Result, Run, Verdict


class Kind(StrEnum):
    """Lists the kinds of change, in the order in which they are shown."""

    REGRESSION = "regression"
    FIX = "fix"
    #: An entry of an expectations file that has no result.
    UNMATCHED = "unmatched"
    OTHER = "change"


@dataclass(frozen=True)
class ResultState:
    """Holds what is compared of a result: its verdict, and the ids of its findings."""

    verdict: Verdict = Verdict.PASS
    findings: frozenset[str] = frozenset()

    @classmethod
    def of(cls, result: Result, run: Run) -> ResultState:
        """Return the state of a result, leaving out the partners' findings."""
        if not result.findings:
            return cls(result.verdict)
        own = own_findings(result, run)
        verdict = min((f.verdict for f in own), key=lambda v: v.rank, default=Verdict.PASS)
        return cls(verdict, frozenset(finding.id for finding in own))


@dataclass(frozen=True)
class Change:
    kind: Kind
    key: Key
    text: str
    result: Result | None = None
    #: The findings that are new.
    findings: tuple[Finding, ...] = ()
    #: A partner may have brought it about, so it is shown and fails nothing.
    excused: bool = False


def own_findings(result: Result, run: Run) -> list[Finding]:
    return [finding for finding in result.findings if finding.owner not in run.partners]


def compare(before: ResultState, result: Result, run: Run, verb: str) -> Change | None:
    """Return how a result differs from `before`, if it does. `verb` is "was" or "expected"."""
    now = ResultState.of(result, run)
    if now == before:
        return None
    new = tuple(f for f in own_findings(result, run) if f.id not in before.findings)
    gone = before.findings - {finding.id for finding in result.findings}
    text = f"{verb} {before.verdict}, now {now.verdict}"
    if result.findings and not now.findings:
        text = f"{verb} {before.verdict}, now only a partner's {result.verdict}"
    elif gone and now.findings:
        text += f" without {', '.join(sorted(gone))}"
    if new:
        return Change(Kind.REGRESSION, result.key, text, result, new)
    if _partner_may_explain(before, result, run):
        return Change(Kind.OTHER, result.key, text, result, excused=True)
    return Change(_kind(before, now), result.key, text, result)


def _partner_may_explain(before: ResultState, result: Result, run: Run) -> bool:
    """Tell whether a partner may have caused a change.

    We cannot tell which side caused an exception, and a partner's bug may mask a target's.
    """
    if not run.partners & set(result.key.frameworks):
        return False
    unrun = {Verdict.UNSUPPORTED, Verdict.SKIP} & {before.verdict, result.verdict}
    return bool(unrun or result.reason or own_findings(result, run) != result.findings)


def _kind(before: ResultState, now: ResultState) -> Kind:
    if {Verdict.SKIP, Verdict.ERROR} & {before.verdict, now.verdict}:
        return Kind.OTHER
    worse = now.verdict.accuses and now.verdict.rank < before.verdict.rank
    if worse or before.verdict is Verdict.PASS:
        return Kind.REGRESSION
    return Kind.OTHER if before.findings and before.findings == now.findings else Kind.FIX
