"""Sums up the cases of a test as one result of the report."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from dlconform.cases.model import Case
from dlconform.engine.findings import UnattributedFinding
from dlconform.engine.kinds import CapabilitiesByName
from dlconform.engine.outcomes import outcomes_of
from dlconform.engine.proof import Recurrence
from dlconform.engine.runner import CaseResult
from dlconform.scenario.exits import Status
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Finding, Key, Omission, OmissionKind, Result, Tier, Verdict

NOT_RUN = (Status.INAPPLICABLE, Status.UNSUPPORTED, Status.ERROR)


@dataclass(frozen=True)
class TestResult:
    """The result of a test, before its findings are traced to their causes."""

    __test__ = False  # This tells pytest not to collect the class.

    result: Result
    findings: Sequence[UnattributedFinding] = ()
    #: The fixed cases that show a steady finding.
    failing: Sequence[Case] = ()

    @property
    def steady(self) -> list[UnattributedFinding]:
        """The findings that a case shows every time, with nothing before it."""
        return [each for each in self.findings if each.recurrence is Recurrence.ALWAYS]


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


def merged(omissions: Iterable[Omission]) -> list[Omission]:
    """Join the omissions for which one rule accounts."""
    by_rule: dict[str, Omission] = {}
    for each in omissions:
        known = by_rule.get(each.rule, replace(each, cases=0))
        features = sorted({*known.features, *each.features})
        by_rule[each.rule] = replace(known, cases=known.cases + each.cases, features=features)
    return list(by_rule.values())


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Sort findings by their verdicts, and then by their kinds."""
    return sorted(findings, key=lambda finding: (finding.verdict.rank, finding.kind))


def summarise(
    test: TestSpec,
    results: Sequence[CaseResult],
    found: Sequence[UnattributedFinding],
    errors: Sequence[str],
    left_out: Sequence[Omission],
    capabilities: CapabilitiesByName,
    tier: Tier,
    corners: Sequence[Case],
) -> TestResult:
    """Build the result of a test whose cases have run and whose failures have been confirmed.

    If it has `corners`, only they count as covered, so that another tier is no change of coverage.
    """
    unconfirmed = [each.finding for each in found if each.recurrence is Recurrence.UNCONFIRMED]
    steady = {each.fault.kind for each in found if each.recurrence is Recurrence.ALWAYS}
    # The fixed cases are the same under every seed and profile, so runs can be compared by them.
    fixed = [result for result in results if not result.case.generated]
    failing = [result for result in fixed if result.kind in steady]
    found = [_affecting(each, failing) for each in found if each.finding not in unconfirmed]
    findings = worst_first(each.finding for each in found)
    verdict, reason = (Verdict.ERROR, errors[0]) if errors else _verdict(results, findings)
    if verdict is not Verdict.SKIP:  # The reason for a skip names the missing calls already.
        left_out = [*_not_simulated(results), *left_out]
    accepted = [each for each in results if each.status not in (*NOT_RUN, Status.REFUSED)]
    common = set(map(id, corners or (each.case for each in fixed)))
    typical = [result for result in results if result.kind in (None, *steady)]
    result = replace(
        unrun_result(test, verdict, reason, left_out),
        cases=sum(result.status not in NOT_RUN for result in results),
        refused=sum(result.status is Status.REFUSED for result in results),
        findings=findings,
        unconfirmed=unconfirmed,
        covered=_covered_by(
            [each for each in accepted if id(each.case) in common and not each.case.generated]
        ),
        tier=tier,
        dimensions=_dimensions_of(accepted),
        outcomes=outcomes_of(test, typical, capabilities),
        measures={name: value for result in results for name, value in result.measures.items()},
    )
    return TestResult(result, found, [each.case for each in failing])


def _features_of(results: Iterable[CaseResult]) -> list[str]:
    cases = [result.case for result in results]
    compact = {"compact" for case in cases if case.layout == "compact"}
    return sorted(compact.union(*(case.features for case in cases)))


def _covered_by(results: Sequence[CaseResult]) -> list[str]:
    """List the features, and all else whose loss a later run is to notice."""
    found = {name for result in results for name in result.case.circumstances}
    found |= {"legacy" for result in results if result.case.legacy}
    return sorted(found.union(_features_of(results)))


def _dimensions_of(results: Iterable[CaseResult]) -> dict[str, list[str]]:
    """List the values of each dimension in which the cases differ."""
    found: dict[str, set[str]] = defaultdict(set)
    for result in results:
        for name, values in result.case.coordinates().items():
            found[name].update(values)
    return {name: sorted(values) for name, values in found.items() if len(values) > 1}


def _affecting(found: UnattributedFinding, failing: Sequence[CaseResult]) -> UnattributedFinding:
    same = [result for result in failing if result.kind == found.fault.kind]
    # Which values meet in a combination depends on what else the framework accepts.
    affects = _features_of([each for each in same if not each.case.combined] or same)
    return replace(found, finding=replace(found.finding, affects=affects))


def _not_simulated(results: Sequence[CaseResult]) -> list[Omission]:
    calls = Counter(result.missing_call for result in results if result.missing_call)
    return [
        Omission(OmissionKind.NOT_SIMULATED, count, detail=call) for call, count in calls.items()
    ]


def _verdict(results: Sequence[CaseResult], findings: Sequence[Finding]) -> tuple[Verdict, str]:
    first = {result.status: result.detail for result in reversed(results)}
    if findings or Status.OK in first:
        return findings[0].verdict if findings else Verdict.PASS, first.get(Status.REFUSED, "")
    if Status.REFUSED in first or Status.UNSUPPORTED in first:
        return Verdict.UNSUPPORTED, first.get(Status.UNSUPPORTED) or first[Status.REFUSED]
    return Verdict.SKIP, "; ".join(dict.fromkeys(result.detail for result in results))
