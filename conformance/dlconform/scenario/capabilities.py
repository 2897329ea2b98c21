"""What an adapter and its framework offer."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Literal

from dlconform.adapter import Route
from dlconform.cases.limits import Limits
from dlconform.devices import HOST, Device
from dlconform.scenario.naming import Names


def route_label(side: str, protocol: str, name: str) -> str:
    """Name a route among the methods that were left out."""
    return f"{side} by {protocol} ({name})"


@dataclass(frozen=True)
class SkipReason:
    """Why a test has nothing to run."""

    verdict: Literal["skip", "unsupported"]
    text: str


class Ability(StrEnum):
    """Something that a library in Python always does, and that another target may not."""

    #: It speaks the protocols of Python itself, with their methods, keywords and capsules.
    PYTHON = auto()
    #: Its scripts can use a second thread.
    THREADS = auto()
    #: The route has a call of its own, and is not another way to look at what that call gives.
    OWN_HOOK = auto()
    #: It knows versioned tensors.
    VERSIONS = auto()
    #: It shows the values of an import, states its dtype and shape, owns it, and exports it again.
    READS = auto()
    DESCRIBES = auto()
    OWNS = auto()
    EXPORTS_AGAIN = auto()
    #: An export leaves the array that it came from.
    KEEPS_SOURCE = auto()


@dataclass(frozen=True)
class Accepted:
    """What one route of a C library was seen to accept."""

    dtypes: list[str]
    ranks: list[int]
    #: Whether the last axis must have the three channels of an image.
    channels: bool


@dataclass(frozen=True)
class Capabilities:
    """What a worker found out about one target."""

    version: str
    routes: tuple[Route, ...]
    #: The optional methods of the adapter interface that can be used.
    methods: tuple[str, ...]
    #: The names of the adapter's operations, by their mark: "in-place", "grows" and so on.
    operations: dict[str, list[str]]
    dtypes: list[str]
    immutable: bool
    #: The version of the array API standard that it claims, if it claims one.
    array_api_version: str
    fork_safe: bool
    #: How many modules it loads. That measures its import time in a way that never varies.
    modules_loaded: int
    device: Device = HOST
    #: Whether a forked worker that has loaded it can exit. It may wait for a thread that is lost.
    fork_exits: bool = True
    #: The methods that cannot be used, because the simulation runs no kernels.
    needs_kernels: list[str] = field(default_factory=list)
    #: The methods, routes and dtypes that the release lacks or that failed a check-up, with why.
    left_out: dict[str, str] = field(default_factory=dict)
    #: The adapter's `settings`.
    settings: dict[str, str] = field(default_factory=dict)
    #: The file from which the library was loaded, if it is a module.
    file: str = ""
    limits: Limits = field(default_factory=Limits)
    #: The name of its `TargetKind`.
    kind: str = ""
    #: What it cannot do and why, by the name of a route. What it never does is under "".
    lacks: dict[str, dict[Ability, SkipReason]] = field(default_factory=dict)
    #: The hooks of a C library, and what each of its routes accepts.
    hooks: tuple[str, ...] = ()
    accepted: dict[str, Accepted] = field(default_factory=dict)
    names: Names = field(default_factory=Names)

    @property
    def has_read_only(self) -> bool:
        """Whether any of its arrays are read-only or immutable."""
        return self.immutable or "freeze" in self.methods

    @property
    def queues_work(self) -> bool:
        """Whether it can be told to copy on a given stream."""
        return "copy" in self.methods

    def lacking(self, ability: Ability, route: str = "") -> SkipReason | None:
        """Say why it cannot do something, by this route or at all, if it cannot."""
        return self.lacks.get("", {}).get(ability) or self.lacks.get(route, {}).get(ability)

    def settings_for(self, outcome: str) -> list[str]:
        """List the settings on which an outcome, or a kind of fault, depends."""
        return [self.settings[outcome]] if outcome in self.settings else []

    def without(self, side: str, protocol: str, name: str, why: str) -> Capabilities:
        """Leave a route out. It goes last, so that another becomes the usual one."""
        lacking = self.route(side, protocol, name)
        routes = tuple(sorted(self.routes, key=lambda route: route == lacking))
        left_out = {**self.left_out, route_label(side, protocol, name): why}
        return replace(self, routes=routes, left_out=left_out)

    def why_lacking(self, route: Route) -> str:
        """Say why the installed release lacks a route of the adapter, if it does."""
        return self.left_out.get(route_label(route.side, route.protocol, route.name), "")

    def routes_for(self, side: str, protocol: str) -> list[Route]:
        """List the routes of one side and protocol, the usual one first."""
        return [route for route in self.routes if (route.side, route.protocol) == (side, protocol)]

    def route(self, side: str, protocol: str, name: str = "") -> Route | None:
        """Return the route of this name, or with no name the usual one, which is never minor."""
        routes = [route for route in self.routes_for(side, protocol) if name or not route.minor]
        return next((route for route in routes if name in ("", route.name)), None)
