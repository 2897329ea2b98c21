"""How long a function holds on to its arguments."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from dlconform.cases.model import Case, Native
from dlconform.expressions import Expr, Lambda, Var, evaluate, lift, together
from dlconform.reference.memory import condition
from dlconform.reference.process import raised, settled
from dlconform.reference.releases import ReleaseCounter
from dlconform.rules.definition import CALLED, rule
from dlconform.rules.ownership_export import IMPLEMENTATION, RELEASING
from dlconform.rules.sources import array_interface
from dlconform.scenario.answers import Answer, Part, listed, parts_of
from dlconform.scenario.arguments import CAPSULES, EXPORTER, POINTERS, Argument, FrameworkSupplier
from dlconform.scenario.context import CaseContext
from dlconform.scenario.example import ExampleFunction
from dlconform.scenario.exits import Inapplicable, Refused
from dlconform.scenario.faults import leak, lost_memory, use_after_free
from dlconform.scenario.function import Function
from dlconform.scenario.holders import is_kept_by_python
from dlconform.scenario.judging import unsteady
from dlconform.scenario.matching import agree, check_answer, exactly
from dlconform.scenario.measures import poison_the_heap
from dlconform.scenario.reference import Reference
from dlconform.scenario.relations import AT_LEAST
from dlconform.scenario.rounding import any_order
from dlconform.scenario.values import NP

SOURCES = IMPLEMENTATION, array_interface("data"), RELEASING

LEAKED = leak("the input is never released")
RELEASED_TWICE = lost_memory("double-release", "the input is released more than once")
RELEASED_EARLY = use_after_free("early-release", "the input is read after it has been released")
DANGLES = use_after_free(
    "dangling-result", "the result does not keep alive the memory that it views"
)


#: The objects that have lost a reference, so that dropping them would damage the worker.
_never_freed: list[object] = []


def counting(memory: Expr) -> Expr:
    """Give a deleter that counts its calls."""
    return lift(ReleaseCounter)()


def poisoning(memory: Expr) -> Expr:
    """Give a deleter that counts its calls and overwrites the memory."""
    return lift(ReleaseCounter)(memory)


def require_owned(function: Function) -> None:
    """End the case if the function only borrows its argument."""
    if function.supplier.form in POINTERS:
        raise Inapplicable("a pointer is only borrowed")


@rule("ownership.function.releases", "must", *SOURCES, cases="call-refusals", **CALLED)
def releases(ctx: CaseContext, function: Function, case: Case) -> None:
    """Once the result is dropped, each argument has been released exactly once.

    That holds after a refusal too. A release may wait for a collection, or for the next call.
    """
    require_owned(function)
    arguments = function.arguments(case, counter=counting)
    counters = [
        _watch(function, case, at, each) if each.counter is None else each.counter
        for at, each in enumerate(arguments)
    ]
    passed = [each.passed for each in arguments]
    # With references to spare, one that is given up without being owned frees nothing.
    spare = ctx.let("spare", lift(list)(together(*passed)) * 8)
    before = [ctx.let("references", lift(sys).getrefcount(each)) for each in passed]
    refusal = ""
    try:
        ctx.drop(ctx.attempt("result", function.calling(arguments)))
    except Refused as refused:
        refusal = str(refused)
    ctx.collect()
    for each, count in zip(passed, before, strict=True):
        if evaluate(lift(sys).getrefcount(each)) < evaluate(count):
            _never_freed.append(evaluate(spare))
        ctx.check("references", lift(sys).getrefcount(each), count, RELEASED_TWICE, AT_LEAST)
    inferred = isinstance(function, ExampleFunction) and function.inferred
    left = [weakref.ref(evaluate(each)) for each in passed] if inferred else []
    ctx.drop(spare, *(holder for each in arguments for holder in each.holders))
    if any(each() is not None and is_kept_by_python(each) for each in left):
        raise Inapplicable("it keeps its argument, as a part of its state")
    for counter in counters:
        _check_released(function, case, counter.outstanding)
    if refusal:
        raise Refused(refusal)


def _watch(function: Function, case: Case, at: int, argument: Argument) -> Var:
    """Count a framework's array as an export until it dies, if an export alone lets it die."""
    with function.aside() as twin:
        is_made = isinstance(argument.case, Native)
        control = twin.supplier.make("x", argument.case, 0) if is_made else None
        control, counter = control or twin.arguments(case)[at], ReleaseCounter()
        if raised(lambda: counter.watch(evaluate(control.passed))):
            raise Inapplicable("the life of such an array cannot be watched")
    if settled(lambda: counter.outstanding, 0):
        raise Inapplicable("the framework itself keeps an array that it has exported")
    watching = function.ctx.let("exports", lift(ReleaseCounter)())
    function.ctx.do(watching.watch(argument.passed))
    return watching


def _check_released(function: Function, case: Case, outstanding: Expr) -> None:
    ctx, label = function.ctx, "exports not released"
    if evaluate(outstanding) > 0:  # A library may let go of one input as it takes the next.
        ctx.tolerate(function.calling(function.arguments(case)))
    seconds = ctx.release_timeout / 4
    ctx.check(label, lift(settled)(Lambda(outstanding), seconds), 0, LEAKED)
    ctx.check(label, outstanding, 0, RELEASED_TWICE, AT_LEAST)


@rule("ownership.function.holds-input", "must", *SOURCES, cases="call-paths", **CALLED)
def holds_input(ctx: CaseContext, function: Function, case: Case) -> None:
    """A DLPack tensor is neither read nor written after its deleter has been called.

    The deleter overwrites the memory, as an allocator would sooner or later.
    """
    if function.supplier.form not in (EXPORTER, *CAPSULES):
        raise Inapplicable("the caller keeps such an argument alive during the call")
    with function.aside() as twin:
        control = twin.arguments(case)
        rounding = any_order([evaluate(each) for each in twin.saved(control)])
        views = _views(first := twin.result(control), control)
    arguments = function.arguments(case, counter=poisoning, watch=False)
    found = function.result(arguments)
    for each in arguments if function.contract.mutates else ():
        if (
            each.counter is not None
            and evaluate(each.counter.outstanding) == 0
            and evaluate(each.memory).view("uint8")[0] == 0xA5
        ):
            written = NP.count_nonzero(NP.not_equal(each.memory.view("uint8"), 0xA5))
            ctx.check("bytes written after the release", lift(int)(written), 0, RELEASED_EARLY)
    if views or agree(found, first, rounding):
        return
    with function.aside() as twin:
        again = (twin.result(twin.arguments(case)) for _ in range(12))
        if not all(agree(each, first, rounding) for each in again):
            unsteady()
    expected = function.result(function.arguments(case), "unreleased")
    check_answer(ctx, found, expected, rounding, RELEASED_EARLY)


def _views(answer: Answer, arguments: Sequence[Argument]) -> bool:
    memories = [evaluate(each.memory) for each in arguments]
    arrays = (evaluate(part.expr) for part in parts_of(answer))
    return any(np.may_share_memory(each, memory) for each in arrays for memory in memories)


@rule("ownership.function.result-outlives", "must", *SOURCES, cases="call-paths", **CALLED)
def result_outlives(ctx: CaseContext, function: Function, case: Case) -> None:
    """The result keeps its values after the arguments are dropped.

    So a result that views an argument must keep that argument, or its export, alive.
    """
    require_owned(function)
    poison_the_heap(ctx)
    arguments = function.arguments(case, counter=counting)
    result = function.result(arguments)
    found = [part for part in parts_of(result) if isinstance(evaluate(part.expr), np.ndarray)]
    if not found:
        raise Inapplicable("it returns no array")
    expected = [replace(part, expr=ctx.let("at_first", part.expr.copy())) for part in found]
    viewed = [a for a in arguments if a.counter is not None and _views(result, [a])]
    ctx.drop(*(holder for each in arguments for holder in each.holders))
    ctx.collect()
    for counter in (each.counter for each in viewed if each.counter is not None):
        ctx.check("exports that the result keeps", counter.outstanding, 1, DANGLES, AT_LEAST)
    if isinstance(function.supplier, FrameworkSupplier):
        _require_lasting_exports(function, case)
        function.supplier.framework.churn(case)
    ctx.observe(found[0].expr)  # A crash in reading it again is part of the script.
    now = listed(Part.of(part.label, part.expr) for part in found)
    check_answer(ctx, now, listed(expected), exactly, DANGLES)


def _require_lasting_exports(function: Function, case: Case) -> None:
    """End the case if the framework's own export does not outlive its array."""
    with function.aside() as twin, suppress(Refused):
        assert isinstance(twin.supplier, FrameworkSupplier)
        ctx, framework = twin.ctx, twin.supplier.framework.using_any()
        argument = twin.supplier.make("x", case, 0)
        values = ctx.let("values", argument.elements)
        taken = Reference.facing(framework).take(framework, argument.passed)
        ctx.drop(*argument.holders)
        framework.churn(case)
        state = ctx.observe(lift(condition)(taken.array, values))
        taken.release()
        if state != "intact":
            raise Inapplicable("the framework's own export does not outlive its array")
