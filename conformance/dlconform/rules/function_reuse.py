"""What goes wrong when one piece of memory serves a function twice."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from dlconform.arrays.comparison import NUMBERS
from dlconform.arrays.layouts import span_of
from dlconform.cases.model import ARGUMENT, Variation
from dlconform.cases.variations import OVERLAPS
from dlconform.expressions import Expr, evaluate
from dlconform.rules.definition import CALLED, Follows, rule
from dlconform.rules.function_ownership import SOURCES, poisoning, require_owned
from dlconform.scenario.answers import Answer, Container, Part, Unread, leaves, listed, parts_of
from dlconform.scenario.arguments import FILL
from dlconform.scenario.context import CaseContext
from dlconform.scenario.example import EXPERIMENT_SECONDS, ExampleFunction, altered
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.faults import Fault, Symptom, use_after_free
from dlconform.scenario.holders import has_raw_pointer, uses_of
from dlconform.scenario.judging import unsteady
from dlconform.scenario.matching import Rounding, agree, check_answer, exactly
from dlconform.scenario.measures import poison_the_heap
from dlconform.scenario.rounding import any_order
from dlconform.scenario.values import NP
from dlconform.system.confinement import confined
from dlconform.system.facilities import OWN_MEMORY
from dlconform.system.probing import choice_in_a_fork

REUSED = Fault("reused-result", "a later call changes the result", symptom=Symptom.FORBIDDEN_WRITE)
OVERLAP = Fault("overlap", "the result is wrong when an output is the memory of an input")
KEPT_POINTER = use_after_free("kept-pointer", "the result points into an argument that it lets go")


def _rounding(function: ExampleFunction) -> Rounding:
    return any_order([evaluate(each) for each in function.values])


@rule("aliasing.function.later-call", "hazard", cases="call-repeats", **CALLED)
def later_call(ctx: CaseContext, function: ExampleFunction, case: Variation) -> None:
    """A result keeps its values when the function is called again with others.

    A function that answers the same call differently keeps state, and may well return it.
    """
    first = function.result(function.arguments(case))
    with function.aside() as twin:
        later = [twin.result(twin.arguments(case)) for _ in range(4)]
        if not all(agree(each, first, _rounding(function)) for each in later):
            unsteady()
        if not any(_shares(first, each) for each in later):
            return
    if not (choice := choice_in_a_fork(partial(_changing, function, first), EXPERIMENT_SECONDS)):
        return
    kept = [replace(p, expr=ctx.let("at_first", NP.array(p.expr))) for p in parts_of(first)]
    other = function.using([*altered(function.values)][choice - 1])
    for _ in range(4):  # It may take turns among a few buffers.
        other.call(other.arguments(case), "later")
        check_answer(ctx, _now(first), listed(kept), exactly, REUSED)


def _now(answer: Answer) -> Answer:
    return listed(Part.of(part.label, part.expr, part.typed) for part in parts_of(answer))


def _shares(first: Answer, later: Answer) -> bool:
    if isinstance(first, Container) and isinstance(later, Container):
        same_object = evaluate(first.expr) is evaluate(later.expr) and bool(first.members)
        return same_object or any(map(_shares, first.members.values(), later.members.values()))
    if isinstance(first, Part) and isinstance(later, Part):
        # A list of numbers is read as a new array each time.
        is_list = not first.typed and bool(first.array.ndim)
        return is_list or bool(np.may_share_memory(evaluate(first.expr), evaluate(later.expr)))
    return False


def _changing(function: ExampleFunction, first: Answer) -> int:
    """Give the number, from 1, of the other values with which a later call changes the result."""
    with function.aside() as twin:
        for number, other in enumerate(map(twin.using, altered(function.values)), 1):
            with suppress(Exception):
                for _ in range(4):
                    other.call(other.arguments(function.case))
            if not agree(_now(first), listed(parts_of(first)), exactly):
                return number
    return 0


@rule("aliasing.function.overlap", "hazard", cases="call-overlaps", **CALLED)
def overlap(ctx: CaseContext, function: ExampleFunction, case: Variation) -> None:
    """An output in the memory of an input gets what a separate one would, or is refused.

    Many functions forbid the overlap in their documentation, and do not check for it.
    """
    at, values = case.options[ARGUMENT] - 1, list(function.values)
    values[at] = values[case.options[OVERLAPS] - 1]

    def output(of: ExampleFunction, values: Sequence[Expr]) -> Answer:
        answer = of.own_answer(values)
        assert isinstance(answer, Container)
        member: Answer = [*answer.members.values()][at]
        return member

    def is_fair() -> bool:
        """Say whether the call is steady. If nobody has named the output, it must be no input."""
        with function.aside() as twin:
            others = (twin.values if function.inferred else values for _ in range(3))
            right = output(twin, values)
            return all(agree(output(twin, each), right, _rounding(twin)) for each in others)

    if not choice_in_a_fork(is_fair, EXPERIMENT_SECONDS):
        raise Inapplicable("what the output holds before the call matters to the function")
    function.call(arguments := function.arguments(case))
    found = function.new_values([each.elements for each in arguments])[at]
    check_answer(ctx, found, output(function, values), _rounding(function), OVERLAP)


@rule(
    "ownership.function.kept-pointer",
    "must",
    *SOURCES,
    cases="call-repeats",
    follows=[Follows("kept-pointer", "ownership.function.result-outlives", "dangling-result")],
    **CALLED,
)
def kept_pointer(ctx: CaseContext, function: ExampleFunction, case: Variation) -> None:
    """An object that is returned works as before once the arguments are dropped.

    This is tried on an object in which the address of an argument is found. Its public attributes
    and methods are used with no argument, with 0, and with a copy of the first array.
    """
    require_owned(function)
    ctx.require(OWN_MEMORY)
    with function.aside() as twin:
        objects = _objects(twin.result(arguments := twin.arguments(case.plain)))
        arrays = [evaluate(each.elements) for each in arguments]
        spans = [span_of(a.ctypes.data, a.shape, a.strides, a.itemsize) for a in arrays]
        holding = [at for at, e in enumerate(objects) if has_raw_pointer(evaluate(e), spans)]
    if not holding:
        raise Inapplicable("it returns no object that points into an argument")
    poison_the_heap(ctx)
    for at in holding[:3]:
        if choice := choice_in_a_fork(partial(_failing_use, function, at), EXPERIMENT_SECONDS):
            orphan, control = _orphan(function, at), _control(function, at)
            uses = (_uses(function, each)[choice - 1] for each in (orphan, control))
            found, expected = (function.read(ctx.let("used", use), []) for use in uses)
            check_answer(ctx, found, expected, _rounding(function), KEPT_POINTER)


def _objects(answer: Answer) -> list[Expr]:
    return [e.expr for e in leaves(answer) if isinstance(e, Unread) and e.expr is not None]


def _control(function: ExampleFunction, at: int) -> Expr:
    return _objects(function.result(function.arguments(function.case.plain), "control"))[at]


def _orphan(function: ExampleFunction, at: int) -> Expr:
    """Give the object after its arguments are gone, and any copies of them overwritten."""
    ctx, arguments = function.ctx, function.arguments(function.case, counter=poisoning)
    held = _objects(function.result(arguments))[at]
    ctx.drop(*(holder for each in arguments for holder in each.holders))
    ctx.collect()
    for values in (each for each in function.values if evaluate(each).dtype.kind in NUMBERS):
        ctx.let("other", NP.full_like(values, FILL))
    return held


def _uses(function: ExampleFunction, held: Expr) -> list[Expr]:
    return list(islice(uses_of(held, function.values[0]), 199))


def _failing_use(function: ExampleFunction, at: int) -> int:
    """Give the number, from 1, of a use that two sound objects answer alike and the orphan not."""
    with function.aside() as twin:
        objects = _orphan(twin, at), _control(twin, at), _control(twin, at)
        uses = zip(*(_uses(twin, each) for each in objects), strict=False)
        for number, same_use in enumerate(uses, 1):
            with suppress(Exception), confined():
                found, right, again = (twin.read(twin.ctx.let("used", u), []) for u in same_use)
                if agree(again, right, exactly) and not agree(found, right, _rounding(twin)):
                    return number
    return 0
