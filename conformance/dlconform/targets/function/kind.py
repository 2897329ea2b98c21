"""A function as the engine sees it. Only `check` names one, so no word of `run` does."""

from __future__ import annotations

from dlconform.adapter import Route
from dlconform.engine.kinds import CapabilitiesByName, TargetKind
from dlconform.scenario.capabilities import Capabilities
from dlconform.targets.function.target import FunctionTarget
from dlconform.workers.specs import TestSpec


class Functions(TargetKind):
    """A function declares no routes, so each form of argument is tried as one."""

    name = FunctionTarget.kind
    precedence = 2
    routes_share_code = False

    def subject(
        self, test: TestSpec, capabilities: CapabilitiesByName
    ) -> tuple[Capabilities, Route]:
        return capabilities[test.frameworks[-1]], Route("import", test.protocol, test.route)

    def own_call(self, test: TestSpec) -> str:
        return test.frameworks[-1]
