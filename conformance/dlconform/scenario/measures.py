"""Expressions that rules use to watch memory and exceptions."""

from __future__ import annotations

from dlconform.expressions import Expr, Lambda, lift, together
from dlconform.reference.cuda import device_bytes_in_use, driver
from dlconform.reference.memory import poison_freed_memory
from dlconform.reference.process import leak_per_call, raised
from dlconform.scenario.context import CaseContext
from dlconform.scenario.steps import Purpose
from dlconform.system.facilities import MEMORY_COUNTS, POISONED_HEAP

#: A library may clear out its small records of finished work on a device only every few seconds.
_TIMER_SECONDS = 6


def exception_of(call: Expr) -> Expr:
    """Give the exception that `call` raises, or None."""
    return lift(raised)(Lambda(call))


def poison_the_heap(ctx: CaseContext) -> None:
    """Have whatever is freed overwritten, for the rest of the case."""
    ctx.require(POISONED_HEAP)
    ctx.do(lift(poison_freed_memory)(), purpose=Purpose.POISON)


def leak_of(ctx: CaseContext, action: Expr, *, calls: int, allowed: int, unit: int) -> Expr:
    """Give the bytes that each run of `action` leaks, rounded to a multiple of `unit`."""
    ctx.require(MEMORY_COUNTS)
    if ctx.device.is_host:
        return lift(leak_per_call)(ctx.repeated(action), calls, allowed, unit=unit)
    # Memory that waits for pending work is not leaked.
    finished = ctx.repeated(together(action, lift(driver)("cuCtxSynchronize")))
    # An allocator that doubles its regions can leak for long before the driver is asked for more.
    gauges = lift(device_bytes_in_use), *ctx.gauges.values()
    patience = _TIMER_SECONDS if allowed < 1024 else 0
    return lift(leak_per_call)(finished, calls, allowed, *gauges, unit=unit, patience=patience)
