"""What a rule is, and the decorator that declares one."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from dlconform.adapter import BUFFER, DLPACK, INTERFACE, TABLE, Route
from dlconform.cases.calls import CALL_FAMILIES
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.protocols.registry import PROTOCOLS
from dlconform.rules.sources import NO_SOURCE, RECOMMENDATION, Source
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.faults import Level, Symptom

AREAS = ("ownership", "aliasing", "writability", "layout", "dtype", "protocol", "streams")
#: The last two are those of a user's function: as it takes arrays, and as it returns one.
SIDES = ("export", "import", "pair", "function", "result")
CAPSULES = (DLPACK, TABLE)

#: What the rules about functions have in common.
CALLED: dict[str, Any] = {"protocols": (DLPACK, INTERFACE, BUFFER), "probes": False}
FAMILIES.update(CALL_FAMILIES)

#: As one of the values of an option, this leaves the option out of the case.
ABSENT = object()


@dataclass(frozen=True)
class SkipReason:
    """Why a test has nothing to run."""

    verdict: Literal["skip", "unsupported"]
    text: str


#: A function that looks at a framework and its route, and objects if the rule does not apply.
Requirement = Callable[[Capabilities, Route], SkipReason | None]
#: The values of one option: a list, or a function of the framework and its route.
Choices = Sequence[Any] | Callable[[Capabilities, Route], Sequence[Any]]


@dataclass(frozen=True)
class Rule:
    """One statement that a framework must, or should, live up to, and how to test it."""

    id: str
    level: Level
    sources: tuple[Source, ...]
    #: The function that runs a case. It takes the context, the participants from producer to
    #: consumer, and the case.
    body: Callable[..., None]

    # Where it runs, and on what.

    #: The name of a family in `dlconform.cases.families`.
    cases: str
    protocols: tuple[str, ...] = tuple(PROTOCOLS)
    #: Options that are crossed with the cases.
    vary: Mapping[str, Choices] | None = None
    #: What the framework must have. In a pair rule, that is the producer.
    needs: tuple[Requirement, ...] = ()
    #: "host" or "device", if it applies to one kind of memory only.
    memory: str | None = None
    #: How many frameworks a pair rule runs over: 2, 3 or both.
    frameworks: tuple[int, ...] = (2,)
    #: Whether a pair rule runs on every route, or only on the usual one of each protocol.
    every_route: bool = False

    # What it needs of its worker.

    #: How many times each case is run in a row, in a process that has run nothing else.
    repeats: int = 1
    #: Whether each case needs a process that has run nothing else.
    own_process: bool = False
    #: Whether each case ends with the interpreter's own exit.
    exits: bool = False
    debug_allocator: bool = False
    #: Whether it stages races, which loading a kernel at its first use could hide.
    races: bool = False
    #: Whether it reads how much of a GPU's memory is free, which any other worker would change.
    alone_on_device: bool = False
    #: Whether one case makes thousands of exchanges, and so is given several timeouts.
    long: bool = False
    #: Whether the reference's memory must have pages of its own, even in a script.
    guard_pages: bool = False
    #: Any other circumstance that its faults need, in words that a finding's input can end with.
    condition: str = ""

    # How it relates to other rules.

    #: Whether to leave out the dtypes and layouts that another rule finds the consumer to get
    #: wrong. That keeps one fault from being reported under every rule.
    probes: bool = True
    #: Whether this is the rule that reports a dtype which goes wrong by itself.
    reports_dtypes: bool = False
    #: The plainest case of its side. Other rules skip a route that hangs on it.
    baseline: Case | None = None
    #: Whether this is the rule that reports a combination which is read wrong.
    general: bool = False
    #: What else a crash under this rule can account for in a pair, besides a crash.
    crash_explains: tuple[Symptom, ...] = ()
    #: The function that names the heading under which the report records a case's outcome.
    records: Callable[[Case], str] | None = None

    def __post_init__(self) -> None:
        choices = {
            "area": (self.area, AREAS),
            "side": (self.side, SIDES),
            "level": (self.level, get_args(Level)),
            "family of cases": (self.cases, tuple(FAMILIES)),
        }
        for what, (given, known) in choices.items():
            if given not in known:
                raise ValueError(f"{self.id}: the {what} must be one of {', '.join(known)}")
        if not re.fullmatch(r"\w+\.\w+\.[a-z0-9-]+", self.id):
            raise ValueError(f"{self.id}: an id is AREA.SIDE.NAME, in lower case with hyphens")
        if not self.summary and sys.flags.optimize < 2:  # -OO strips every docstring.
            raise ValueError(f"{self.id}: the docstring must state the rule")

    @property
    def area(self) -> str:
        return self.id.split(".")[0]

    @cached_property
    def side(self) -> str:
        return self.id.partition(".")[2].partition(".")[0]

    @property
    def is_about_function(self) -> bool:
        """Whether it is for `check` or `check_result`. Its body then takes one `Function`."""
        return self.side in SIDES[3:]

    @property
    def summary(self) -> str:
        return self._paragraphs[0]

    @property
    def details(self) -> str:
        return "\n\n".join(self._paragraphs[1:])

    @property
    def _paragraphs(self) -> list[str]:
        text = inspect.getdoc(self.body) or ""
        return [" ".join(paragraph.split()) for paragraph in text.split("\n\n")]

    def source_for(self, protocol: str, form: str = "object") -> Source:
        """Choose the citation. The standard binds `from_dlpack` to DLPack, but not `asarray`."""
        general = (protocol, form) == (DLPACK, "any-object")
        sources = (each for each in self.sources if not (general and each.is_array_api))
        fallback = NO_SOURCE if self.level == "hazard" else RECOMMENDATION
        return next((source for source in sources if protocol in source.protocols), fallback)

    @property
    def citations(self) -> list[Source]:
        return list(dict.fromkeys(map(self.source_for, self.protocols)))


#: By id, as the modules of the catalogue are imported: those about frameworks, and the rest.
DECLARED: dict[str, Rule] = {}
DECLARED_FOR_FUNCTIONS: dict[str, Rule] = {}


def rule(
    id: str, level: Level, *sources: Source, **options: Any
) -> Callable[[Callable[..., None]], Rule]:
    """Declare a rule. Its docstring states it, and `options` are the other fields of `Rule`."""

    def declare(body: Callable[..., None]) -> Rule:
        if id in DECLARED or id in DECLARED_FOR_FUNCTIONS:
            raise ValueError(f"{id}: another rule has this id")
        declared = Rule(id, level, sources, body, **options)
        if body.__module__.rpartition(".")[0] != __package__:
            raise ValueError(
                f"{id}: workers know only the rules in the package {__package__}, "
                f"so {body.__module__} cannot declare one"
            )
        (DECLARED_FOR_FUNCTIONS if declared.is_about_function else DECLARED)[id] = declared
        return declared

    return declare


@dataclass(frozen=True)
class Marked:
    """Chooses the adapter's methods that have this mark."""

    mark: str
    #: Further marks, which the check-up gives.
    also: tuple[str, ...] = ()

    def __call__(self, has: Capabilities, route: Route) -> list[str]:
        return [name for mark in (self.mark, *self.also) for name in has.operations.get(mark, [])]


def operations(mark: str, *also: str) -> dict[str, Choices]:
    """Vary the option "operation" over the adapter's methods that have this mark."""
    return {"operation": Marked(mark, also)}


def dunder_dlpack(has: Capabilities, route: Route) -> SkipReason | None:
    """Require that the framework has a say in the call of `__dlpack__`."""
    return SkipReason("unsupported", "this route passes a bare capsule") if route.bare else None


def from_dlpack(has: Capabilities, route: Route) -> SkipReason | None:
    """Require the standard's `from_dlpack`, as opposed to `asarray` and its kin."""
    if route.form == "any-object":
        return SkipReason("unsupported", "this route is not a from_dlpack function")
    return dunder_dlpack(has, route)


def wraps(has: Capabilities, route: Route) -> SkipReason | None:
    return (
        None if route.use == "wraps" else SkipReason("unsupported", "this route is meant to copy")
    )


def consumes(has: Capabilities, route: Route) -> SkipReason | None:
    """Require a route that owns what it is given. A borrower's capsule is its caller's."""
    return SkipReason("unsupported", "this route only borrows") if route.use == "borrows" else None


def read_only_flag(has: Capabilities, route: Route) -> SkipReason | None:
    if route.form == "legacy-capsule":
        text = "this route takes only legacy capsules, which have no read-only flag"
        return SkipReason("unsupported", text)
    return None


def read_only_arrays(has: Capabilities, route: Route) -> SkipReason | None:
    text = "it has no read-only arrays: the adapter has neither `freeze` nor `immutable`"
    return None if has.has_read_only else SkipReason("skip", text)


def mutable_arrays(has: Capabilities, route: Route) -> SkipReason | None:
    return SkipReason("skip", "the framework's arrays are immutable") if has.immutable else None


def method(name: str, otherwise: str) -> Requirement:
    """Require an optional method of the adapter."""
    missing = SkipReason("skip", f"{otherwise}: the adapter has no `{name}`")
    return lambda has, route: None if name in has.methods else missing


def keyword(name: str) -> Requirement:
    missing = SkipReason("unsupported", f"this route has no `{name}` keyword")
    return lambda has, route: None if name in route.keywords else missing
