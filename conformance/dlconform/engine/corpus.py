"""The cases of a run: generated once, and the same for every framework."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache
from itertools import cycle, product
from typing import Any

from dlconform.adapter import CUDA_INTERFACE, DLPACK
from dlconform.cases.codec import decode, identity
from dlconform.cases.families import FAMILIES
from dlconform.cases.model import Case
from dlconform.engine.drawing import Drawing
from dlconform.engine.plan import Surveys, subject
from dlconform.rules.definition import Rule
from dlconform.scenario.lent import INTERFACE_VERSION
from dlconform.workers.cell import Cell

#: How many cases are generated for each family, after its sweep.
PROFILES = {"quick": 0, "default": 40, "thorough": 1000}

#: The order in which families are drawn and run. Those with nothing to wait for come first.
ORDER = sorted(FAMILIES, key=lambda name: FAMILIES[name].strategy is not None)


@cache
def sweep(family: str) -> list[Case]:
    return list(FAMILIES[family].sweep())


class Corpus:
    def __init__(self, seed: int, count: int, stop: threading.Event, jobs: int = 1) -> None:
        """Drawing a case takes about as long as all its runs on one framework."""
        self._drawing = Drawing(seed, count, stop, processes=jobs // 2 or 1)
        self._drawn = {name for name in FAMILIES if count and FAMILIES[name].strategy}
        self.generated = lru_cache(jobs)(self._generated)

    def generate(self, rules: Iterable[Rule]) -> None:
        """Begin to draw what these rules need."""
        needed = {rule.cases for rule in rules} & self._drawn
        self._drawing.begin(name for name in ORDER if name in needed)

    def close(self) -> None:
        self._drawing.close()

    def _generated(self, family: str) -> list[Case]:
        if family not in self._drawn:
            return []
        return [*map(decode, json.loads(self._drawing.result(family)))]

    def cases(self, rule: Rule, cell: Cell, surveys: Surveys) -> list[Case]:
        """The sweep with every choice of options, then the generated cases with one each."""
        choices = options(rule, cell, surveys)
        pairs = [
            *product(sweep(rule.cases), choices),
            *zip(self.generated(rule.cases), cycle(choices)),
        ]
        cases = (replace(c, options={**c.options, **extra}) if extra else c for c, extra in pairs)
        return distinct(cases, rule, cell, surveys)


def options(rule: Rule, cell: Cell, surveys: Surveys) -> list[dict[str, Any]]:
    survey, route = subject(cell, surveys)
    assert route is not None
    vary = dict(rule.vary or {})
    if (route.side, route.protocol) == ("import", CUDA_INTERFACE) and rule.area != "streams":
        vary[INTERFACE_VERSION] = (3, 2)
    values = (each(survey, route) if callable(each) else each for each in vary.values())
    return [dict(zip(vary, choice, strict=True)) for choice in product(*values)]


def distinct(cases: Iterable[Case], rule: Rule, cell: Cell, surveys: Surveys) -> list[Case]:
    """Where a case has no say in the kind of capsule, its two kinds are one input."""
    route = subject(cell, surveys)[1]
    assert route is not None
    fixed = route.carrier == "legacy-capsule" or cell.protocol != DLPACK or rule.side == "pair"
    unique = (replace(case, legacy=False) if fixed and case.legacy else case for case in cases)
    return list({identity(case): case for case in unique}.values())
