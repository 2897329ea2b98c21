"""The interface that each kind of target implements. The engine knows nothing else of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import ClassVar

from dlconform import plugins
from dlconform.adapter import Route
from dlconform.cases.limits import Limits
from dlconform.cases.model import PLAIN_DTYPE, Case
from dlconform.engine.environment import Environment
from dlconform.engine.proof import Proof
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.engine.scripts import Script, python_script
from dlconform.rules.catalogue import RULES
from dlconform.scenario.capabilities import Capabilities, SkipReason
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import Target

CapabilitiesByName = Mapping[str, Capabilities]


class TargetKind:
    """A kind of target, as the supervisor sees it. The defaults suit one that has an adapter."""

    #: The name of its entry point in `dlconform.targets`, and the `kind` of its `Target`.
    name: ClassVar[str]
    #: The highest is asked first to parse a word, and decides a test of several kinds.
    precedence: ClassVar[int] = 0
    #: Whether one of its routes can stand for the others, which then start with their corner cases.
    routes_share_code: ClassVar[bool] = True

    def parse(self, word: str, environment: Environment) -> Target | None:
        """Return the target that a word names, or None if the word is not for this kind."""
        return None

    def anchored(self, word: str, anchor: Callable[[str], str]) -> str | None:
        """Apply `anchor` to the path in a word, if it is a word of this kind and has one."""
        return None

    def installed(self, environment: Environment) -> list[Target]:
        """List the targets that are tested when none is named."""
        return []

    def studied(
        self, runner: CaseRunner, capabilities: Capabilities, plain: Mapping[TestSpec, CaseResult]
    ) -> Capabilities:
        """Add what only further cases can show, given how a plain one has ended on each route."""
        return capabilities

    def subject(
        self, test: TestSpec, capabilities: CapabilitiesByName
    ) -> tuple[Capabilities, Route | None]:
        """Return the target and the route that a rule's requirements and options refer to."""
        if RULES[test.rule].side == "import":
            target, side, name = capabilities[test.consumer], "import", test.import_route
        else:
            target, side, name = capabilities[test.producer], "export", test.export_route
        return target, target.route(side, test.protocol, name) if name else None

    def objection(self, test: TestSpec, capabilities: CapabilitiesByName) -> SkipReason | None:
        """Say why a test whose routes exist would show nothing, if so."""
        target, route = self.subject(test, capabilities)
        assert route is not None
        unmet = (need(target, route) for need in RULES[test.rule].needs)
        return missing_ability(test, capabilities) or next(filter(None, unmet), None)

    def fit(
        self, cases: list[Case], test: TestSpec, capabilities: CapabilitiesByName
    ) -> Iterable[Case]:
        """Add a twin within the targets' limits for each case. Beyond them they must refuse."""
        limits = limits_for(test, capabilities)
        return cases if limits == Limits() else [*map(limits.fitted, cases), *cases]

    def own_call(self, test: TestSpec) -> str:
        """Name the target that is itself the call under test, if it is no library with routes."""
        return ""

    def script(self, runner: CaseRunner, test: TestSpec, proof: Proof, title: str) -> Script:
        """Write the script of a finding."""
        return python_script(runner, test, proof, title)


@cache
def all_kinds() -> dict[str, TargetKind]:
    """Return every kind by name, in order of precedence."""
    found = [(each, each.instance_of(TargetKind)) for each in plugins.in_group(plugins.KINDS)]
    found.sort(key=lambda each: -each[1].precedence)
    return plugins.by_name(((kind.name, plugin, kind) for plugin, kind in found), "kind of target")


def kind_of(test: TestSpec, capabilities: CapabilitiesByName) -> TargetKind:
    """Return the kind that decides a test."""
    kinds = (all_kinds()[capabilities[name].kind] for name in test.frameworks)
    return max(kinds, key=lambda kind: kind.precedence)


def limits_for(test: TestSpec, capabilities: CapabilitiesByName) -> Limits:
    """Return the limits within which all the test's targets can work, if there are such."""
    every = [capabilities[name].limits for name in test.frameworks]
    ranks = [set(each.ranks) for each in every if each.ranks] or [set()]
    dtype = next((each.dtype for each in every if each.dtype != PLAIN_DTYPE), PLAIN_DTYPE)
    return Limits(tuple(sorted(set.intersection(*ranks) - {0})), dtype)


def missing_ability(test: TestSpec, capabilities: CapabilitiesByName) -> SkipReason | None:
    """Match what the rule needs with what each target can do on its route."""
    ends = (test.consumer, test.import_route), (test.producer, test.export_route), (test.via, "")
    reasons = (
        capabilities[name].lacking(ability, route)
        for ability in RULES[test.rule].abilities
        for name, route in ends
        if name in test.frameworks
    )
    return next(filter(None, reasons), None)
