"""Traces a pair's finding to the one-sided finding that explains it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from dlconform.engine.evaluator import TestResult
from dlconform.engine.findings import UnattributedFinding
from dlconform.engine.plan import CapabilitiesByName, one_sided_test
from dlconform.engine.results import worst_first
from dlconform.rules.catalogue import RULES
from dlconform.scenario.faults import CRASHED, Fault
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Finding, Result, Verdict


def candidate_tests(
    test: TestSpec, found: UnattributedFinding, capabilities: CapabilitiesByName
) -> Iterator[TestSpec]:
    """Yield the one-sided tests, on the routes that the pair took, that may explain a finding.

    They are run even if the user did not select them, so that no verdict depends on the selection.
    """
    ends = (test.producer, test.export_route), (test.consumer, test.import_route)
    for candidate in found.candidates:
        rule = RULES[candidate.rule]
        if test.protocol in rule.protocols:
            routes = (route for name, route in ends if name == candidate.framework)
            yield one_sided_test(rule, test.protocol, candidate.framework, capabilities, *routes)


def attribute(
    test: TestSpec, results: Mapping[TestSpec, TestResult], capabilities: CapabilitiesByName
) -> Result:
    """Return the test's result, where each explained finding has its cause's level and owner."""
    result, found = results[test].result, results[test].findings
    if not any(each.candidates for each in found):
        return result
    findings = worst_first(_explained(test, each, results, capabilities) for each in found)
    verdict = result.verdict if result.verdict is Verdict.ERROR else findings[0].verdict
    return replace(result, verdict=verdict, findings=findings)


def _explained(
    test: TestSpec,
    effect: UnattributedFinding,
    results: Mapping[TestSpec, TestResult],
    capabilities: CapabilitiesByName,
) -> Finding:
    for candidate in candidate_tests(test, effect, capabilities):
        found = results[candidate].findings if candidate in results else ()
        for cause in sorted(found, key=lambda each: (each.finding.verdict.rank, each.fault.kind)):
            if _as_declared(candidate, cause.fault).can_cause(effect.fault):
                return replace(
                    effect.finding,
                    owner=cause.finding.owner,
                    verdict=_level_of(cause.finding, effect.finding),
                    source=cause.finding.source,
                    cause=candidate.rule,
                    cause_kind=cause.finding.kind,
                )
    return effect.finding


def _as_declared(test: TestSpec, fault: Fault) -> Fault:
    """Give a crash what its rule says that it explains. Other faults say so themselves."""
    return replace(fault, explains=RULES[test.rule].crash_explains) if fault == CRASHED else fault


def _level_of(cause: Finding, effect: Finding) -> Verdict:
    """Take the level of the cause. Whether the worker died is still the pair's own fact."""
    deaths = (Verdict.CRASH, Verdict.TIMEOUT)
    if cause.verdict is not Verdict.HAZARD and (
        effect.verdict in deaths or cause.verdict in deaths
    ):
        return effect.verdict
    return cause.verdict
