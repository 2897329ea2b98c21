"""A C library in a worker, where one adapter serves every library whatever hooks it has."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dlconform.adapter import Adapter
from dlconform.scenario.capabilities import Ability, Capabilities, SkipReason
from dlconform.scenario.checkup import Checkup
from dlconform.targets.c_library.routes import HookRoute, routes_of
from dlconform.targets.c_library.symbols import BORROW, DESCRIBE, EXPORTS, PRODUCES, READ, is_legacy
from dlconform.workers.target import Target

_ADAPTER = "dlconform_frameworks.c_library:CLibrary"
#: The adapter wraps its tensors in capsules, and answers `__dlpack__` for it. A rule about those
#: would pass on the adapter's merit.
NOTHING_TO_TEST = SkipReason("skip", "the hooks of a C library give this rule nothing to test")


@dataclass(frozen=True)
class CLibraryTarget(Target):
    """A shared library, and the hooks that it defines."""

    kind = "c-library"

    path: str
    hooks: tuple[str, ...]

    @property
    def files(self) -> list[Path]:
        return [Path(self.path)]

    def load(self) -> Adapter:
        adapter: Adapter = pkgutil.resolve_name(_ADAPTER)(self.path)
        return adapter

    def describe(self, adapter: Adapter, checkup: Checkup) -> Capabilities:
        ways = routes_of(self.hooks)
        lacks = {name: _lacking(way, self.hooks) for name, way in ways.items()}
        lacks[""] = dict.fromkeys((Ability.PYTHON, Ability.THREADS), NOTHING_TO_TEST)
        routes = tuple(way.route for way in ways.values())
        capabilities = super().describe(adapter, checkup)
        return replace(capabilities, routes=routes, lacks=lacks, hooks=self.hooks)


def _lacking(way: HookRoute, hooks: Sequence[str]) -> dict[Ability, SkipReason]:
    """Say what one route cannot do, and why."""
    legacy = "this hook is for legacy tensors, which have no version or flags"
    can = {
        Ability.OWN_HOOK: (not way.second_look, "skip", f"it is tested on the route {way.hook}"),
        Ability.VERSIONS: (not is_legacy(way.hook), "unsupported", legacy),
    }
    if way.route.side == "import":
        can[Ability.READS] = bool(way.reader), "skip", f"it needs {READ} or an export hook"
        can[Ability.DESCRIBES] = way.described, "skip", f"it needs {DESCRIBE}"
        can[Ability.OWNS] = way.hook != BORROW, "unsupported", "this hook only borrows"
        exports = not set(EXPORTS).isdisjoint(hooks)
        can[Ability.EXPORTS_AGAIN] = exports, "skip", "it needs an export hook"
    else:
        keeps = way.hook not in PRODUCES
        can[Ability.KEEPS_SOURCE] = keeps, "unsupported", "this hook leaves no array behind"
    return {
        ability: SkipReason("skip" if verdict == "skip" else "unsupported", why)
        for ability, (able, verdict, why) in can.items()
        if not able
    }
