"""Chooses the combinations that a test runs after its corner cases.

Each value of each dimension is first tried alone. One that fails or does not apply goes no further.
One that is refused would hide whatever else a case has, so the other pairs are covered without it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from dlconform.cases.codec import identity
from dlconform.cases.covering import Point, alone, pairwise
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.cases.spaces import DEGENERATE
from dlconform.engine.corpus import completed, distinct, limits_for, option_choices, sources_for
from dlconform.engine.plan import CapabilitiesByName
from dlconform.engine.runner import CaseResult
from dlconform.rules.catalogue import RULES
from dlconform.scenario.exits import Status
from dlconform.workers.specs import TestSpec

_HARMLESS = (Status.OK, Status.REFUSED, Status.INAPPLICABLE, Status.UNSUPPORTED)


class Combinations:
    """The space of a test's family, with the rule's options and the adapter's sources."""

    def __init__(self, test: TestSpec, capabilities: CapabilitiesByName) -> None:
        self._test, self._capabilities = test, capabilities
        self._space = FAMILIES[RULES[test.rule].cases].space
        self._dimensions: dict[str, Sequence[Any]] = {}
        if self._space is not None:
            self._dimensions = {
                **self._space.within(limits_for(test, capabilities)).dimensions,
                "choice": option_choices(test, capabilities),
                "source": ["", *sources_for(test, capabilities)],
            }
        self.sizes = tuple(map(len, self._dimensions.values()))

    def singles(self) -> list[Case]:
        """List the plainest case, and one for each value alone."""
        points = [(0,) * len(self.sizes), *alone(self.sizes).values()]
        return [self.at(point) for point in points] if self._space else []

    def pairs(self, results: Sequence[CaseResult]) -> list[Case]:
        """List cases in which every two values meet, given how the singles ended."""
        statuses = {identity(result.case): result.status for result in results}
        if self._space is None or Status.OK not in statuses.values():
            return []
        plain = statuses.get(identity(self.at((0,) * len(self.sizes))))
        if plain not in _HARMLESS:
            return []  # Most combinations would only repeat that fault.
        ended = {c: statuses.get(identity(self.at(p))) for c, p in alone(self.sizes).items()}
        # What does not happen to the plainest case is the doing of the one value that differs.
        odd = {choice for choice, status in ended.items() if status not in (plain, Status.OK)}
        refused = {choice for choice in odd if ended[choice] is Status.REFUSED}
        axis, shapes = list(self._dimensions).index("axes"), self._dimensions["axes"]
        degenerate = {(axis, at) for at, name in enumerate(shapes) if at and name in DEGENERATE}
        points = pairwise(self.sizes, frozenset(refused | degenerate), frozenset(odd - refused))
        return [self.at(point) for point in points]

    def at(self, point: Point) -> Case:
        """Build the case at a point, which gives a position in each dimension."""
        assert self._space is not None
        chosen = zip(self._dimensions.items(), point, strict=True)
        values = {name: values[at] for (name, values), at in chosen}
        choice, source = values.pop("choice"), values.pop("source")
        case = replace(self._space.build(**values), combined=True)
        case = completed(self._test, case, choice, source)
        return distinct([case], self._test, self._capabilities)[0]
