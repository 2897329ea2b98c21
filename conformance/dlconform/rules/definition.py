"""What a rule is, and the decorator that declares one."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, get_args

from dlconform import plugins
from dlconform.adapter import BUFFER, DLPACK, INTERFACE, TABLE, Route
from dlconform.cases.calls import CALL_FAMILIES
from dlconform.cases.families import BYTEWISE, FAMILIES, LAYOUTS
from dlconform.cases.model import Case
from dlconform.cases.variations import VARIED_FAMILIES
from dlconform.protocols.registry import PROTOCOLS
from dlconform.rules.sources import NO_SOURCE, RECOMMENDATION, Source
from dlconform.scenario.capabilities import Ability, Capabilities, SkipReason
from dlconform.scenario.faults import Level, Symptom

AREAS = ("ownership", "aliasing", "writability", "layout", "dtype", "protocol", "streams")
#: The last two are those of a user's function: as it takes arrays, and as it returns one.
SIDES = ("export", "import", "pair", "function", "result")
CAPSULES = (DLPACK, TABLE)

FAMILIES.update(CALL_FAMILIES | VARIED_FAMILIES)

#: As one of the values of an option, this leaves the option out of the case.
ABSENT = object()


#: A function that looks at a framework and its route, and objects if the rule does not apply.
Requirement = Callable[[Capabilities, Route], SkipReason | None]
#: The values of one option: a list, or a function of the framework and its route.
Choices = Sequence[Any] | Callable[[Capabilities, Route], Sequence[Any]]
#: A way in which two faults can be seen to be one. `Follows.when` says what each means.
Likeness = Literal["has-input", "same-layout", "most-dtypes", "same-exception", "same-maker"]


@dataclass(frozen=True)
class Pairing:
    """Which tests a pair rule has."""

    #: How many frameworks it runs over: 2, 3 or both.
    frameworks: tuple[int, ...] = (2,)
    #: Whether it runs on every route, or only on the usual one of each protocol.
    every_route: bool = False


@dataclass(frozen=True)
class Bare:
    """How a rule applies to a library that takes and gives bare tensors, with no Python between."""

    #: The name of the check in such a library's scripts. Without one, it needs a partner.
    check: str = ""
    needs: tuple[Ability, ...] = ()
    #: Whether an import is also looked at through each of the library's exports.
    every_reader: bool = False
    #: Whether it also gets cases that the library refuses, and the smallest that it accepts.
    also_refused: bool = False
    also_tiny: bool = False


@dataclass(frozen=True)
class Execution:
    """What a rule needs of the worker that runs its cases."""

    #: How many times each case is run in a row, in a process that has run nothing else.
    repeats: int = 1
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


@dataclass(frozen=True)
class Role:
    """How a rule relates to the others."""

    #: Whether to leave out the dtypes and layouts that another rule finds the consumer to get
    #: wrong. That keeps one fault from being reported under every rule.
    probes: bool = True
    #: Whether the rule names the owner as it runs, so that no cause is searched for.
    names_owner: bool = False
    #: Whether this is the rule that reports a dtype which goes wrong by itself.
    reports_dtypes: bool = False
    #: The plainest case of its side. Other rules skip a route that hangs on it.
    plainest: Case | None = None
    #: Whether this is the rule that reports a combination which is read wrong.
    general: bool = False
    #: Whether it also runs on minor routes, as the rules on one layout or on dtypes do anyway.
    every_call: bool = False
    #: Whether this is the rule that reports a lost reference, of which a process dies later.
    counts_references: bool = False
    #: What else a crash under this rule can account for in a pair, besides a crash.
    crash_explains: tuple[Symptom, ...] = ()
    #: The function that names the heading under which the report records a case's outcome.
    records: Callable[[Case], str] | None = None


@dataclass(frozen=True)
class Follows:
    """Says that a fault of a rule follows from a more basic one, and so is part of its bug."""

    kind: str
    #: The id of the rule that reports the basic fault, and that fault's kind if it is another.
    rule: str
    basic_kind: str = ""
    #: What the run must show besides both faults on one route: that the failing case has the input
    #: which the basic fault needs, that both show in the same kind of layout, that the basic
    #: fault affects most dtypes, or that both are the very same exception. With "same-maker" the
    #: basic fault may be on any route, and both show first in the same everyday array.
    when: Likeness = "has-input"

    def __post_init__(self) -> None:
        known = get_args(Likeness)
        if self.when not in known:
            raise ValueError(f"the `when` of `Follows` must be one of {', '.join(known)}")

    @property
    def basis(self) -> tuple[str, str]:
        """The basic fault's rule and kind."""
        return self.rule, self.basic_kind or self.kind


#: What the rules about functions have in common.
CALLED: dict[str, Any] = {
    "protocols": (DLPACK, INTERFACE, BUFFER),
    "role": Role(probes=False, names_owner=True),
}


_DEFERRED = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _takes(function: Any, count: int, **keywords: object) -> bool:
    try:
        inspect.signature(function).bind(*[None] * count, **keywords)
    except TypeError:
        return False
    return True


@dataclass(frozen=True)
class Rule:
    """One statement that a framework must, or should, live up to, and how to test it."""

    id: str
    level: Level
    sources: tuple[Source, ...]
    #: The function that runs a case. It takes the context, the participants from producer to
    #: consumer, and the case.
    body: Callable[..., None]
    #: The name of a family in `dlconform.cases.families`.
    cases: str
    #: Options that are crossed with the cases.
    vary: Mapping[str, Choices] | None = None
    #: What the rule itself makes unusual about the array, in words that follow "an array" in a
    #: title. It may name an option in braces.
    given: str = ""
    #: What the rule passes in place of an array, in the words of a title.
    given_instead: str = ""

    protocols: tuple[str, ...] = tuple(PROTOCOLS)
    #: What the framework must have. In a pair rule, that is the producer.
    needs: tuple[Requirement, ...] = ()
    #: "host" or "device", if it applies to one kind of memory only.
    memory: str | None = None

    pairing: Pairing = Pairing()
    #: Without this, the rule applies only to libraries that speak the protocols of Python.
    bare: Bare | None = None
    execution: Execution = Execution()
    role: Role = Role()
    follows: Sequence[Follows] = ()

    def __post_init__(self) -> None:
        choices = {
            "area": (self.area, AREAS),
            "side": (self.side, SIDES),
            "level": (self.level, get_args(Level)),
            "family of cases": (self.cases, tuple(FAMILIES)),
        }
        choices |= {f"protocol {name!r}": (name, tuple(PROTOCOLS)) for name in self.protocols}
        choices["memory"] = self.memory or "host", ("host", "device")
        for what, (given, known) in choices.items():
            if given not in known:
                raise ValueError(f"{self.id}: the {what} must be one of {', '.join(known)}")
        if not re.fullmatch(r"\w+\.\w+\.[a-z0-9-]+", self.id):
            raise ValueError(f"{self.id}: an id is AREA.SIDE.NAME, in lower case with hyphens")
        if not self.summary and sys.flags.optimize < 2:  # -OO strips every docstring.
            raise ValueError(f"{self.id}: the docstring must state the rule")
        count = 1 if self.is_about_function else max(self.pairing.frameworks)
        if not _takes(self.body, 1 + count, case=None):
            takes = f"the context, {count} participants and `case`"
            raise ValueError(f"{self.id}: its function must take {takes}")
        if self.body.__code__.co_flags & _DEFERRED:
            raise ValueError(f"{self.id}: its function would never run, with `yield` or `async`")
        if not all(isinstance(each, Source) for each in self.sources):
            raise ValueError(f"{self.id}: each source must be a dlconform.rules.sources.Source")
        if not isinstance(self.follows, Sequence) or {*map(type, self.follows)} - {Follows}:
            raise ValueError(f"{self.id}: `follows` must be a list of `Follows`")
        computed = (each for each in (self.vary or {}).values() if not isinstance(each, Sequence))
        if not all(_takes(each, 2) for each in (*self.needs, *computed)):
            raise ValueError(
                f"{self.id}: each of `needs`, and each value of `vary` that is no list, must be a "
                "function of the capabilities and the route"
            )

    @property
    def area(self) -> str:
        """The first part of the id, such as `layout`."""
        return self.id.split(".")[0]

    @cached_property
    def side(self) -> str:
        """The second part of the id, such as `import`."""
        return self.id.partition(".")[2].partition(".")[0]

    @property
    def is_about_function(self) -> bool:
        """Whether it is for `check` or `check_result`. Its body then takes one `Function`."""
        return self.side in SIDES[3:]

    @property
    def is_basic(self) -> bool:
        """Whether it reports a dtype or a layout feature that fails by itself."""
        role = self.role
        return role.plainest is not None or role.reports_dtypes or self.cases in LAYOUTS | BYTEWISE

    @property
    def suits_every_call(self) -> bool:
        """Whether it runs on minor routes. The rules that other tests rely on always do."""
        return self.is_basic or self.role.every_call

    @property
    def abilities(self) -> tuple[Ability, ...]:
        """What a target must be able to do for the rule to show anything of it."""
        if self.bare is None:
            return (Ability.PYTHON,)
        return self.bare.needs if self.bare.every_reader else (Ability.OWN_HOOK, *self.bare.needs)

    @property
    def summary(self) -> str:
        """The first paragraph of the docstring, which states the rule."""
        return self._paragraphs[0]

    @property
    def details(self) -> str:
        """The paragraphs of the docstring that follow the summary."""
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
        """The sources that it rests on, over all of its protocols, each listed once."""
        return list(dict.fromkeys(map(self.source_for, self.protocols)))


def rule(
    id: str, level: Level, *sources: Source, **options: Any
) -> Callable[[Callable[..., None]], Rule]:
    """Declare a rule. Its docstring states it, and `options` are the other fields of `Rule`."""

    def declare(body: Callable[..., None]) -> Rule:
        declared = Rule(id, level, sources, body, **options)
        if body.__module__ not in (each.value for each in plugins.in_group(plugins.RULES)):
            raise ValueError(
                f"{id}: workers know only the modules in the entry points {plugins.RULES}, "
                f"so {body.__module__} cannot declare one"
            )
        return declared

    return declare


@dataclass(frozen=True)
class Marked:
    """Chooses the adapter's methods that have this mark."""

    mark: str
    #: Further marks, which the check-up gives.
    also: tuple[str, ...] = ()

    def __call__(self, capabilities: Capabilities, route: Route) -> list[str]:
        """List the names of those methods, which are the same on every route."""
        return [
            name
            for mark in (self.mark, *self.also)
            for name in capabilities.operations.get(mark, [])
        ]


def operations(mark: str, *also: str) -> dict[str, Choices]:
    """Vary the option "operation" over the adapter's methods that have this mark."""
    return {"operation": Marked(mark, also)}


def dunder_dlpack(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require that the framework has a say in the call of `__dlpack__`."""
    return SkipReason("unsupported", "this route passes a bare capsule") if route.bare else None


def standard_export(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require the array's own side of the protocol, as opposed to a function that converts it."""
    if route.method == PROTOCOLS[route.protocol].export_method:
        return None
    return SkipReason("unsupported", "this route is not the protocol's own method")


def from_dlpack(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require the standard's `from_dlpack`, as opposed to `asarray` and its kin."""
    if route.form == "any-object":
        return SkipReason("unsupported", "this route is not a from_dlpack function")
    return dunder_dlpack(capabilities, route)


def wraps(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require a route that is meant to share the memory."""
    return (
        None if route.use == "wraps" else SkipReason("unsupported", "this route is meant to copy")
    )


def consumes(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require a route that owns what it is given. A borrower's capsule is its caller's."""
    return SkipReason("unsupported", "this route only borrows") if route.use == "borrows" else None


def read_only_flag(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require a route whose capsules can be flagged as read-only."""
    if route.form == "legacy-capsule":
        text = "this route takes only legacy capsules, which have no read-only flag"
        return SkipReason("unsupported", text)
    return None


def read_only_arrays(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require a framework that has read-only arrays."""
    text = "it has no read-only arrays: the adapter has neither `freeze` nor `immutable`"
    return None if capabilities.has_read_only else SkipReason("skip", text)


def mutable_arrays(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require a framework whose arrays can be written."""
    return (
        SkipReason("skip", "the framework's arrays are immutable")
        if capabilities.immutable
        else None
    )


def method(name: str, otherwise: str) -> Requirement:
    """Require an optional method of the adapter."""
    missing = SkipReason("skip", f"{otherwise}: the adapter has no `{name}`")
    return lambda capabilities, route: None if name in capabilities.methods else missing


def keyword(name: str) -> Requirement:
    """Require a route that takes this keyword."""
    missing = SkipReason("unsupported", f"this route has no `{name}` keyword")
    return lambda capabilities, route: None if name in route.keywords else missing
