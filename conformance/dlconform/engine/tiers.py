"""Decides which tests get fewer cases, because other tests stand in for them.

The routes of a framework mostly share their code, and so do its exchanges with different partners.
So a rule's usual route gets every case, as does a framework's pair with itself. Each other test
gets the rest only if its corner cases behave unlike those.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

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

#: How many of the cases that fail a stand-in are tried, besides those of its findings.
_SUSPECTS = 8


@dataclass(frozen=True)
class TierPlan:
    """Says which cases a test may do without. By default it gets them all."""

    #: The tests that get every case in place of this one.
    stand_ins: Sequence[TestSpec] = ()
    #: Whether it starts with the corners, and whether with all of its family's listed cases.
    has_corners: bool = False
    has_listed: bool = False
    #: Whether it gets no more if it behaves as its stand-ins do.
    may_stop: bool = False
    #: Whether it gets its listed cases and no more, whatever they show.
    must_stop: bool = False

    def first_of(self, cases: Sequence[Case]) -> list[Case]:
        """Choose the cases that the test starts with. One that has no stand-ins has none."""
        chosen = set(map(id, corners(cases))) if self.has_corners else set()
        return [c for c in cases if id(c) in chosen or (self.has_listed and c.is_listed)]


class Tiers:
    """Plans each test's tier. That depends on the targets alone, and never on what is selected."""

    def __init__(self, capabilities: CapabilitiesByName, profile: str) -> None:
        self._capabilities, self._profile = capabilities, profile
        self._firsts = Once[tuple[str, str, str], dict[str, TestSpec]]()

    def plan_for(self, test: TestSpec) -> TierPlan:
        """Find the test's stand-ins, and say what the profile lets it leave to them."""
        if not self._has_tiers(test):
            return TierPlan()
        rule, usual = RULES[test.rule], self._first_of_each_sort(test).get(self._sort_of(test))
        is_minor, spares = has_minor_route(test, self._capabilities), self._profile != THOROUGH
        if not (stand_ins := self._stand_ins(test, usual)):
            return TierPlan(must_stop=is_minor and spares)
        return TierPlan(
            stand_ins,
            has_corners=not is_minor,
            # Other rules rely on the basic ones, and the report has each kind of array on every
            # route. No stand-in shows what two frameworks do in each order, or on any two streams.
            has_listed=is_minor or rule.is_basic or bool(rule.role.records) or usual == test,
            may_stop=self._profile == QUICK or (spares and not rule.role.general),
            must_stop=is_minor and spares,
        )

    def _stand_ins(self, test: TestSpec, usual: TestSpec | None) -> list[TestSpec]:
        """Name the usual route, or for a pair on that route each framework's pair with itself."""
        if usual is None or (test.via and 2 not in RULES[test.rule].pairing.frameworks):
            return []
        if usual != test:
            return [usual]
        if len(set(test.frameworks)) < 2:
            return []
        own = (replace(test, producer=name, consumer=name) for name in test.frameworks)
        sort = self._sort_of(test)
        found = [self._first_of_each_sort(each).get(sort) for each in own]
        return [each for each in found if each] if all(found) else []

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
        """Find the usual routes from the test's producer straight to its consumer."""
        direct = replace(test, via="")
        capabilities = {name: self._capabilities[name] for name in direct.frameworks}

        def find() -> dict[str, TestSpec]:
            firsts: dict[str, TestSpec] = {}
            for each in plan([RULES[test.rule]], protocols_on(test.device), capabilities, ()):
                is_alike = each.participants == direct.participants
                if is_alike and not (
                    has_minor_route(each, capabilities) or skip_reason(each, capabilities)
                ):
                    firsts.setdefault(self._sort_of(each), each)
            return firsts

        return self._firsts.get((test.rule, test.producer, test.consumer), find)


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


def went_wrong(ran: Sequence[CaseResult]) -> bool:
    """Say whether any of these cases has shown a fault, or has met an error."""
    return any(result.fault or result.status is Status.ERROR for result in ran)


def are_steady(results: Sequence[TestResult]) -> bool:
    """Say whether each finding shows every time. Any other needs all the tries that it can get."""
    return all(len(each.steady) == len(each.findings) for each in results)


def suspects(others: Sequence[TestResult], seen: Collection[str | None]) -> list[Case]:
    """List some cases that show the faults of these results, unless their kinds are `seen`."""
    found = list[Case]()
    for other in others:
        if missing := [each.case for each in other.steady if each.fault.kind not in seen]:
            found += *missing, *other.failing[:_SUSPECTS]
    # They are no fixed cases of the test that gets them, and so must not describe its findings.
    return [replace(case, generated=True) for case in found]


def fails_alike(ran: Sequence[CaseResult], others: Sequence[TestResult]) -> bool:
    """Say whether a test has no fault but those of its stand-ins, each in a listed case.

    Those cases are all that a finding is described by, so more would add nothing to it.
    """
    known = {each.fault.kind for other in others for each in other.steady}
    listed = {result.kind for result in ran if result.case.is_listed}
    seen = {result.kind for result in ran if result.kind}
    return seen <= known & listed and not any(result.status is Status.ERROR for result in ran)
