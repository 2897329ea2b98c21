"""Reduces a result to the verdict and findings that expectations and `diff` compare."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from dlconform_reports.model import Finding, Result, Run, Verdict


@dataclass(frozen=True)
class ResultState:
    """Holds a verdict, and what is known of the findings behind it."""

    verdict: Verdict = Verdict.PASS
    #: The ids of the findings.
    findings: frozenset[str] = frozenset()
    #: The id and the verdict of each that comes and goes.
    intermittent: frozenset[tuple[str, Verdict]] = frozenset()
    #: The id of each steady one, with the dtypes and layout features that show it, if known.
    affects: frozenset[tuple[str, frozenset[str]]] = frozenset()

    @classmethod
    def of(cls, result: Result, run: Run, earlier: ResultState | None = None) -> ResultState:
        """Return the state of a result, leaving out the partners' findings.

        What this run cannot disprove is kept from the `earlier` state. That includes an
        intermittent finding that stayed away, and a finding that was seen but not confirmed.
        """
        earlier = earlier or cls()
        own = telling_findings(result, run)
        glimpsed = earlier.findings & {each.id for each in result.unconfirmed}
        verdicts = dict.fromkeys(glimpsed, earlier.verdict) | dict(earlier.intermittent)
        verdicts |= {each.id: each.verdict for each in own}
        if not verdicts:
            return cls(Verdict.PASS if result.findings else result.verdict)
        unsteady = {*dict(earlier.intermittent), *(each.id for each in own if comes_and_goes(each))}
        # An empty `affects` means "none" only in a report that is new enough to have `covered`.
        affects = dict(earlier.affects) | {
            each.id: frozenset(each.affects) for each in own if each.affects or result.covered
        }
        return cls(
            worst(verdicts.values()),
            frozenset(verdicts),
            frozenset((id, verdicts[id]) for id in unsteady),
            frozenset(each for each in affects.items() if each[0] in verdicts.keys() - unsteady),
        )


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the most severe of these verdicts."""
    return min(verdicts, key=lambda verdict: verdict.rank)


def own_findings(result: Result, run: Run) -> list[Finding]:
    """Return the findings that are not a partner's."""
    return [finding for finding in result.findings if finding.owner not in run.partners]


def comes_and_goes(finding: Finding) -> bool:
    """Tell whether another run may miss a finding. A history depends on how tests are scheduled."""
    return finding.intermittent or bool(finding.history)


def telling_findings(result: Result, run: Run) -> list[Finding]:
    """Return the own findings, less those that only met by chance what another rule reports."""
    own = own_findings(result, run)
    return [each for each in own if not (comes_and_goes(each) and each.cause in run.rules)]
