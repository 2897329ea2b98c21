"""Decides which tests start with only their corner cases.

The routes of a framework mostly share their code. So a rule's usual route gets every case, and
each other route gets the rest only if its corner cases or the usual route go wrong.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from dlconform.cases.codec import identity
from dlconform.cases.corners import corners
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.engine.corpus import QUICK, THOROUGH, option_choices
from dlconform.engine.kinds import CapabilitiesByName, kind_of
from dlconform.engine.once import Once
from dlconform.engine.plan import has_minor_route, plan, skip_reason
from dlconform.engine.results import TestResult
from dlconform.engine.runner import CaseResult
from dlconform.protocols.registry import protocols_on
from dlconform.rules.catalogue import RULES
from dlconform.scenario.exits import Status
from dlconform.workers.specs import TestSpec


class Tiers:
    """Knows the usual routes. They depend on the targets alone, and never on what is selected."""

    def __init__(
        self,
        capabilities: CapabilitiesByName,
        profile: str,
        evaluate: Callable[[TestSpec], TestResult],
    ) -> None:
        self._capabilities, self._profile, self._evaluate = capabilities, profile, evaluate
        self._firsts = Once[tuple[str, str, str], dict[str, TestSpec]]()

    def usual_for(self, test: TestSpec) -> TestSpec | None:
        """Return the test that gets every case in place of this one, unless it is that itself."""
        rule = RULES[test.rule]
        if not self._has_tiers(test) or (test.via and 2 not in rule.pairing.frameworks):
            return None
        key, direct = (test.rule, test.producer, test.consumer), replace(test, via="")
        firsts = self._firsts.get(key, lambda: self._first_of_each_sort(direct))
        usual = firsts.get(self._sort_of(test), test)
        return None if usual == test else usual

    def gets_only_corners(self, test: TestSpec) -> bool:
        """Say whether the test has a minor route, which gets no more whatever its corners show."""
        is_minor = has_minor_route(test, self._capabilities)
        return is_minor and self._has_tiers(test) and self._profile != THOROUGH

    def are_enough(self, test: TestSpec, ran: Sequence[CaseResult]) -> bool:
        """Say whether a secondary test may stop after these results of its corner cases.

        A fault of the usual route is likely to be on this one too, in a case that is no corner.
        """
        if self._profile == THOROUGH or (RULES[test.rule].role.general and self._profile != QUICK):
            return False
        if any(result.fault or result.status is Status.ERROR for result in ran):
            return False
        usual = self.usual_for(test)
        assert usual is not None
        return not self._evaluate(usual).findings

    def _has_tiers(self, test: TestSpec) -> bool:
        """Say whether a test has anything besides corner cases, for which another could stand."""
        rule = RULES[test.rule]
        family = FAMILIES[rule.cases]
        has_more = family.strategy or family.space or rule.execution.repeats > 1
        return bool(has_more) and kind_of(test, self._capabilities).routes_share_code

    def _sort_of(self, test: TestSpec) -> str:
        """Give what two routes must have in common for one to stand for the other.

        Other options are other checks. Each protocol has a parser of its own, which the general
        rules try in full.
        """
        protocol = test.protocol if RULES[test.rule].role.general else ""
        return f"{protocol} {option_choices(test, self._capabilities)}"

    def _first_of_each_sort(self, test: TestSpec) -> dict[str, TestSpec]:
        capabilities = {name: self._capabilities[name] for name in test.frameworks}
        firsts: dict[str, TestSpec] = {}
        for each in plan([RULES[test.rule]], protocols_on(test.device), capabilities, ()):
            is_alike = each.participants == test.participants
            if is_alike and not (
                has_minor_route(each, capabilities) or skip_reason(each, capabilities)
            ):
                firsts.setdefault(self._sort_of(each), each)
        return firsts


def corners_of(
    test: TestSpec, cases: Sequence[Case], capabilities: CapabilitiesByName
) -> list[Case]:
    """Choose the cases that a secondary test starts with."""
    rule = RULES[test.rule]
    if has_minor_route(test, capabilities):
        return [case for case in cases if case.is_listed]
    chosen = corners(cases)
    # Other rules rely on the basic ones, and the report has each kind of array on every route.
    if not (rule.is_basic or rule.role.records):
        return chosen
    kept = set(map(id, chosen))
    return [case for case in cases if id(case) in kept or case.is_listed]


def with_other_options(ran: Sequence[CaseResult]) -> list[Case]:
    """List each plain case that was refused, with the other options that some case has passed."""
    passed = {repr(e.case.options): e.case.options for e in ran if e.status is Status.OK}
    tried = {identity(each.case) for each in ran}
    refused = (e.case for e in ran if e.status is Status.REFUSED and not e.case.generated)
    plain = (case for case in refused if case.options and not case.traits | case.circumstances)
    others = (replace(case, options=each) for case in plain for each in passed.values())
    return [case for key, case in {identity(c): c for c in others}.items() if key not in tried]


def hide_each_other(ran: Sequence[CaseResult]) -> bool:
    """Say whether the plainest case was not taken and others were, so that they must be varied."""
    taken = [result.status is Status.OK or result.fault is not None for result in ran]
    return any(taken) and not taken[0]
