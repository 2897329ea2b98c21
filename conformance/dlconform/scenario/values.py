"""Expressions for the values of a case."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dlconform.cases.model import Case, Native
from dlconform.expressions import Expr, evaluate, lift
from dlconform.reference.memory import count_unequal
from dlconform.scenario.context import CaseContext
from dlconform.scenario.faults import Fault
from dlconform.scenario.relations import COUNT

NP = lift(np)
_MOST_SPELLED_OUT = 1000


def counting(count: int, dtype: str, shape: tuple[int, ...] | None = None) -> Expr:
    """Give 1, 2, 3 and so on, so that a misread shows which element was read instead.

    They wrap at a prime that every dtype can hold, which no power-of-two offset can hide behind.
    """
    values = NP.arange(1, count + 1)
    if count > 126:
        values = NP.arange(1, 128) % 127
    if dtype == "bool":
        values = values * values % 5 % 2
    if dtype.startswith("complex"):
        values = values * (1 + 2j)
    if count > 126:
        return NP.tile(values.astype(dtype), count // 127 + 1)[:count].reshape(shape or -1).copy()
    if shape is not None and len(shape) != 1:
        values = values.reshape(shape)
    return values.astype(dtype)


def values_of(case: Case) -> Expr:
    """Give the elements of the case, in row-major order."""
    if not case.elements:
        return counting(case.size, case.type.storage, case.shape)
    if len(case.shape) != 1:
        return values_of(replace(case, shape=(case.size,))).reshape(case.shape)
    values = case.type.decode(case.elements)
    # A literal would lose a NaN's payload, the sign of a complex zero, and the byte of a bool.
    exact = values.dtype.kind != "c" or (values.real.all() and not np.signbit(values.imag).any())
    exact = exact and (values.dtype.kind != "b" or max(values.tobytes()) <= 1)
    if exact and np.isfinite(values).all():
        return NP.array(values.tolist(), case.type.storage)
    return NP.frombuffer(lift(bytearray).fromhex(" ".join(case.elements)), case.type.storage)


def viewed_values(case: Case) -> Expr:
    """Give the elements that the array of a case has once its views are taken."""
    values = values_of(case)
    return case.viewed(values, NP) if isinstance(case, Native) else values


def snapshot(ctx: CaseContext, name: str, array: Expr) -> Expr:
    """Keep the values that an array has now, for a later `check_elements`."""
    values = ctx.observe(array.copy())
    return lift(values) if values.size <= _MOST_SPELLED_OUT else ctx.let(name, array.copy())


def check_elements(ctx: CaseContext, label: str, found: Expr, expected: Expr, fault: Fault) -> None:
    """Check the values of an array. A script spells them out, unless they are many."""
    values = evaluate(expected)
    if values.size <= _MOST_SPELLED_OUT and (values == values).all():  # No NaN equals itself.
        ctx.check(label, found.tolist(), values.tolist(), fault)
    else:
        ctx.check(f"wrong {label}", lift(count_unequal)(found, expected), 0, fault, COUNT)
