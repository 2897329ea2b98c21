"""Has a worker load a target and say what it offers."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from dlconform.scenario.capabilities import Capabilities
from dlconform.targets import Target
from dlconform.workers.messages import DescribeTarget, Failed
from dlconform.workers.pool import IMPORT_SECONDS, ImportFailed, Pool
from dlconform.workers.process import RETRIES, Died
from dlconform.workers.specs import WorkerSpec

_REPLIES: tuple[type[Capabilities | Failed], ...] = (Capabilities, Failed)


class Untestable(Exception):
    """A target cannot be tested. The message says why."""


def load_capabilities(pool: Pool, timeout: float, target: Target) -> Capabilities:
    """Load a target and try its adapter out, or raise `Untestable`."""
    try:
        # It may be the fork that it cannot bear, as is true of a CUDA driver that has started.
        on_hardware = not target.device.is_host and not target.device.simulated
        with suppress(Died, *[Untestable] * on_hardware):
            return _describe(pool, timeout, target, spawn=False)
        return replace(_describe(pool, IMPORT_SECONDS, target, spawn=True), fork_safe=False)
    except ImportFailed as error:
        raise Untestable(str(error)) from None
    except Died as death:
        raise Untestable(f"the process {death.how} on its first arrays") from None


def _describe(
    pool: Pool, seconds: float, target: Target, spawn: bool, retries: int = RETRIES
) -> Capabilities:
    try:
        with pool.fresh(WorkerSpec((target,)), spawn=spawn) as worker:
            reply = worker.ask(DescribeTarget(target), seconds, _REPLIES)
    except Died as death:
        if not (death.killed and retries):
            raise
        return _describe(pool, seconds, target, spawn, retries - 1)
    if isinstance(reply, Failed):
        raise Untestable(_explain(reply, target))
    return reply


def _explain(failure: Failed, target: Target) -> str:
    if failure.missing_call:
        return f"the simulation lacks {failure.missing_call}, which it needs for any array"
    if not target.device.is_host and any(each.method == "make" for each in failure.problems):
        return f"it cannot make an array on the device. {failure.error}"
    return f"its adapter is wrong. {failure.error}"
