"""Passes one array as a user would, and searches for code that does better, in a worker."""

from __future__ import annotations

import gc
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

import numpy as np

from dlconform.adapter import INTERFACE, Adapter, Route, marks_of
from dlconform.arrays.layouts import ALIGNMENT
from dlconform.diagnosis.elements import Elements
from dlconform.diagnosis.fixes import find_fix
from dlconform.diagnosis.inspected import InspectedArray
from dlconform.diagnosis.model import NEED_NO_FIX, TrialResult
from dlconform.diagnosis.readers import Read, by_adapter, counting_missing, result_reader
from dlconform.diagnosis.recipes import Destination, Recipe, first_offered, route_call
from dlconform.diagnosis.samples import Sample, maker, samples_of
from dlconform.diagnosis.trials import run_trial, write_hazard
from dlconform.rules.meaning import flat
from dlconform.scenario.text import show_with_place
from dlconform.system.death import Died
from dlconform.system.isolation import Isolation
from dlconform_reports.model import Answer, Outcome
from dlconform_reports.outcomes import rank

T = TypeVar("T")
Adapters = Mapping[str, Adapter]
#: The experiments that have killed a worker, by number: how, its last output, and whether it hung.
Deaths = Mapping[str, tuple[str, str, bool]]


@dataclass(frozen=True)
class _InPlace(Isolation):
    """Runs each experiment in this process, which saves starting a back end for each.

    The experiments are numbered, and each is announced first. After one has killed the worker, the
    task begins again in another, and is told how that experiment ends.
    """

    announce: Callable[[str], None] = print
    deaths: Deaths = field(default_factory=dict)
    numbers: Iterator[int] = field(default_factory=count)

    def fork(self, work: Callable[[], T]) -> T:
        if (number := str(next(self.numbers))) in self.deaths:
            how, log, hung = self.deaths[number]
            raise Died(how, log, hung=hung)
        self.announce(number)
        gc.freeze()
        with warnings.catch_warnings(action="ignore"):
            return work()


def perform(
    task: Callable[[Adapters, Isolation], T],
    deaths: Deaths,
    adapters: Adapters,
    announce: Callable[[str], None],
) -> tuple[T | None, str]:
    """Return what a task gives, or else its exception, which must not pass for a crash."""
    try:
        return task(adapters, _InPlace(announce=announce, deaths=deaths)), ""
    except Died:  # An experiment has killed an earlier worker, and the task cannot do without it.
        return None, ""
    except Exception as error:
        return None, show_with_place(error)


def list_samples(
    producer: str, consumer: str, adapters: Adapters, isolation: Isolation
) -> list[Sample]:
    """List the arrays that the producer can make, in shapes that the consumer has too."""
    return samples_of(adapters[producer], isolation, adapters[consumer].ranks)


def _by_meaning(adapter: Adapter, dtype: str, x: Any) -> Elements:
    """Read an everyday array. NaN stands for a missing value, so that none needs counting."""
    nest = adapter.meaning(x)
    rows = [[*row.values()] if isinstance(row, dict) else row for row in nest]
    values = [math.nan if each is None else each for each in flat(rows)]
    exact = np.array(values, object).reshape(np.array(rows, object).shape)
    fits = not any(map(math.isnan, values)) or np.dtype(dtype).kind == "f"
    typed = exact.astype(dtype) if fits else exact
    return Elements(dtype, typed if flat(typed) == flat(exact) else exact, any_dtype=True)


def _with_nulls(adapter: Adapter, dtype: str, result: Any) -> Elements:
    """Read what a consumer returns. If it has nulls of its own, NumPy's dtypes may not hold it."""
    with suppress(Exception):
        if (meant := _by_meaning(adapter, dtype, result)).array.dtype.hasobject:
            has_nulls = None in flat(meant.array)
            if has_nulls and np.dtype(adapter.dtype(result)).kind in "iu":
                return meant
    return result_reader(adapter)(result)


def answer(
    producer: str, consumer: str, sample: Sample, adapters: Adapters, isolation: Isolation
) -> Answer | None:
    """Make the usual call on an array, wherever its allocator may put it. Then look for a fix."""
    source = adapters[producer]
    destination = Destination(consumer, lambda: adapters[consumer], isolation)
    inspect = partial(_inspect, source, destination, isolation, sample)
    first, *_ = placed = inspect(0)
    if first.values is None or not destination.facts.routes:
        return None
    # A route that takes flat bytes would flatten a user's matrix, so it serves only if it must.
    routes = destination.facts.routes
    whole = tuple(route for route in routes if route.form != "bytes") or routes
    destination.facts = replace(destination.facts, routes=whole)
    usual = _usual_call(first, destination)
    if (code := destination.source_of(usual)) is None:
        return None
    # Only the address of a copy that is made on the way is left to luck.
    once = bool(sample.offsets[0]) and not usual.steps
    results = [run_trial(each, destination, usual, once=once) for each in placed]
    worst = max(results, key=lambda result: rank(result.outcome))
    sharing = [a for a, result in zip(placed, results, strict=True) if result.outcome == "shared"]
    notes = (
        *(write_hazard(each, destination, usual) for each in sharing[:1]),
        *worst.notes,
        f"it arrives as {worst.dtype}" if worst.right and worst.dtype != sample.dtype else "",
    )
    fix = None
    if worst.outcome not in NEED_NO_FIX:
        others = (each for at in range(1, len(sample.sources)) for each in inspect(at))
        alike = [*placed[1:], *others]
        found = find_fix(first, destination, (usual, worst), alike)
        if found and rank(found.outcome) < rank(worst.outcome):
            fix = replace(found, inputs=[f"{sample.form} {sample.dtype}"])
    kind, outcomes = first.own.type_name.rpartition(".")[2], _outcomes(results, sample.offsets[0])
    made = sample.form, sample.dtype, kind, sample.sources[0]
    return Answer(*made, code, outcomes, [*filter(None, notes)], fix)


def _inspect(
    adapter: Adapter, destination: Destination, isolation: Isolation, sample: Sample, shape: int
) -> list[InspectedArray]:
    """Survey the array of one shape, and give it at each of its alignments, the worst first."""
    reader: Read = partial(counting_missing, partial(by_adapter, adapter))
    results = None
    if sample.is_everyday:
        reader = partial(_by_meaning, adapter, sample.dtype)
        results = partial(_with_nulls, destination.adapter(), sample.dtype)
    offsets: list[int | None] = [*sample.offsets[shape]] or [None]
    makers = [maker(sample.sources[shape], offset) for offset in offsets]
    found = InspectedArray.survey(maker(sample.sources[shape]), isolation, [adapter], reader=reader)
    calls = isolation.fork(lambda: tuple(_calls_to_numpy(adapter, makers[0]())))
    found = replace(found, to_numpy=calls, result_reader=results, disposable=True)
    return [replace(found, get=make) for make in makers]


def _calls_to_numpy(adapter: Adapter, x: Any) -> Iterator[str]:
    """Write the calls of those export routes that are methods of the array."""
    if isinstance(x, np.ma.MaskedArray):
        yield "x.filled(np.nan)"
    for _, route in marks_of(adapter):
        if isinstance(route, Route) and _gives_numpy(route, x):
            yield f"x.{route.name}()"
            harmless = (each for each in route.promises if each.kind == "none")
            yield from (f"x.{route.name}({each.keyword}={each.value!r})" for each in harmless)


def _gives_numpy(route: Route, x: Any) -> bool:
    """Say whether a route is such a method. It may raise for this array, as a user would find."""
    if (route.side, route.protocol) != ("export", INTERFACE):
        return False
    if not callable(method := getattr(type(x), route.name, None)):
        return False
    try:
        return isinstance(method(x), np.ndarray | np.generic)
    except Exception:
        return True


def _usual_call(inspected: InspectedArray, destination: Destination) -> Recipe:
    """Take the consumer's first route by a protocol that the array has, or else go by NumPy."""
    assert inspected.values is not None
    routes, shown = destination.facts.routes, (inspected.values.dtype, inspected.values.shape)
    route = first_offered(routes, inspected.exports)
    if route and (inspected.is_numpy or route.form != "ndarray"):
        return Recipe(call=route_call(route, *shown, is_numpy=inspected.is_numpy))
    step = f"x = {next(iter(inspected.to_numpy), 'np.asarray(x)')}"
    return Recipe((step,), route_call(route or routes[0], *shown, is_numpy=True))


def _outcomes(results: list[TrialResult], offsets: list[int]) -> list[Outcome]:
    if len({result.outcome for result in results}) == 1:
        return [Outcome(results[0].outcome, len(results), results[0].message)]
    worst, best = (math.gcd(offset, ALIGNMENT) for offset in offsets)
    conditions = f"data aligned to only {worst} bytes", f"data aligned to {best} bytes"
    return [Outcome(r.outcome, 1, r.message, c) for r, c in zip(results, conditions, strict=True)]
