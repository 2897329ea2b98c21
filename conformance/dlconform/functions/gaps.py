"""Says how little a check has tested, where a pass would otherwise mislead."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from dlconform.cases import calls
from dlconform.cases.model import Case
from dlconform.engine.runner import CaseResult
from dlconform.functions.survey import Acceptance
from dlconform.scenario.exits import Gap, Status
from dlconform.scenario.function import Contract
from dlconform.scenario.text import tidy
from dlconform.workers.specs import TestSpec
from dlconform_reports.wording import counted

_MOST_KINDS = 3


@dataclass(frozen=True)
class ComparedRoute:
    """What became of the cases whose results were to be compared, in one form of argument."""

    survey: Acceptance
    results: Sequence[CaseResult]

    @property
    def compared(self) -> list[CaseResult]:
        """The cases whose result was judged, be it right or wrong."""
        return [each for each in self.results if each.status is Status.OK or each.fault]

    @property
    def missed(self) -> list[CaseResult]:
        """The cases that were refused, or whose result could not be judged in full."""
        return [each for each in self.results if each.status is Status.REFUSED or each.gap]


def routes_of(
    surveys: Mapping[TestSpec, Acceptance], results: Mapping[TestSpec, Sequence[CaseResult]]
) -> list[ComparedRoute]:
    """List the forms of argument that the function accepts, each with its results."""
    return [
        ComparedRoute(surveys[test], found)
        for test, found in results.items()
        if surveys[test].domain
    ]


def without_a_model(routes: Sequence[ComparedRoute]) -> str:
    """Say why `like` never gave an answer, if that is why nothing was compared."""
    if any(route.compared for route in routes):
        return ""
    missed = (each for route in routes for each in route.missed)
    return next((each.detail for each in missed if each.gap is Gap.NO_MODEL), "")


def warnings_for(routes: Sequence[ComparedRoute], contract: Contract) -> list[str]:
    """List the gaps. A refusal of a whole form of argument is none, so the best route speaks."""
    results = [each for route in routes for each in route.results]
    if not routes:
        return []
    best = max(routes, key=lambda route: len(route.compared))
    unread = next((each.unread[0] for each in results if each.unread), "")
    advice = "Check a function that returns its arrays, in a tuple or a dict."
    if not best.compared:
        why = f"{unread}. {advice}" if unread else _commonest(best.missed)
        return [f"no result was compared, in {len(best.results):,} cases: {why}"]
    partly = [f"only part of the result was compared: {unread}. {advice}"] if unread else []
    named = [*_unaccepted([route.survey for route in routes], contract)]
    general = [*_mostly_missed(best, contract), *_size_limit(best, contract)]
    particular = [] if general else [*islice(_missed_kinds(best, contract), _MOST_KINDS)]
    return [*partly, *_far_off(results), *general, *particular, *named]


def _far_off(results: Sequence[CaseResult]) -> Iterator[str]:
    if cases := [each for each in results if each.gap is Gap.FAR_OFF]:
        first = min(cases, key=lambda each: _size(each.case))
        where = f"{first.case.dtype} of the shape {calls.shape_of(first.case)}"
        yield f"for {where}, {first.detail}. Try the function in a wider dtype."


def _commonest(missed: Iterable[CaseResult]) -> str:
    reasons = Counter((each.status is Status.REFUSED, each.detail) for each in missed)
    if not reasons:
        return "none of them applies to it"
    [((refused, detail), _)] = reasons.most_common(1)
    return f"it refuses ({tidy(detail, 160)})" if refused else tidy(detail, 200)


def _mostly_missed(route: ComparedRoute, contract: Contract) -> Iterator[str]:
    compared, missed = len(route.compared), len(route.missed)
    if missed > compared:
        refused = sum(each.status is Status.REFUSED for each in route.missed)
        counts = f"only {compared:,} of {compared + missed:,} cases were compared"
        counts += f", and {refused:,} were refused" if refused else ""
        advice = ". If it takes only some shapes, state them with `shapes`."
        advice = advice if refused > compared and not contract.shapes else ""
        yield f"{counts}. Most often, {_commonest(route.missed)}{advice}"


def _size(case: Case) -> int:
    return math.prod(calls.shape_of(case))


def _size_limit(route: ComparedRoute, contract: Contract) -> Iterator[str]:
    survey, largest = route.survey, max(_size(each.case) for each in route.compared)
    offers = (each for each in survey.results if each.status is Status.REFUSED)
    missed = [*offers, *survey.refused_large, *route.missed]
    if larger := [r for r in missed if _size(r.case) > largest and r.gap is not Gap.FAR_OFF]:
        advice = "" if contract.shapes else ". If it has a fixed size, state that with `shapes`."
        limit = f"no array of more than {counted(largest, 'element')}"
        yield f"{limit} was compared, since {_commonest(larger)}{advice}"
    elif survey.outgrown:
        first = min(survey.outgrown, key=lambda each: _size(each.case))
        shape = calls.shape_of(first.case)
        yield f"arrays were not compared from the shape {shape} on, since {_commonest([first])}"


def _missed_kinds(route: ComparedRoute, contract: Contract) -> Iterator[str]:
    """Name each dtype, rank or shape in which far less was compared than in the others."""
    compared = [each.case for each in route.compared]
    missed = [r for r in (*route.survey.refused_large, *route.missed) if r.gap is not Gap.FAR_OFF]
    shapes = set(map(calls.shape_of, compared))
    for shape in (each for each in contract.shapes if each not in shapes):
        if theirs := [each for each in missed if calls.shape_of(each.case) == shape]:
            yield f"no array of the shape {shape} was compared, since {_commonest(theirs)}"
    asked = [*contract.dtypes, *(f"rank {rank}" for rank in contract.ranks)]
    # A shape that is refused in every dtype says nothing about one of them.
    in_others = [each for each in missed if calls.shape_of(each.case) in shapes]
    for kind_of, results in ((_dtype, in_others), (_rank, missed)):
        for kind in dict.fromkeys(kind_of(each.case) for each in results):
            most = max((_size(case) for case in compared if kind_of(case) == kind), default=0)
            larger = [r for r in results if kind_of(r.case) == kind and _size(r.case) > 4 * most]
            if larger and (most or kind in asked):
                limit = f" with more than {most:,} elements" if most else ""
                yield f"no array of {kind}{limit} was compared, since {_commonest(larger)}"


def _dtype(case: Case) -> str:
    return case.dtype


def _rank(case: Case) -> str:
    return f"rank {len(calls.shape_of(case))}"


def _unaccepted(surveys: Sequence[Acceptance], contract: Contract) -> Iterator[str]:
    """Name what the user has asked for and no route accepts, or else an unlikely set of dtypes."""
    domains = [survey.domain for survey in surveys if survey.domain]
    dtypes = list(dict.fromkeys(dtype for domain in domains for dtype in domain.dtypes))
    shapes = {shape for domain in domains for shape in domain.shapes}
    lacking = [
        *(dtype for dtype in contract.dtypes if dtype not in dtypes),
        *(f"rank {rank}" for rank in contract.ranks if rank not in map(len, shapes)),
        *(f"the shape {shape}" for shape in contract.shapes if shape not in shapes),
    ]
    if lacking:
        yield f"it refuses what you have asked to be tested: {', '.join(lacking)}"
    if not contract.dtypes and set(dtypes).isdisjoint(calls.MAIN_DTYPES):
        counts = f"{len(calls.NUMERIC) - len(dtypes)} of the {len(calls.NUMERIC)} dtypes"
        only = f"only {', '.join(dtypes)} was tested, since it refuses {counts}"
        yield f"{only}. If that is right, state it with `dtypes`."
