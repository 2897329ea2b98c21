"""Records what becomes of each kind of array in a pair, as `dlconform run --fixes` asks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import msgspec

from dlconform.diagnosis.answers import answer, list_samples, perform
from dlconform.diagnosis.samples import Sample
from dlconform.engine.findings import scrub_log
from dlconform.engine.runner import CaseRunner
from dlconform.system.death import Died
from dlconform.workers.messages import Returned, RunFunction, Trying
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Answer

#: After this many deaths over one array, nothing is recorded for it.
_MOST_DEATHS = 24
#: Each hang costs a whole time limit, so after this many nothing more is recorded for the pair.
_MOST_HANGS = 4


def answers_for(runner: CaseRunner, test: TestSpec) -> list[Answer]:
    """Pass each array that the test's producer can make to its consumer."""
    listed = _perform(runner, test, [partial(list_samples, test.producer, test.consumer)])
    samples = msgspec.convert(listed[0], list[Sample]) if listed else []
    tasks = [partial(answer, test.producer, test.consumer, sample) for sample in samples]
    return msgspec.convert(_perform(runner, test, tasks), list[Answer])


def _perform(runner: CaseRunner, test: TestSpec, tasks: Sequence[Callable[..., Any]]) -> list[Any]:
    """Return what the tasks give. Each begins again until no experiment of it kills the worker."""
    pending, results, hangs, confirmed = list(tasks), [], 0, set()
    deaths: dict[str, tuple[str, str, bool]] = {}
    while pending and hangs < _MOST_HANGS:
        with runner.fresh_worker(test) as worker:
            experiment, is_fresh = "", True
            try:
                while pending:
                    worker.send(RunFunction(partial(perform, pending[0], deaths)), runner.timeout)
                    while not isinstance(reply := worker.receive(runner.timeout), Returned):
                        experiment = reply.method if isinstance(reply, Trying) else experiment
                    results += [] if reply.value is None else [reply.value]
                    pending, deaths, is_fresh = pending[1:], {}, False
            except Died as death:
                hangs += death.hung
                # An earlier array may have damaged the heap, unless a fresh worker died just so.
                if is_fresh:
                    confirmed.add((experiment, death.how))
                elif (experiment, death.how) not in confirmed:
                    continue
                if experiment in deaths or len(deaths) == _MOST_DEATHS or death.killed:
                    pending, deaths = pending[1:], {}
                else:
                    deaths[experiment] = death.how, scrub_log(death.log), death.hung
    return results
