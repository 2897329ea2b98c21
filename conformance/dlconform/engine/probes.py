"""Finds what a framework gets wrong on its own, so that one fault is not reported by every rule.

A case is left out only where another rule has a confirmed finding that accounts for it. That rule
is run for the purpose, so what is left out never depends on which rules were selected.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial

from dlconform.arrays.layouts import Shape
from dlconform.cases.fixed import SHAPES, WHOLE_LENGTH
from dlconform.cases.model import IMPLIED, LARGE, PLAIN_DTYPE, Case, Native, Tensor
from dlconform.dtypes import NUMERIC
from dlconform.engine.corpus import distinct, fixed_cases, with_fitted
from dlconform.engine.once import Once
from dlconform.engine.plan import one_sided_test, skip_reason
from dlconform.engine.results import TestResult, merged
from dlconform.engine.runner import CaseRunner
from dlconform.rules.catalogue import PLAINEST_RULES, RULES, rules_reporting
from dlconform.scenario.exits import Status
from dlconform.scenario.faults import Manner
from dlconform.scenario.reference import REFERENCE
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Omission, OmissionKind


class Probes:
    """Tries each feature alone on each route once, however many tests ask about it."""

    def __init__(
        self,
        runner: CaseRunner,
        evaluate: Callable[[TestSpec], TestResult],
        done: Collection[TestSpec],
    ) -> None:
        self._runner, self._evaluate, self._done = runner, evaluate, done
        #: The tests that the run will evaluate anyway, for which a quick look would save nothing.
        self.planned: Collection[TestSpec] = ()
        self._hangs = Once[TestSpec, bool]()
        self._failures = Once[tuple[TestSpec, str], set[Status]]()

    def without_known_failures(
        self, test: TestSpec, cases: list[Case]
    ) -> tuple[list[Case], list[Omission]]:
        """Leave out the cases with a dtype or a layout feature that another rule reports."""
        if not test.import_route or not RULES[test.rule].role.probes:
            return cases, []
        features = {case.dtype for case in cases if case.dtype in NUMERIC} - {PLAIN_DTYPE}
        features |= {trait for case in cases if isinstance(case, Tensor) for trait in case.traits}
        # A rule that records outcomes must say what becomes of each layout.
        if not RULES[test.rule].role.records:
            views = (case for case in cases if isinstance(case, Native))
            features |= {case.layout for case in views} - {"compact", "mixed"}
        route, omissions = replace(test, producer=REFERENCE, export_route="", via=""), []
        for feature in sorted(features):
            rule, dtypes = self._reporter(route, feature)
            kept = [
                case
                for case in cases
                if feature not in case.features or dtypes.isdisjoint((PLAIN_DTYPE, case.dtype))
            ]
            if PLAIN_DTYPE in dtypes or len(kept) < len(cases):
                count = len(cases) - len(kept)
                omissions.append(Omission(OmissionKind.FAILS_ALONE, count, [feature], rule))
            cases = kept
        if misread := self._misread_when_plain(route, cases):
            kept = [
                case for case in cases if not (isinstance(case, Tensor) and case.shape in misread)
            ]
            count, rule = len(cases) - len(kept), PLAINEST_RULES["import"].id
            omissions.append(Omission(OmissionKind.FAILS_ALONE, count, ["compact"], rule))
            cases = kept
        return cases, merged(omissions)

    def _misread_when_plain(self, route: TestSpec, cases: list[Case]) -> set[Shape]:
        """Return the shapes in which even a plain tensor arrives wrong."""
        plain = replace(route, rule=PLAINEST_RULES["import"].id)
        tensors = [case for case in cases if isinstance(case, Tensor)]
        if route == plain or not tensors:
            return set()
        if Status.FAULT not in self._try(plain, "compact", [Tensor(shape=s) for s in SHAPES]):
            return set()
        steady = self._evaluate(plain).steady
        kinds = {each.fault.kind for each in steady if each.fault.manner is Manner.WRONG_DATA}
        shapes = dict.fromkeys(each.shape for each in tensors if each.size <= 16 * LARGE)
        twins = [Tensor(shape=shape) for shape in shapes if len(shape) <= 8]
        return {ran.case.shape for ran in self._runner.run_batch(plain, twins) if ran.kind in kinds}

    def hanging(self, test: TestSpec) -> Omission | None:
        """Say that the test is left out, if one of its routes hangs on the plainest array.

        Every rule would otherwise wait out its own timeouts, only to report the same fault.
        """
        if RULES[test.rule].role.plainest is not None:
            return None
        ends = [("export", test.producer, test.export_route), ("import", test.via, "")]
        ends += [("export", test.via, ""), ("import", test.consumer, test.import_route)]
        for side, name, route in (end for end in ends if end[1] in test.frameworks):
            rule, capabilities = PLAINEST_RULES[side], self._runner.capabilities
            probe = one_sided_test(rule, test.protocol, name, capabilities, route)
            runs = skip_reason(probe, capabilities) is None
            if runs and self._hangs.get(probe, partial(self._hang, probe)):
                return Omission(OmissionKind.ROUTE_HANGS, rule=probe.rule, detail=name)
        return None

    def _hang(self, probe: TestSpec) -> bool:
        """Say whether the plainest case hangs, even in a worker that was not forked."""
        case = RULES[probe.rule].role.plainest
        assert case is not None
        hangs = self._runner.run_batch(probe, [case])[0].status is Status.TIMEOUT
        return hangs and self._runner.run_alone(probe, case, spawn=True).status is Status.TIMEOUT

    def _reporter(self, route: TestSpec, feature: str) -> tuple[str, set[str]]:
        """Name the rule which finds that a feature fails by itself, and the dtypes that it does in.

        A feature that fails in the plain dtype is taken to fail in all.
        """
        for rule in rules_reporting(feature):
            if rule.id == route.rule:
                break  # The test is the one to report it.
            test = replace(route, rule=rule.id)
            # Two rules that report features must not wait for each other.
            is_due = test in (self._done if RULES[route.rule].is_basic else self.planned)
            if route.protocol in rule.protocols and (
                (is_due and feature not in NUMERIC) or self._seems_to_fail(test, feature)
            ):
                failing = self._evaluate(test).failing
                if dtypes := {case.dtype for case in failing if _has_only(case, feature)}:
                    return rule.id, dtypes
        return "", set()

    def _seems_to_fail(self, test: TestSpec, feature: str) -> bool:
        """Take a quick look at a feature, which mostly saves running the rule that reports it."""
        if feature not in NUMERIC:
            cases = (
                case for case in fixed_cases(RULES[test.rule].cases) if _has_only(case, feature)
            )
            return bool(self._try(test, feature, cases))
        plain = replace(test, rule=PLAINEST_RULES["import"].id)
        if not self._try(plain, feature, [Tensor(feature, (WHOLE_LENGTH,))]):
            return False
        # If the plain dtype fails too, it is not the dtype.
        return not self._try(plain, PLAIN_DTYPE, [Tensor(shape=(WHOLE_LENGTH,))])

    def _try(self, test: TestSpec, feature: str, cases: Iterable[Case]) -> set[Status]:
        """Return the ways in which any of these cases fails."""

        def run() -> set[Status]:
            capabilities = self._runner.capabilities
            batch = distinct(with_fitted([*cases], test, capabilities), test, capabilities)
            return {each.status for each in self._runner.run_batch(test, batch) if each.fault}

        return self._failures.get((test, feature), run)


def _has_only(case: Case, feature: str) -> bool:
    """Say whether nothing but its dtype and this feature sets a case apart."""
    others = case.traits - {feature, IMPLIED.get(feature)}
    return feature in case.features and not others and not case.circumstances - {"medium"}
