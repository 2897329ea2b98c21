"""What a rule is, and the decorator that declares one."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from dlconform.adapter import DLPACK, PROTOCOLS, TABLE, Route
from dlconform.cases.families import FAMILIES
from dlconform.rules.sources import NO_SOURCE, RECOMMENDATION, Source
from dlconform.scenario.endings import Level
from dlconform.scenario.survey import Survey

AREAS = ("ownership", "aliasing", "writability", "layout", "dtype", "protocol", "streams")
SIDES = ("export", "import", "pair")
CAPSULES = (DLPACK, TABLE)

#: Given a framework and its route, why the rule has nothing to test there: (verdict, reason).
Need = Callable[[Survey, Route], tuple[str, str] | None]
#: The values of one option: a list, or a function of the framework and its route.
Choices = Sequence[Any] | Callable[[Survey, Route], Sequence[Any]]


@dataclass(frozen=True)
class Rule:
    id: str
    level: Level
    sources: tuple[Source, ...]
    #: Takes the parties, from producer to consumer, and the case.
    body: Callable[..., None]
    #: The name of a family in `dlconform.cases.families`.
    cases: str
    protocols: tuple[str, ...] = PROTOCOLS
    #: Options that are crossed with the cases.
    vary: Mapping[str, Choices] | None = None
    #: What the framework must have. In a pair rule, the producer.
    needs: tuple[Need, ...] = ()
    #: Leave out the layout features that the consumer gets wrong on their own, so that one
    #: fault is not reported under every rule.
    probes: bool = False
    #: The case ends with the interpreter's own exit.
    exits: bool = False
    debug_allocator: bool = False
    #: How many frameworks a pair rule runs over: 2, 3 or both.
    parties: tuple[int, ...] = (2,)
    #: Whether a pair rule runs on every route, or only on the first of each protocol.
    every_route: bool = False
    #: The property of a case by which its outcome is recorded: "dtype", "layout" or "read-only".
    records: str | None = None
    #: "host" or "device", if it applies to one kind of memory only.
    memory: str | None = None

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

    @property
    def side(self) -> str:
        return self.id.partition(".")[2].partition(".")[0]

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

    def source_for(self, protocol: str, carrier: str = "object") -> Source:
        """The standard's words on DLPack bind `from_dlpack`, and not `asarray` or its kin."""
        general = (protocol, carrier) == (DLPACK, "any-object")
        sources = (each for each in self.sources if not (general and each.is_array_api))
        fallback = NO_SOURCE if self.level == "hazard" else RECOMMENDATION
        return next((source for source in sources if protocol in source.protocols), fallback)

    @property
    def citations(self) -> list[Source]:
        return list(dict.fromkeys(map(self.source_for, self.protocols)))


#: By id, as the modules of the catalogue are imported.
DECLARED: dict[str, Rule] = {}


def rule(
    id: str, level: Level, *sources: Source, **options: Any
) -> Callable[[Callable[..., None]], Rule]:
    """Declare a rule. Its docstring states it, and `options` are the other fields of `Rule`."""

    def declare(body: Callable[..., None]) -> Rule:
        if id in DECLARED:
            raise ValueError(f"{id}: another rule has this id")
        DECLARED[id] = Rule(id, level, sources, body, **options)
        return DECLARED[id]

    return declare


@dataclass(frozen=True)
class Marked:
    """Chooses the adapter's methods that have this mark."""

    mark: str

    def __call__(self, survey: Survey, route: Route) -> list[str]:
        return survey.operations.get(self.mark, [])


def operations(mark: str) -> dict[str, Choices]:
    """Vary the option "operation" over the adapter's methods that have this mark."""
    return {"operation": Marked(mark)}


def dunder_dlpack(survey: Survey, route: Route) -> tuple[str, str] | None:
    """The rule is about the call of `__dlpack__`."""
    return ("unsupported", "this route passes a bare capsule") if route.bare else None


def from_dlpack(survey: Survey, route: Route) -> tuple[str, str] | None:
    """The rule is about the standard's `from_dlpack`, and says nothing of `asarray` and its kin."""
    if route.carrier == "any-object":
        return "unsupported", "this route is not a from_dlpack function"
    return dunder_dlpack(survey, route)


def wraps(survey: Survey, route: Route) -> tuple[str, str] | None:
    return None if route.use == "wraps" else ("unsupported", "this route is meant to copy")


def consumes(survey: Survey, route: Route) -> tuple[str, str] | None:
    """What a borrower is given is a `DLTensor`. The capsule around it is its caller's business."""
    return ("unsupported", "this route only borrows") if route.use == "borrows" else None


def read_only_flag(survey: Survey, route: Route) -> tuple[str, str] | None:
    if route.carrier == "legacy-capsule":
        return "unsupported", "this route takes only legacy capsules, which have no read-only flag"
    return None


def read_only_arrays(survey: Survey, route: Route) -> tuple[str, str] | None:
    lacking = "skip", "it has no read-only arrays: the adapter has neither `freeze` nor `immutable`"
    return None if survey.has_read_only else lacking


def mutable_arrays(survey: Survey, route: Route) -> tuple[str, str] | None:
    return ("skip", "the framework's arrays are immutable") if survey.immutable else None


def keyword(name: str) -> Need:
    missing = "unsupported", f"this route has no `{name}` keyword"
    return lambda survey, route: None if name in route.keywords else missing
