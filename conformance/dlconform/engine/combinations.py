"""Chooses the combinations that a test runs after its listed cases.

Each value of each dimension is first tried alone. One that fails or does not apply goes no further.
One that is refused would hide whatever else a case has, so the other pairs are covered without it.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, product
from typing import Any

from dlconform.cases.codec import identity
from dlconform.cases.covering import Point, alone, pairwise
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.cases.spaces import DEGENERATE, LAYOUT
from dlconform.engine.corpus import completed, normaliser, option_choices, sources_for
from dlconform.engine.kinds import CapabilitiesByName, limits_for
from dlconform.engine.runner import CaseResult
from dlconform.rules.catalogue import RULES
from dlconform.scenario.exits import Status
from dlconform.workers.specs import TestSpec

_MOST_KEPT = 10_000
_TAKEN = (Status.OK, Status.FAULT)
_NOT_TAKEN = (Status.REFUSED, Status.INAPPLICABLE, Status.UNSUPPORTED)


#: The cases of all spaces, which most tests share, so that each is built and classified once.
_cases: dict[tuple[Callable[..., Case], str], Case] = {}


def _case_at(build: Callable[..., Case], values: dict[str, Any]) -> Case:
    if (case := _cases.get(key := (build, repr(values)))) is None:
        if len(_cases) > _MOST_KEPT:  # An exploration goes on for ever.
            _cases.clear()
        case = _cases[key] = replace(build(**values), combined=True)
    return case


def _statuses(results: Sequence[CaseResult]) -> dict[str, Status]:
    return {identity(result.case): result.status for result in results}


class Combinations:
    """The space of a test's family, with the rule's options and the adapter's sources."""

    def __init__(self, test: TestSpec, capabilities: CapabilitiesByName) -> None:
        self._test, self._normalised = test, normaliser(test, capabilities)
        self._space = FAMILIES[RULES[test.rule].cases].space
        self._dimensions: dict[str, Sequence[Any]] = {}
        if self._space is not None:
            self._dimensions = {
                **self._space.within(limits_for(test, capabilities)).dimensions,
                "choice": option_choices(test, capabilities),
                "source": ["", *sources_for(test, capabilities)],
            }
        self.sizes = tuple(map(len, self._dimensions.values()))
        self._alone = alone(self.sizes)
        self._built: dict[Point, Case] = {}

    def rebase(self, results: Sequence[CaseResult]) -> bool:
        """If the plainest case was not taken, make a value that was the plainest, and say so."""
        statuses = _statuses(results) if self._space else {}
        if self._space is None or self._status((0,) * len(self.sizes), statuses) not in _NOT_TAKEN:
            return False
        # A value that is taken and then fails will do, or no other choice would be tried with it.
        for status, ((axis, at), point) in product(_TAKEN, self._alone.items()):
            if self._status(point, statuses) is status:
                name, values = list(self._dimensions.items())[axis]
                self._dimensions[name] = [values[at], *values[:at], *values[at + 1 :]]
                self._built.clear()
                return True
        return False

    def singles(self) -> list[Case]:
        """List the plainest case, and one for each value alone."""
        if self._space is None:
            return []
        points = [(0,) * len(self.sizes), *self._alone.values()]
        if "vector" in (shapes := self._dimensions["axes"]):  # A source may make nothing else.
            vector = self._alone.get((self._axes, shapes.index("vector")), points[0])
            points += ((*vector[:-1], source) for source in range(1, self.sizes[-1]))
        return [self._single(point) for point in points]

    def layout_pairs(self) -> list[Case]:
        """List a small plain case for each two values of the dimensions that make up a layout."""
        names = list(self._dimensions)
        alone = [point for (axis, _), point in self._alone.items() if names[axis] in LAYOUT]
        points = (tuple(map(max, one, other)) for one, other in combinations(alone, 2))
        return [self._single(point) for point in dict.fromkeys(points)]

    def _single(self, point: Point) -> Case:
        if point not in self._built:
            self._built[point] = self.at(point)
        return self._built[point]

    @property
    def _axes(self) -> int:
        return list(self._dimensions).index("axes")

    def _status(self, point: Point, statuses: Mapping[str, Status]) -> Status | None:
        return statuses.get(identity(self._single(point)))

    def pairs(self, results: Sequence[CaseResult]) -> list[Case]:
        """List cases in which every two values meet, given how the singles ended."""
        statuses = _statuses(results) if self._space else {}
        if Status.OK not in statuses.values():
            return []
        plain = self._status((0,) * len(self.sizes), statuses)
        if plain not in (Status.OK, *_NOT_TAKEN):
            return []  # Most combinations would only repeat that fault.
        ended = {c: self._status(p, statuses) for c, p in self._alone.items()}
        # What does not happen to the plainest case is the doing of the one value that differs.
        odd = {choice for choice, status in ended.items() if status not in (plain, Status.OK)}
        refused = {choice for choice in odd if ended[choice] is Status.REFUSED}
        axis, shapes = self._axes, self._dimensions["axes"]
        degenerate = {(axis, at) for at, name in enumerate(shapes) if at and name in DEGENERATE}
        points = pairwise(self.sizes, frozenset(refused | degenerate), frozenset(odd - refused))
        return [self.at(point) for point in points]

    def at(self, point: Point) -> Case:
        """Build the case at a point, which gives a position in each dimension."""
        assert self._space is not None
        chosen = zip(self._dimensions.items(), point, strict=True)
        values = {name: values[at] for (name, values), at in chosen}
        choice, source = values.pop("choice"), values.pop("source")
        case = _case_at(self._space.build, values)
        return self._normalised(completed(self._test, case, choice, source))
