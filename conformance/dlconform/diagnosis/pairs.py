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
from dlconform.workers.messages import RunFunction
from dlconform.workers.specs import TestSpec
from dlconform_reports.model import Answer

#: After this many deaths over one array, nothing is recorded for it.
_MOST_DEATHS = 24
#: Each hang costs a whole time limit, so after this many nothing more is recorded for the pair.
_MOST_HANGS = 4


def answers_for(runner: CaseRunner, test: TestSpec) -> tuple[list[Answer], list[str]]:
    """Pass each array that the test's producer can make to its consumer.

    Return the answers, and a sentence for each error of ours that has left an array without one.
    """
    errors: list[str] = []
    listed = _perform(runner, test, errors, [partial(list_samples, test.producer, test.consumer)])
    samples = msgspec.convert(listed[0], list[Sample]) if listed else []
    tasks = [partial(answer, test.producer, test.consumer, sample) for sample in samples]
    answers = msgspec.convert(_perform(runner, test, errors, tasks), list[Answer])
    start = f"an error of dlconform's has left arrays of {test.producer} without an answer"
    return answers, [f"{start}: {each}" for each in dict.fromkeys(errors)]


def _perform(
    runner: CaseRunner, test: TestSpec, errors: list[str], tasks: Sequence[Callable[..., Any]]
) -> list[Any]:
    """Return what the tasks give. Each begins again until no experiment of it kills the worker."""
    pending, results, hangs, confirmed = list(tasks), [], 0, set()
    deaths: dict[str, tuple[str, str, bool]] = {}
    while pending and hangs < _MOST_HANGS:
        with runner.fresh_worker(test) as worker:
            experiments, is_fresh = [""], True
            try:
                while pending:
                    request = RunFunction(partial(perform, pending[0], deaths))
                    value, error = worker.call(request, runner.timeout, experiments)
                    results += [] if value is None else [value]
                    errors += [error] if error else []
                    pending, deaths, is_fresh = pending[1:], {}, False
            except Died as death:
                hangs, experiment = hangs + death.hung, experiments[-1]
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
