"""Gives a pair's results checked code for each kind of array, as `dlconform run --fixes` asks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from dlconform.cases.limits import Limits
from dlconform.cases.model import Case, Native
from dlconform.diagnosis.kinds import KindSearch
from dlconform.engine.corpus import fixed_cases
from dlconform.engine.kinds import limits_for
from dlconform.engine.runner import CaseRunner
from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.system.death import Died
from dlconform.workers.messages import Returned, RunFunction, Trying
from dlconform.workers.process import Worker
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Fix

#: After this many deaths over one kind of array, nothing is recorded for it.
_MOST_DEATHS = 24
#: Each plain array is also tried in these shapes, so that no code passes that suits only one.
_SHAPES = (7,), (3, 5)


def samples_of(rule: Rule, limits: Limits) -> dict[str, list[Case]]:
    """List the arrays of each kind that the rule records. The likeliest to fail come first."""
    assert rule.role.records is not None
    kinds: dict[str, list[Native]] = defaultdict(list)
    for case in map(limits.fitted, fixed_cases(rule.cases)):
        assert isinstance(case, Native)
        alike = kinds[kind := rule.role.records(case)]
        plain = replace(case, legacy=False, read_only=kind == "read-only")
        others = (replace(plain, shape=shape, elements=()) for shape in _SHAPES if not case.views)
        if not alike or case.dtype == alike[0].dtype:
            alike += (each for each in (plain, *others) if rule.role.records(each) == kind)
    if "mixed" in kinds:  # Such an array may have any feature of the others.
        views = [case for cases in kinds.values() for case in cases if case.views]
        kinds["mixed"] += [case for case in views if 0 not in case.final_shape]
    return {kind: _ordered(cases, limits) for kind, cases in kinds.items()}


def _ordered(cases: Sequence[Native], limits: Limits) -> list[Case]:
    distinct = {str(case): case for case in cases if limits.has_rank(case.final_shape)}
    return [*sorted(distinct.values(), key=lambda case: not case.misalignment)]


def fixes_for(runner: CaseRunner, test: TestSpec) -> dict[str, Fix]:
    """Search for code that takes each kind of array from the test's producer to its consumer."""
    samples = samples_of(RULES[test.rule], limits_for(test, runner.capabilities))
    capabilities, found = runner.capabilities[test.producer], dict[str, Fix]()
    pending = [
        KindSearch(test.producer, test.consumer, capabilities, each, {})
        for each in samples.values()
    ]
    kinds = [*samples]
    while pending:
        with runner.fresh_worker(test) as worker:
            while pending and worker.alive:
                match ending := _search(worker, pending[0], runner.timeout):
                    case KindSearch() if len(ending.fatal) > len(pending[0].fatal) < _MOST_DEATHS:
                        pending[0] = ending
                        continue
                    case Fix():
                        found[kinds[0]] = ending
                del pending[0], kinds[0]
    return found


def _search(worker: Worker, search: KindSearch, timeout: float) -> Fix | KindSearch | None:
    """Return what a search finds. If the worker dies, return the search that is to follow it."""
    worker.send(RunFunction(search), timeout)
    experiment = ""
    try:
        while not isinstance(reply := worker.receive(timeout), Returned):
            experiment = reply.method if isinstance(reply, Trying) else experiment
    except Died as death:
        return replace(search, fatal={**search.fatal, experiment: death.hung})
    return None if reply.value is None else msgspec.convert(reply.value, Fix)
