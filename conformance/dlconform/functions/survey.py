"""Finds out what a function accepts in one form, so that the rules spend their cases there."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, product
from typing import Any

from dlconform.arrays.layouts import Shape
from dlconform.cases import calls
from dlconform.cases.calls import Domain
from dlconform.cases.model import Case, Native, Tensor
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.rules.function_calls import MILLISECONDS, RESULT_BYTES, TIMED
from dlconform.scenario.exits import Status
from dlconform.scenario.function import Contract
from dlconform.scenario.reference import REFERENCE
from dlconform.workers.specs import TestSpec

#: The next size has four times the elements, and may take sixteen times the time and the memory.
_GROWTH = 16
_MOST_BYTES = 2**28
#: A function that dies on so many dtypes, and has accepted none, is offered no more.
_MOST_DEADLY_DTYPES = 3


@dataclass(frozen=True)
class Acceptance:
    """What a survey saw."""

    #: None if nothing was accepted.
    domain: Domain | None
    #: The results of the small arrays that tell what is accepted, the plainest first.
    results: Sequence[CaseResult]
    #: The fewest elements that were not tried because the function is too slow, or 0.
    too_large: int = 0
    #: The refusals of large arrays, and those of them that came after a shorter one was accepted.
    refused_large: Sequence[CaseResult] = ()
    outgrown: Sequence[CaseResult] = ()

    @property
    def deaths(self) -> int:
        """The number of calls that ended their worker."""
        return sum(result.death is not None for result in self.results)

    @property
    def hangs(self) -> bool:
        """Whether any call ran out of time."""
        return any(result.status is Status.TIMEOUT for result in self.results)


class Survey:
    """Offers a function plain arrays of each dtype, shape and size."""

    def __init__(self, runner: CaseRunner, test: TestSpec, contract: Contract) -> None:
        self._runner, self._test, self._contract = runner, test, contract
        self._kind = Tensor if test.producer == REFERENCE else Native
        self._dtypes = contract.dtypes or sorted(calls.NUMERIC, key=_commonness)
        ranks = contract.ranks
        higher = [(2,) * rank for rank in ranks if rank not in map(len, calls.SHAPES)]
        usual = [shape for shape in calls.SHAPES if len(shape) in ranks or not ranks]
        self._shapes = contract.shapes or (*usual, *higher)
        self._refused_large: list[CaseResult] = []
        self._outgrown: list[CaseResult] = []

    def run(self) -> Acceptance:
        """Find a call that the function accepts, and then see what else it takes."""
        failures: list[CaseResult] = []
        for options, shapes in self._signatures():
            for dtype in self._dtypes:
                results = self._offer([self._case(dtype, shape, options) for shape in shapes])
                if any(each.status is Status.OK for each in results):
                    return self._widen(dtype, results, options)
                deaths = [each for each in results if each.death]
                failures += deaths[:1] or ([] if options else results[:1])
                if (seen := Acceptance(None, failures)).hangs or seen.deaths >= _MOST_DEADLY_DTYPES:
                    return seen
        return Acceptance(None, failures)

    def _signatures(self) -> Iterator[tuple[dict[str, Any], Sequence[Shape]]]:
        """Yield arguments of one shape, and then a matrix with vectors in each place."""
        yield {}, self._shapes
        places = range(1, self._contract.arguments + 1)
        matrices = [shape for shape in self._shapes if len(shape) == 2]
        for count in places[: min(2, len(places) - 1)]:
            yield from (({calls.VECTORS: at}, matrices) for at in combinations(places, count))

    def _case(self, dtype: str, shape: Shape, options: dict[str, Any], layout: str = "") -> Case:
        if not layout or self._kind is Native:
            return self._kind(dtype, shape, options=options)
        return Tensor(dtype, shape, options=options, strides=calls.named_layouts(shape)[layout])

    def _offer(self, cases: Sequence[Case]) -> list[CaseResult]:
        """Run the cases. A matrix that is refused is offered again in column-major order."""
        results = self._run(cases)
        if self._kind is Tensor and all(each.status is Status.REFUSED for each in results):
            alike = {calls.OTHERS: "alike"} if self._contract.arguments > 1 else {}
            matrices = (case for case in cases if len(case.shape) > 1)
            columns = [
                self._case(c.dtype, c.shape, c.options | alike, "transposed") for c in matrices
            ]
            results += (each for each in self._run(columns) if each.status is not Status.REFUSED)
        return results

    def _run(self, cases: Sequence[Case]) -> list[CaseResult]:
        """Run the cases until one hangs."""
        results: list[CaseResult] = []
        while rest := cases[len(results) :]:
            results += run_unharmed(self._runner, self._test, rest)
            if results[-1].status is Status.TIMEOUT:
                break
        return results

    def _widen(self, dtype: str, results: list[CaseResult], options: dict[str, Any]) -> Acceptance:
        """Go on from the first dtype that is accepted, to other dtypes, layouts and sizes."""
        accepted = [each.case for each in results if each.status is Status.OK]
        shapes = [case.shape for case in accepted]
        # A shape that is refused beside another of its rank says nothing that can be listed.
        told = [r for r in results if not _refused(r) or len(r.case.shape) not in map(len, shapes)]
        told += self._run([replace(accepted[0], dtype=d) for d in self._dtypes if d != dtype])
        dtypes = list(dict.fromkeys(each.case.dtype for each in told if each.status is Status.OK))
        domain = Domain(dtypes, shapes, self._contract.arguments, self._contract.mutates, options)
        layouts = product(domain.typical[:2], ("compact", "stepped", "transposed", "reversed"))
        unusual = [self._case(dtype, shape, options, layout) for shape, layout in layouts]
        unusual += (self._case(dtype, each, options) for each in calls.stretched(shapes[0], 0)[:1])
        told += filter(_refused, self._run(unusual))
        large, too_large = self._sizes(domain, accepted[0].layout == "permuted")
        stated = shapes if self._contract.shapes else ()
        offered, refused = [r.case for r in told], [r.case for r in told if _refused(r)]
        domain = replace(domain, offered=offered, refused=refused, large=large, stated=stated)
        return Acceptance(domain, told, too_large, self._refused_large, self._outgrown)

    def _sizes(self, domain: Domain, transposed: bool) -> tuple[list[Shape], int]:
        """List the large shapes to try. A cost that grows fast is not driven to a timeout."""
        large, too_large = list[Shape](), list[int]()
        typical = [] if self._contract.shapes else [shape for shape in domain.typical if shape]
        squares = [shape for shape in typical[2:] if len(shape) == 2]
        for base in (*typical[:2], *squares):
            rungs = [calls.stretched(base, n) for n in calls.LONG[: 6 if base == typical[0] else 5]]
            for series in [*zip(*rungs, strict=True)][-1 if base in squares else 0 :]:
                climbed, slow = self._climb(domain, series, "transposed" if transposed else "")
                large += *climbed[:1], *climbed[4:], *climbed[-1:]
                if slow:
                    too_large.append(slow)
        return sorted(dict.fromkeys(large), key=math.prod), min(too_large, default=0)

    def _climb(
        self, domain: Domain, series: Sequence[Shape], layout: str
    ) -> tuple[list[Shape], int]:
        """Return the shapes that were accepted, and the size that was too large to try, or 0."""
        climbed: list[Shape] = []
        budget = 1000 * self._runner.timeout / 4
        for shape, following in zip(series, [*series[1:], ()], strict=True):
            options = {**domain.options, TIMED: True}
            case = self._case(domain.main_dtypes[0], shape, options, layout)
            [result] = self._runner.run_batch(self._test, [case])
            if _refused(result):
                self._refused_large.append(result)
                self._outgrown += [result] if climbed else []
            if result.status is not Status.OK:
                return [*climbed, *([shape] if result.death else [])], 0
            climbed.append(shape)
            slow = result.measures[MILLISECONDS] * _GROWTH > budget
            if following and (slow or result.measures[RESULT_BYTES] * _GROWTH > _MOST_BYTES):
                return climbed, math.prod(following)
        return climbed, 0


def run_unharmed(runner: CaseRunner, test: TestSpec, cases: Sequence[Case]) -> list[CaseResult]:
    """Run cases until one ends its worker.

    If that one hangs in a fork alone, no later worker of this function is a fork.
    """
    *results, last = runner.run_batch(test, cases, until_death=True)
    if last.status is Status.TIMEOUT and runner.worker_spec(test).forks:
        last = runner.run_alone(test, last.case, spawn=True)
        if last.status is not Status.TIMEOUT:
            runner.stop_forking(test)
    return [*results, last]


def _refused(result: CaseResult) -> bool:
    return result.status is Status.REFUSED


def _commonness(dtype: str) -> int:
    return (*calls.MAIN_DTYPES, dtype).index(dtype)
