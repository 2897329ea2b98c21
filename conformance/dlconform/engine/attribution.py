"""Traces a finding to the simpler finding that explains it, so that each cause has one owner."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import product

from dlconform.adapter import Route
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import PLAIN_DTYPE, Case, Native, Tensor
from dlconform.engine.findings import UnattributedFinding
from dlconform.engine.plan import one_sided_test, self_pairs
from dlconform.engine.proof import Recurrence
from dlconform.engine.results import TestResult, worst_first
from dlconform.engine.runner import CaseRunner
from dlconform.engine.twins import TwinSearch
from dlconform.protocols.registry import PROTOCOLS
from dlconform.rules.catalogue import COUNTING, GENERAL, PLAINEST_RULES, REPEATING, RULES
from dlconform.rules.definition import Rule
from dlconform.scenario.faults import CRASHED, HUNG, Fault, Symptom
from dlconform.workers.pool import ImportFailed
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import BOTH, Finding, Result, Verdict

_DEATHS = (Verdict.CRASH, Verdict.TIMEOUT)


class Attribution:
    """Finds causes and owners.

    It runs the tests that it needs even if the user did not select them, so that no verdict depends
    on the selection.
    """

    def __init__(self, runner: CaseRunner, evaluate: Callable[[TestSpec], TestResult]) -> None:
        self._runner, self._evaluate = runner, evaluate
        self._twins = TwinSearch(evaluate, runner.capabilities)

    def result_of(self, test: TestSpec) -> Result:
        """Return a test's result, where each explained finding has its cause's owner and level."""
        result, found = self._evaluate(test).result, self._evaluate(test).findings
        if not found:
            return result
        findings = worst_first(self._explained(test, each) for each in found)
        verdict = result.verdict if result.verdict is Verdict.ERROR else findings[0].verdict
        return replace(result, verdict=verdict, findings=findings)

    def _explained(self, test: TestSpec, effect: UnattributedFinding) -> Finding:
        rule = RULES[test.rule]
        last = self._by_self_pairs if rule.side == "pair" else self._by_simpler_test
        searches = [self._by_candidates, self._by_lost_reference, self._by_repeating, last]
        if rule.side == "pair" and effect.fault == HUNG:
            # Freed memory can explain anything, but a side that hangs by itself is the likelier.
            searches.insert(0, searches.pop())
        with suppress(ImportFailed):
            for search in () if rule.role.names_owner else searches:
                if finding := search(test, effect):
                    return finding
            other, twin = self._twins.most_basic(test, effect)
            # Between one-sided findings the search might lead back here. It never leads to a pair.
            leaves_pair = rule.side == "pair" and RULES[other.rule].side != "pair"
            basic = self._explained(other, twin) if leaves_pair else twin.finding
            if rule.role.plainest is not None and other.rule != test.rule:
                # This rule comes first in a report, and would otherwise give the bug its title.
                return _caused_by(effect.finding, other, basic)
            return _same_bug(effect.finding, basic)
        return effect.finding

    def _by_candidates(self, test: TestSpec, effect: UnattributedFinding) -> Finding | None:
        """Look among the one-sided rules that the test's rule has named."""
        for candidate in self._candidates(test, effect):
            found = self._evaluate(candidate).steady
            for cause in sorted(found, key=partial(_remoteness, effect)):
                fault = _as_declared(candidate, cause.fault)
                if _explains(fault, effect.fault) and _shows_on(cause.finding, effect.case.dtype):
                    return _caused_by(effect.finding, candidate, self._explained(candidate, cause))
        return None

    def _candidates(self, test: TestSpec, effect: UnattributedFinding) -> Iterator[TestSpec]:
        """Yield the named rules on the test's routes, by each protocol that these may have used."""
        capabilities = self._runner.capabilities
        ends = (test.producer, test.export_route), (test.consumer, test.import_route)
        for usual in self._protocols_of(test):
            for candidate in effect.candidates:
                rule, name = RULES[candidate.rule], candidate.framework
                protocol = candidate.protocol or usual
                if protocol in rule.protocols:
                    routes = (route for end, route in ends if end == name)
                    yield one_sided_test(rule, protocol, name, capabilities, *routes)
        for route, candidate in product(self._same_call_on_ndarrays(test), effect.candidates):
            rule = RULES[candidate.rule]
            is_import = (candidate.framework, rule.side) == (test.consumer, "import")
            if is_import and route.protocol in rule.protocols:
                yield one_sided_test(rule, route.protocol, test.consumer, capabilities, route.name)

    def _same_call_on_ndarrays(self, test: TestSpec) -> list[Route]:
        """List the routes that give the consumer's call an ndarray, if this pair has done so."""
        if RULES[test.rule].side != "pair" or test.via:
            return []
        producer, consumer = (self._runner.capabilities[n] for n in (test.producer, test.consumer))
        taken = consumer.route("import", test.protocol, test.import_route)
        if not producer.names.has_ndarrays or taken is None or taken.bare:
            return []
        call = consumer.names.calls.get(f"import {taken.name}")
        routes = (r for r in consumer.routes if (r.side, r.form) == ("import", "ndarray"))
        return [r for r in routes if call and consumer.names.calls.get(f"import {r.name}") == call]

    def _protocols_of(self, test: TestSpec) -> list[str]:
        """List the test's protocol, and the others that its import route is free to choose."""
        if RULES[test.rule].side != "pair":
            return [test.protocol]
        producer, consumer = (self._runner.capabilities[n] for n in (test.producer, test.consumer))
        others = (
            route.protocol
            for route in consumer.routes
            if (route.side, route.name) == ("import", test.import_route)
            and producer.routes_for("export", route.protocol)
        )
        return list(dict.fromkeys((test.protocol, *others)))

    def _by_lost_reference(self, test: TestSpec, effect: UnattributedFinding) -> Finding | None:
        """Look for a route that loses references, if the effect's case alone does not show it.

        The object is freed in a later call, which may be on any route.
        """
        tests = () if effect.recurrence is Recurrence.ALWAYS else (*effect.earlier, test)
        for counting in (each for other in tests for each in self._alone(other, COUNTING)):
            for cause in self._evaluate(counting).steady:
                if cause.fault.symptom is Symptom.FREED and cause.fault.can_cause(effect.fault):
                    return _caused_by(effect.finding, counting, self._explained(counting, cause))
        return None

    def _by_repeating(self, test: TestSpec, effect: UnattributedFinding) -> Finding | None:
        """Look for a fault that strikes a side's plain exchanges now and then.

        Any rule may meet such a fault, and one that makes thousands of exchanges always does.
        """
        steady = effect.recurrence is Recurrence.ALWAYS
        if RULES[test.rule].execution.repeats > 1 or (steady and effect.fault.symptom is None):
            return None
        for repeating in self._alone(test, REPEATING):
            for cause in self._evaluate(repeating).findings:
                is_steady = cause.recurrence is Recurrence.ALWAYS
                if not is_steady and (not steady or cause.fault.can_cause(effect.fault)):
                    finding = _caused_by(effect.finding, repeating, cause.finding)
                    if steady and cause.finding.intermittent:  # It was steady only by the odds.
                        seen, tried = cause.finding.seen, cause.finding.tried
                        return replace(finding, intermittent=True, seen=seen, tried=tried)
                    return finding
        return None

    def _alone(self, test: TestSpec, rules: Mapping[str, Rule]) -> Iterator[TestSpec]:
        """Yield each framework's tests under these rules. In a pair, each may play both roles."""
        side, capabilities = RULES[test.rule].side, self._runner.capabilities
        routes = {"import": test.import_route, "export": test.export_route}
        for each in routes if side == "pair" else [side]:
            for name in dict.fromkeys(reversed(test.frameworks)):
                yield one_sided_test(rules[each], test.protocol, name, capabilities, routes[each])

    def _by_self_pairs(self, test: TestSpec, effect: UnattributedFinding) -> Finding | None:
        """Look for a side that breaks the same rule with itself. The consumer is asked first."""
        if effect.finding.owner != BOTH:
            return None
        for name in dict.fromkeys(reversed(test.frameworks)):
            for own in self_pairs(test, name, self._runner.capabilities):
                for cause in self._evaluate(own).findings:
                    if cause.fault.kind == effect.fault.kind:
                        return _caused_by(effect.finding, own, self._explained(own, cause))
        return None

    def _by_simpler_test(self, test: TestSpec, effect: UnattributedFinding) -> Finding | None:
        """See whether the array goes wrong in the same way when it is merely exchanged and read."""
        rule = RULES[test.rule]
        if effect.fault.symptom is None or not rule.role.probes or rule.role.plainest is not None:
            return None
        for simpler, case in self._simpler(test, effect.case):
            if self._runner.run_batch(simpler, [case])[0].kind == effect.fault.kind:
                for cause in self._evaluate(simpler).steady:
                    if cause.fault.kind == effect.fault.kind:
                        return _caused_by(effect.finding, simpler, self._explained(simpler, cause))
        return None

    def _simpler(self, test: TestSpec, case: Case) -> Iterator[tuple[TestSpec, Case]]:
        """Yield a plain array like the case, and then the case without the rule's own options."""
        [plain], [general] = self._alone(test, PLAINEST_RULES), self._alone(test, GENERAL)
        plainest = RULES[plain.rule].role.plainest
        if twin := _plain_twin(case, plainest):
            yield plain, twin
        if FAMILIES[RULES[test.rule].cases].space and type(case) is type(plainest):
            kept = PROTOCOLS[test.protocol].tensor_options
            bare = replace(case, options={k: v for k, v in case.options.items() if k in kept})
            simpler = general if bare.traits else plain
            if simpler.rule != test.rule and bare != twin:
                yield simpler, bare


def _explains(cause: Fault, effect: Fault) -> bool:
    """Say whether the cause accounts for the effect. A harmless one is no sign of freed memory."""
    return cause.can_cause(effect) and (cause.symptom, effect.level) != (Symptom.FREED, "should")


def _remoteness(effect: UnattributedFinding, cause: UnattributedFinding) -> tuple[bool, int, str]:
    """Order the possible causes: one through the same operation, and then the worst."""
    operation = effect.fault.operation or effect.case.options.get("operation")
    is_same = bool(operation) and cause.fault.operation == operation
    return not is_same, cause.finding.verdict.rank, cause.fault.kind


def _plain_twin(case: Case, plainest: Case | None) -> Case | None:
    """Strip a case of all but its dtype and shape, if that leaves a small plain array."""
    if not isinstance(plainest, Tensor | Native) or case.type.exotic:
        return None
    twin = replace(plainest, dtype=case.dtype, shape=case.shape)
    return twin if not twin.traits and case.size <= 2**16 and len(case.shape) <= 8 else plainest


def _shows_on(cause: Finding, dtype: str) -> bool:
    """Say whether a fault may show on this dtype. One that spares the plain dtype is choosy."""
    return not cause.affects or not {PLAIN_DTYPE, dtype}.isdisjoint(cause.affects)


def _as_declared(test: TestSpec, fault: Fault) -> Fault:
    """Give a crash what its rule says that it explains. Other faults say so themselves."""
    return (
        replace(fault, explains=RULES[test.rule].role.crash_explains) if fault == CRASHED else fault
    )


def _same_bug(finding: Finding, twin: Finding) -> Finding:
    return replace(finding, bug=twin.bug, upstream=finding.upstream or twin.upstream)


def _caused_by(effect: Finding, test: TestSpec, cause: Finding) -> Finding:
    return replace(
        _same_bug(effect, cause),
        documented=cause.documented,
        owner=cause.owner,
        verdict=_level_of(cause, effect),
        source=cause.source,
        source_url=cause.source_url,
        dispute=cause.dispute,
        cause=cause.cause or test.rule,
        cause_kind=cause.cause_kind or cause.kind,
    )


def _level_of(cause: Finding, effect: Finding) -> Verdict:
    """Take the level of the cause. Whether the worker died is still the effect's own fact."""
    died = effect.verdict in _DEATHS or cause.verdict in _DEATHS
    return effect.verdict if died and cause.verdict is not Verdict.HAZARD else cause.verdict
