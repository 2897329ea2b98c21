"""Makes a framework's array at a chosen one of the alignments that its allocator can give."""

from __future__ import annotations

import math
from contextlib import suppress

from dlconform.adapter import Route
from dlconform.arrays.layouts import ALIGNMENT, MALLOC_ALIGNMENT
from dlconform.cases.model import Case, Native
from dlconform.expressions import Expr, Lambda, Var, lift
from dlconform.reference.consumers import address_of
from dlconform.reference.memory import first_at, offsets_given
from dlconform.reference.process import keeps_memory
from dlconform.scenario.consumed import ConsumedExport
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.framework import Framework
from dlconform.scenario.reference import Reference, inspect
from dlconform.scenario.values import NP
from dlconform.system.facilities import MEMORY_COUNTS

#: For each framework, source of arrays and route, how far past a 64-byte boundary new arrays were
#: seen to start, when the values that it was given were aligned as malloc aligns them.
_offsets: dict[tuple[str, str, Route | None], set[int]] = {}


def new_placed(producer: Framework, case: Case) -> Expr:
    """Give the expression for the array of a case, starting where the case says.

    A library that keeps the memory which it is given has NumPy's alignments. One that allocates is
    asked again and again until it gives the wanted one, so that no verdict is a matter of luck.
    If it never does, the case runs all the same, since its dtype or layout may show a fault.
    """
    at, source = (case.misalignment, case.source) if isinstance(case, Native) else (0, "")
    array = producer.new(case)  # This ends the case if there is no such source.
    offsets = _offsets_of(producer, source)
    if at and offsets == {0}:
        raise Inapplicable(f"{producer.name} aligns all its arrays")
    if never_aligns(producer, source):
        if at:
            raise Inapplicable(f"{producer.name} gives no array that alignment")
        return array
    if not producer.ctx.setup.aligned or (offsets == {0} and not source):
        return array
    if len(offsets) == 1:
        return producer.new(case, at=at)
    if "large" in case.traits and not at:
        raise Inapplicable("malloc may never give a large block that alignment")
    return lift(first_at)(at, Lambda(array), _address_in(producer))


def never_aligns(producer: Framework, source: str = "") -> bool:
    """Say whether its arrays always lack malloc's alignment, as they do behind a small header."""
    return all(offset % MALLOC_ALIGNMENT for offset in _offsets_of(producer, source))


def new_or_kept(producer: Framework, case: Native) -> Expr:
    """Give the array of a case for thousands of uses, which is a new one for each if possible.

    One array is kept if each would be a search for its alignment, or would itself leak.
    """
    ctx, array = producer.ctx, new_placed(producer, case)
    varies = len(_offsets_of(producer, case.source)) > 1 and not never_aligns(producer, case.source)
    searched = varies and ctx.setup.aligned
    ctx.require(MEMORY_COUNTS)
    if searched or (ctx.device.is_host and ctx.observe(lift(keeps_memory)(Lambda(array)))):
        return ctx.let("source", array, setup=True)
    return array


def make_placed(producer: Framework, case: Case) -> Var:
    """Make the array of a case where the case says, and take its views."""
    return producer.make(case, new_placed(producer, case))


def lies_by_chance(producer: Framework, case: Native, source: Var, taken: ConsumedExport) -> bool:
    """Say whether the array lies where an allocator has put it, and not where the case says.

    That is so if a slice is a new array, or if the wanted alignment never came. `taken` is an
    export of the array, and says nothing if it is itself a copy.
    """
    if case.source or _offsets_of(producer, "") == {0} or never_aligns(producer):
        return False
    address = _start_of(taken)
    if inspect(producer, source, _start_of) != address:
        return False
    return math.gcd(address, ALIGNMENT) != case.alignment or _views_are_new(producer, case)


def _views_are_new(producer: Framework, case: Native) -> bool:
    """Say whether the case's views of one array lie in two places when they are taken twice."""
    if not case.views:
        return False
    observe = producer.ctx.observe
    views = producer.viewed(Var("base", observe(producer.new(case))), case)
    one, other = (Var("view", observe(views)) for _ in range(2))
    return inspect(producer, one, _start_of) != inspect(producer, other, _start_of)


def _start_of(taken: ConsumedExport) -> int:
    return int(taken.ctx.observe(taken.array.ctypes.data))


def _address_in(producer: Framework) -> Expr:
    array = Var("x")
    export = Reference.facing(producer).importing(producer.export(array))
    return Lambda(lift(address_of)(export), array)


def _offsets_of(producer: Framework, source: str) -> set[int]:
    key = producer.name, source, producer.export_route  # A route may refuse the source.
    if key not in _offsets:
        _offsets[key] = {0}
        if producer.ctx.device.is_host:
            values = Var("values")
            make = Lambda(producer.call(source or "make", values), values)
            # An exception is for the rule to meet, when it makes its array.
            with suppress(Exception):
                limits = producer.capabilities.limits
                unit = NP.ones(limits.shape_for((1,)), limits.dtype)
                survey = lift(offsets_given)(make, _address_in(producer), MALLOC_ALIGNMENT, unit)
                _offsets[key] = producer.ctx.observe(survey)
    return _offsets[key]
