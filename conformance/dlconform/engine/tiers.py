"""Decides which tests start with only their corner cases.

The routes of a framework mostly share their code. So a rule's usual route gets every case, and
each other route gets the rest only if its corner cases go wrong.
"""

from __future__ import annotations

from collections.abc import Sequence

from dlconform.cases.corners import corners
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.engine.corpus import QUICK, THOROUGH
from dlconform.engine.kinds import CapabilitiesByName
from dlconform.engine.once import Once
from dlconform.engine.plan import has_minor_route, plan, skip_reason
from dlconform.engine.runner import CaseResult
from dlconform.protocols.registry import protocols_on
from dlconform.rules.catalogue import RULES
from dlconform.scenario.exits import Status
from dlconform.workers.specs import TestSpec


class Tiers:
    """Knows the usual routes. They depend on the targets alone, and never on what is selected."""

    def __init__(self, capabilities: CapabilitiesByName, profile: str) -> None:
        self._capabilities, self._profile = capabilities, profile
        self._usual = Once[tuple[str, str, str], dict[str, TestSpec]]()

    def is_secondary(self, test: TestSpec) -> bool:
        """Say whether another test of this rule and these frameworks stands for this one."""
        rule = RULES[test.rule]
        if rule.is_about_function or has_minor_route(test, self._capabilities):
            return False
        if test.via:
            return 2 in rule.pairing.frameworks
        key = test.rule, test.producer, test.consumer
        usual = list(self._usual.get(key, lambda: self._first_by_protocol(test)).values())
        # Each protocol has a parser of its own, which the general rules try in full.
        return test not in (usual if rule.role.general else usual[:1])

    def are_enough(self, test: TestSpec, ran: Sequence[CaseResult]) -> bool:
        """Say whether the corner cases have shown no sign that further cases could differ.

        Where the plainest case is refused and others are not, the corners may hide each other.
        """
        if self._profile == THOROUGH or (RULES[test.rule].role.general and self._profile != QUICK):
            return False
        statuses = [result.status for result in ran]
        if Status.ERROR in statuses or any(result.fault for result in ran):
            return False
        return Status.OK not in statuses or statuses[0] is Status.OK

    def _first_by_protocol(self, test: TestSpec) -> dict[str, TestSpec]:
        capabilities = {name: self._capabilities[name] for name in test.frameworks}
        first: dict[str, TestSpec] = {}
        for each in plan([RULES[test.rule]], protocols_on(test.device), capabilities, ()):
            is_alike = each.participants == test.participants
            if is_alike and not (
                has_minor_route(each, capabilities) or skip_reason(each, capabilities)
            ):
                first.setdefault(each.protocol, each)
        return first


def corners_of(test: TestSpec, cases: Sequence[Case]) -> list[Case]:
    """Choose the cases that a secondary test starts with."""
    rule = RULES[test.rule]
    family = FAMILIES[rule.cases]
    if family.strategy is None and family.space is None:
        return list(cases)  # It has nothing but corners.
    chosen = corners(cases, every_layout=family.trait is not None or rule.role.general)
    if rule.role.records is None:
        return chosen
    # The report says what becomes of each kind of array, on every route.
    kept = set(map(id, chosen))
    return [case for case in cases if id(case) in kept or not (case.generated or case.combined)]
