"""Tries a few cases on each route of a target, to show `doctor` what a whole run would meet."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product

from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.engine.corpus import distinct, fixed_cases, option_choices, with_fitted
from dlconform.engine.plan import one_sided_tests, skip_reason
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.protocols.registry import protocols_on
from dlconform.rules.catalogue import PLAINEST_RULES, RULES
from dlconform.rules.definition import Rule
from dlconform.scenario.exits import Status
from dlconform.scenario.steps import StepKind
from dlconform.workers.specs import TestSpec


@dataclass(frozen=True)
class RouteCheck:
    """How one route fared."""

    side: str
    test: TestSpec
    #: What became of the plainest case that could be put to it, in words.
    state: str
    works: bool
    #: What a run would report as an `error`, and why the adapter cannot be quoted in a script.
    error: str = ""
    unquotable: str = ""


def check_routes(runner: CaseRunner, name: str) -> Iterator[RouteCheck]:
    """Try each route that the target has, imports first."""
    capabilities = runner.capabilities
    for side, protocol in product(("import", "export"), protocols_on(capabilities[name].device)):
        for test in one_sided_tests(PLAINEST_RULES[side], protocol, name, capabilities):
            rules = [
                rule for rule in (PLAINEST_RULES[side], *RULES.values()) if _is_quick(rule, side)
            ]
            tests = (replace(test, rule=rule.id) for rule in rules if protocol in rule.protocols)
            tests_here = [each for each in dict.fromkeys(tests) if _cases(runner, each)]
            if tests_here:
                yield _check_route(runner, side, tests_here)


def _is_quick(rule: Rule, side: str) -> bool:
    special = rule.execution.exits or rule.execution.debug_allocator or rule.execution.repeats > 1
    return rule.side == side and not (special or rule.memory or FAMILIES[rule.cases].vast)


def _cases(runner: CaseRunner, test: TestSpec) -> list[Case]:
    """List the plainest rule's cases, which have each dtype and rank, and another's first."""
    if skip_reason(test, runner.capabilities):
        return []
    rule, choices = RULES[test.rule], option_choices(test, runner.capabilities)[:1]
    fixed = fixed_cases(rule.cases)
    cases = product([rule.role.plainest, *fixed] if rule.role.plainest else fixed, choices)
    optioned = [replace(case, options={**case.options, **extra}) for case, extra in cases]
    fitted = with_fitted(optioned, test, runner.capabilities)
    return distinct(fitted, test, runner.capabilities)[: None if rule.role.plainest else 1]


def _check_route(runner: CaseRunner, side: str, tests: list[TestSpec]) -> RouteCheck:
    first = tests[0]
    plain = runner.run_alone(first, _cases(runner, first)[0])
    works = plain.status is Status.OK
    state = "works" if works else f"{plain.status}: {plain.detail or plain.actual}"
    unquotable = next((step.unquotable for step in plain.steps if step.unquotable), "")
    error = _error_in(first, plain)
    # Where the plainest case ends the worker, so would all the others.
    if not error and not plain.death:
        error = next(filter(None, _errors(runner, tests)), "")
    return RouteCheck(side, first, state, works, error, unquotable)


def _errors(runner: CaseRunner, tests: list[TestSpec]) -> Iterator[str]:
    for test in tests:
        for result in runner.run_batch(test, _cases(runner, test)):
            if result.status is Status.TIMEOUT:
                return  # Each further one would take as long.
            recorded = runner.run_alone(test, result.case) if result.death else result
            yield _error_in(test, recorded)


def _error_in(test: TestSpec, result: CaseResult) -> str:
    where = f"on {result.case}, under {test.rule}"
    if result.death and all(step.kind is StepKind.SETUP for step in result.steps):
        return f"the process {result.detail} before any exchange, {where}"
    return f"{result.detail}, {where}" if result.status is Status.ERROR else ""
