"""The ways into and out of a C library, which follow from its hooks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dlconform.adapter import DLPACK, ArgumentForm, Route
from dlconform.scenario.capabilities import Capabilities
from dlconform.targets.c_library.symbols import (
    ADOPTS,
    BORROW,
    DESCRIBE,
    EXPORTS,
    PRODUCES,
    READ,
    is_legacy,
)
from dlconform.workers.specs import TestSpec


@dataclass(frozen=True)
class HookRoute:
    """A route, and the hooks that it calls."""

    route: Route
    #: The hook that takes or gives the tensor.
    hook: str
    #: The hook that shows the values of an array. There may be none.
    reader: str
    #: Whether the library itself states the dtype and the shape of an array.
    described: bool

    @property
    def second_look(self) -> bool:
        """Whether it only serves to see an import, which another route tests, exported again."""
        return self.route.name != self.hook


def routes_of(hooks: Sequence[str]) -> dict[str, HookRoute]:
    """List the routes by name, with the usual one of each side first."""
    adopts, exports = ([hook for hook in kind if hook in hooks] for kind in (ADOPTS, EXPORTS))
    reader = READ if READ in hooks else next(iter(exports), "")
    described = DESCRIBE in hooks or reader in EXPORTS
    found = [HookRoute(_way_in(hook, "adopt"), hook, reader, described) for hook in adopts]
    if BORROW in hooks:
        route = Route("import", DLPACK, BORROW, "borrow", "capsule", use="borrows")
        found.append(HookRoute(route, BORROW, BORROW, described=False))
    for export in (each for each in exports if adopts and each != reader):
        hook = min(adopts, key=lambda adopt: is_legacy(adopt) != is_legacy(export))
        route = _way_in(hook, f"adopt_for_{export.removeprefix('dlconform_')}", f" + {export}")
        found.append(HookRoute(route, hook, export, described=True))
    for at, hook in enumerate(each for each in (*EXPORTS, *PRODUCES) if each in hooks):
        # A partner needs an object with `__dlpack__`, which the usual route gives it.
        method = hook.removeprefix("dlconform_") if at else "export_dlpack"
        route = Route("export", DLPACK, hook, method, _form(hook) if at else "object")
        found.append(HookRoute(route, hook, reader, described))
    return {each.route.name: each for each in found}


def _way_in(hook: str, method: str, suffix: str = "") -> Route:
    return Route("import", DLPACK, hook + suffix, method, _form(hook))


def _form(hook: str) -> ArgumentForm:
    return "legacy-capsule" if is_legacy(hook) else "capsule"


def ways_of(test: TestSpec, capabilities: Mapping[str, Capabilities]) -> list[HookRoute]:
    """List the routes of C libraries that a test takes, from the producer to the consumer."""
    ends = (test.producer, test.export_route), (test.consumer, test.import_route)
    return [
        routes_of(capabilities[name].hooks)[route]
        for name, route in ends
        if route and capabilities[name].hooks
    ]
