"""Sums up the cases of a test as one result of the report."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dlconform.engine.runner import CaseResult
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.scenario.exits import Status
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Finding, Key, Omission, OmissionKind, Outcome, Result, Verdict

_OUTCOMES = {
    Status.REFUSED: "refused",
    Status.FAULT: "wrong",
    Status.CRASH: "crashed",
    Status.TIMEOUT: "crashed",
}
_NOT_RUN = (Status.INAPPLICABLE, Status.UNSUPPORTED, Status.ERROR)


def key_of(test: TestSpec) -> Key:
    """Return the key under which a report lists the test's result."""
    names = test.rule, test.producer, test.consumer, test.protocol, test.route
    return Key(*names, test.device.name, test.via)


def unrun_result(
    test: TestSpec, verdict: Verdict, reason: str = "", left_out: Sequence[Omission] = ()
) -> Result:
    """Build a result that has no cases."""
    return Result(
        **key_of(test)._asdict(),
        run=0,
        verdict=verdict,
        cases=0,
        refused=0,
        export_route=test.export_route,
        import_route=test.import_route,
        reason="; ".join(filter(None, (reason, *map(str, left_out)))),
        left_out=list(left_out),
    )


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: (finding.verdict.rank, finding.kind))


def summarise(
    test: TestSpec,
    results: Sequence[CaseResult],
    findings: Sequence[Finding],
    errors: Sequence[str],
    left_out: Sequence[Omission],
) -> Result:
    """Build the result of a test whose cases have run and whose findings are confirmed."""
    findings = worst_first(findings)
    verdict, reason = (Verdict.ERROR, errors[0]) if errors else _verdict(results, findings)
    if verdict is not Verdict.SKIP:  # The reason for a skip names the missing calls already.
        calls = Counter(result.missing_call for result in results if result.missing_call)
        lacking = (
            Omission(OmissionKind.NOT_SIMULATED, n, detail=call) for call, n in calls.items()
        )
        left_out = [*lacking, *left_out]
    return replace(
        unrun_result(test, verdict, reason, left_out),
        cases=sum(result.status not in _NOT_RUN for result in results),
        refused=sum(result.status is Status.REFUSED for result in results),
        findings=findings,
        outcomes=_outcomes(RULES[test.rule], results),
        measures={name: value for result in results for name, value in result.measures.items()},
    )


def _verdict(results: Sequence[CaseResult], findings: Sequence[Finding]) -> tuple[Verdict, str]:
    first = {result.status: result.detail for result in reversed(results)}
    if findings or Status.OK in first:
        return findings[0].verdict if findings else Verdict.PASS, first.get(Status.REFUSED, "")
    if Status.REFUSED in first or Status.UNSUPPORTED in first:
        return Verdict.UNSUPPORTED, first.get(Status.UNSUPPORTED) or first[Status.REFUSED]
    return Verdict.SKIP, "; ".join(dict.fromkeys(result.detail for result in results))


def _message(result: CaseResult) -> str:
    return result.actual or (result.detail if result.status in _OUTCOMES else "")


def _outcomes(rule: Rule, results: Sequence[CaseResult]) -> dict[str, list[Outcome]]:
    if rule.records is None:
        return {}
    groups: dict[str, dict[str, list[CaseResult]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if outcome := _OUTCOMES.get(result.status) or result.outcome:
            groups[rule.records(result.case)][outcome].append(result)
    return {
        facet: [Outcome(name, len(same), _message(same[0])) for name, same in by_outcome.items()]
        for facet, by_outcome in groups.items()
    }
