"""Has a worker load a target and say what it offers."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from dlconform.engine.links import links_of
from dlconform.scenario.capabilities import Capabilities
from dlconform.system.death import RETRIES, Died
from dlconform.workers.messages import DescribeTarget, Failed, Trying
from dlconform.workers.pool import IMPORT_SECONDS, ImportFailed, Pool
from dlconform.workers.target import Target, WorkerSpec
from dlconform_reports.errors import BadInput

#: The least time that one method of an adapter is given, however short the limit on a case.
_METHOD_SECONDS = 8


class Untestable(Exception):
    """A target cannot be tested. The message says why."""


def load_capabilities(pool: Pool, timeout: float, target: Target) -> Capabilities:
    """Load a target and try its adapter out, or raise `Untestable`."""
    fatal: dict[str, str] = {}

    def in_a_fork() -> Capabilities | None:
        with suppress(Died, Untestable):
            return _describe(pool, timeout, target, fatal, spawn=False)
        return None

    try:
        forked = in_a_fork()
        if forked is not None and not forked.left_out:
            return forked
        # It may be the fork that it cannot bear, as is true of a CUDA driver that has started.
        spawned = _describe(pool, max(timeout, _METHOD_SECONDS), target, fatal, spawn=True)
        forked = in_a_fork() if fatal else forked
        alike = forked is not None and forked.left_out.keys() == spawned.left_out.keys()
        return spawned if alike else replace(spawned, fork_safe=False)
    except ImportFailed as error:
        raise Untestable(str(error)) from None
    except Died as death:
        raise Untestable(f"the process {death.how} on its first arrays") from None


def _describe(
    pool: Pool, seconds: float, target: Target, fatal: dict[str, str], spawn: bool
) -> Capabilities:
    """Have the adapter tried out. A method that kills a spawned worker is added to `fatal`."""
    first = max(seconds, IMPORT_SECONDS * spawn)  # The first array starts the framework's back end.
    for retries in reversed(range(RETRIES)):
        trying = ""
        try:
            with pool.fresh(WorkerSpec((target,)), spawn=spawn) as worker:
                worker.send(DescribeTarget(target, fatal), seconds)
                while isinstance(reply := worker.receive(seconds if trying else first), Trying):
                    trying = reply.method
            break
        except Died as death:
            # In a fork, it may be the fork that the method cannot bear.
            if not retries or not (death.killed or (spawn and trying)):
                raise
            if not death.killed:
                fatal[trying] = f"the process {death.how}"
    if isinstance(reply, Failed):
        raise Untestable(_explain(reply, target))
    assert isinstance(reply, Capabilities)
    try:
        links_of(reply)
    except BadInput as error:
        raise Untestable(str(error)) from None
    return reply


def _explain(failure: Failed, target: Target) -> str:
    if failure.missing_call:
        return f"the simulation lacks {failure.missing_call}, which it needs for any array"
    if not target.device.is_host and any(each.method == "make" for each in failure.problems):
        return f"it cannot make an array on the device. {failure.error}"
    return f"its adapter is wrong. {failure.error}"
