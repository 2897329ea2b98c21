"""Finds the deaths that need no exchange, and so accuse nobody."""

from __future__ import annotations

from functools import partial

from dlconform.cases.model import Native
from dlconform.engine.runner import CaseResult, CaseRunner
from dlconform.scenario.usability import AcceptedImport
from dlconform.system.death import Died
from dlconform.workers.messages import RunFunction
from dlconform.workers.specs import TestSpec


def death_in_an_operation(runner: CaseRunner, test: TestSpec, result: CaseResult) -> str:
    """Word the error, if the worker died in an adapter's operation that dies without an import too.

    The operation is tried on arrays of the library's own, of the case's dtype, shape and layout.
    """
    if result.death is None or result.responsibility.operation is None:
        return ""
    case, (name, method) = result.case, result.responsibility.operation
    shape = case.final_shape if isinstance(case, Native) else case.shape
    control = partial(AcceptedImport(case.dtype, case.traits).try_on_twins, name, method, shape)
    # A fork has lost its parent's threads, which can cause a hang.
    with runner.fresh_worker(test, spawn=result.death.hung) as worker:
        reached: list[str] = []
        try:
            worker.call(RunFunction(control), runner.timeout_of(test), reached)
        except Died as death:
            if reached and death.hung == result.death.hung and not death.killed:
                where = f"in `{method}` of the adapter of {name}"
                return f"the process {death.how} {where}, with no exchange too, on {case}"
    return ""
