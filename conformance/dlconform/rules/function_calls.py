"""Whether a function reads and writes just the array that it is given, and gets it right."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np

from dlconform.arrays.comparison import same
from dlconform.cases import calls
from dlconform.cases.model import ARGUMENT, Case, Variation
from dlconform.cases.variations import RECAST
from dlconform.expressions import Var, assign, evaluate, lift, together
from dlconform.protocols.registry import PROTOCOLS
from dlconform.reference.producers import RecordingExporter
from dlconform.rules.definition import CALLED, Execution, Follows, rule
from dlconform.rules.sources import DESCRIPTION, Source
from dlconform.rules.writability import FLAG
from dlconform.scenario.answers import arrays_of, parts_of
from dlconform.scenario.arguments import EXPORTER, POINTERS, Argument, ReferenceSupplier
from dlconform.scenario.behaviour import study
from dlconform.scenario.context import CaseContext
from dlconform.scenario.example import EXPERIMENT_SECONDS, ExampleFunction
from dlconform.scenario.example_judging import check_example, is_checksum
from dlconform.scenario.exits import Inapplicable, NotCompared, Refused
from dlconform.scenario.faults import WRONG_DTYPE, Fault, Symptom
from dlconform.scenario.function import Function
from dlconform.scenario.judging import LOST_WRITE, check_call, unsteady
from dlconform.scenario.matching import agree, check_answer
from dlconform.scenario.relations import NONE_OF
from dlconform.scenario.rounding import Arrays, any_order, slightly
from dlconform.scenario.steps import Purpose
from dlconform.scenario.values import NP, check_elements
from dlconform.system.probing import choice_in_a_fork

CONTRACT = Source("What `mutates` says of the function", "", "", tuple(PROTOCOLS))

#: What `accepts` measures, by which the larger sizes are chosen.
MILLISECONDS, RESULT_BYTES = "milliseconds", "bytes of the result"
#: The option under which it does so.
TIMED = "timed"

CHANGED = Fault(
    "input-changed",
    "the input is changed, and the function is not said to mutate it",
    symptom=Symptom.FORBIDDEN_WRITE,
)
UNDONE = Fault(
    "input-written",
    "the input is written during the call, though it ends with its old values",
    symptom=Symptom.FORBIDDEN_WRITE,
)
CONVERTED = Fault(
    "converted",
    "an array of another dtype is accepted and left as it was: the new values go to a copy",
    "should",
)
WRITES_OUTSIDE = Fault(
    "writes-outside", "memory outside the view is written", symptom=Symptom.FORBIDDEN_WRITE
)


@rule("protocol.function.accepts", "must", *DESCRIPTION, cases="call-offers", **CALLED)
def accepts(ctx: CaseContext, function: Function, case: Case) -> None:
    """A plain array of any dtype and rank is either accepted, or refused with an exception.

    The other rules keep to what is accepted. A function that never asks an object for its
    `__dlpack__` has not accepted it.
    """
    if isinstance(function, ExampleFunction) and TIMED in case.options:
        with _noting_packages(ctx):
            function.result(function.arguments(function.case.plain))
        return ctx.measures.update(study(function, replace(function.case, options={})))
    recording = (
        not isinstance(case, Variation) and function.supplier.form == EXPORTER and ctx.setup.structs
    )
    options: dict[str, Any] = {"exporter": RecordingExporter} if recording else {}
    arguments, start = function.arguments(case, **options), time.process_time()
    with (
        _noting_packages(ctx)
        if case.size < calls.LONG[0] and not isinstance(case, Variation)
        else nullcontext()
    ):
        result = function.result(arguments)
    if recording and not all(hasattr(evaluate(each.passed), "capsule") for each in arguments):
        raise Refused("it does not call `__dlpack__`")
    if TIMED in case.options:
        ctx.measures[RESULT_BYTES] = sum(a.nbytes for a in arrays_of(result))
        ctx.measures[MILLISECONDS] = round(1000 * (time.process_time() - start))
    return None


@contextmanager
def _noting_packages(ctx: CaseContext) -> Iterator[None]:
    """Note each package whose code runs, but for NumPy, on which the suite itself stands."""
    modules: set[object] = set()

    def note(frame: FrameType, event: str, callee: object) -> None:
        in_c = event == "c_call"
        modules.add(getattr(callee, "__module__", "") if in_c else frame.f_globals.get("__name__"))

    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)
    # A package may lie in its maker's namespace.
    packages = {part for module in modules for part in str(module).split(".")[:2]}
    ctx.packages += sorted(packages - {np.__name__})


@rule(
    "layout.function.values",
    "must",
    *DESCRIPTION,
    cases="call-layouts",
    follows=[Follows("crash", "layout.function.values", "wrong-result", when="same-layout")],
    **CALLED,
)
def values(ctx: CaseContext, function: Function, case: Case) -> None:
    """The result is right for every layout, offset, alignment and size that is accepted.

    The right result is that of `like`, or else the function's own on a fresh compact copy. Under
    `mutates`, the new values of the arguments are part of the result. Rounding is no fault. Right
    values in another dtype than a compact copy gets are a warning. So is an exception for an
    ordinary view of an example's array, unless the function raises it itself.
    """
    if isinstance(function, ExampleFunction):
        return check_example(function, function.case)
    return check_call(function, case)


@rule(
    "aliasing.function.writes",
    "must",
    CONTRACT,
    cases="call-writes",
    follows=[
        Follows("input-written", "aliasing.function.writes", "input-changed"),
        Follows("crash", "layout.function.values", "wrong-result", when="same-layout"),
        Follows("writes-outside", "layout.function.values", "wrong-result", when="same-layout"),
    ],
    **CALLED,
)
def writes(ctx: CaseContext, function: Function, case: Case) -> None:
    """Nothing is written between, before or after the elements, nor to them without `mutates`.

    That holds for a write which is undone too, since another thread may be reading.
    """
    arguments = function.arguments(case)
    before = [ctx.let("before", each.memory.copy(), purpose=Purpose.CONTROL) for each in arguments]
    values = function.saved(arguments)
    refusal = _refusal(function, arguments)
    for at, (argument, memory, old) in enumerate(zip(arguments, before, values, strict=True)):
        ctx.check("shape of the input", argument.elements.shape, evaluate(old).shape, CHANGED)
        if evaluate(argument.memory).tobytes() == evaluate(memory).tobytes():
            if argument.tripwire is not None and not function.may_write(at):
                ctx.check("the input was written", argument.tripwire.was_written(), False, UNDONE)
            continue
        differs = NP.asarray(NP.not_equal(argument.memory, memory))
        changed = ctx.let("changed", differs, purpose=Purpose.CONTROL)
        ctx.do(assign(argument.within(changed), ..., False), purpose=Purpose.CONTROL)
        ctx.check("elements written outside", changed.sum().item(), 0, WRITES_OUTSIDE)
        if not function.may_write(at):
            check_elements(ctx, "values of the input", argument.elements, old, CHANGED)
    if refusal:
        raise refusal


def _refusal(function: Function, arguments: Sequence[Argument]) -> Refused | None:
    """Call the function, and return its refusal. One that has done harm is not clean."""
    try:
        function.result(arguments)
    except Refused as refusal:
        return refusal.with_traceback(None)
    return None


@rule(
    "layout.function.bounds",
    "must",
    *DESCRIPTION,
    cases="call-guarded",
    execution=Execution(guard_pages=True),
    follows=[Follows("crash", "layout.function.values", "wrong-result", when="same-layout")],
    **CALLED,
)
def bounds(ctx: CaseContext, function: Function, case: Case) -> None:
    """No byte before the first element or after the last is touched.

    The page next to the elements cannot be read, so that such an access kills the process.
    """
    function.result(function.arguments(case))


@rule("dtype.function.values", "must", *DESCRIPTION, cases="call-dtypes", **CALLED)
def dtypes(ctx: CaseContext, function: Function, case: Case) -> None:
    """No dtype is taken for another, and the result has the dtype that `like` gives.

    A result whose dtype loses digits fails, unless the input is of a dtype that the user has not
    named, which a binding may convert. That, and any other difference of dtype, is a warning.

    Without `like`, a dtype is taken for another if the function answers as it does for the same
    bytes in that dtype, and not as it does for the same values. A checksum does so by design, so
    where the result is an integer and the widths are equal, this is a warning.
    """
    if isinstance(function, ExampleFunction):
        return _check_recast(ctx, function, function.case)
    kind = case.options.get(calls.VALUES)
    if kind == calls.WIDE and case.type.bits > 16 and not function.contract.dtypes:
        raise Inapplicable("a binding may convert a dtype that the user has not named")
    if function.like is not None:
        return check_call(function, case, plain=True)
    if kind:
        raise Inapplicable("only `like` can tell what these values should give")
    for other in function.other_dtypes(case):
        if fault := _taken_for(function, case, other):
            arguments = function.arguments(case)
            inputs = function.saved(arguments)
            found = function.answer(arguments)
            expected = function.own_answer([each.astype(other) for each in inputs])
            check_answer(ctx, found, expected, any_order([*map(evaluate, inputs)]), fault)
    with function.aside() as twin:
        if not parts_of(twin.answer(twin.arguments(case))):
            raise NotCompared("it returns nothing that can be compared")
    return None


def _check_recast(ctx: CaseContext, function: ExampleFunction, case: Variation) -> None:
    """Pass the values of one of the example's arrays in another dtype."""
    if RECAST not in case.options:
        return check_example(function, case, plain=True)
    at, dtype = case.options[ARGUMENT] - 1, case.options[RECAST]
    inputs = [evaluate(each) for each in function.values]
    own, recast = inputs[at], inputs[at].astype(dtype)
    if not same(own, recast) or not function.contract.allows(dtype, own.shape):
        raise Inapplicable("these values cannot be given in that dtype")
    if recast.itemsize < own.itemsize:  # Whoever takes it for the example's dtype reads too far.
        function.result(function.arguments(calls.with_options(case, {calls.GUARD: "after"})))
        return None
    found, rounding = function.answer(function.arguments(case)), slightly([own, recast])

    def is_misread() -> bool:
        inputs[at] = np.frombuffer(recast.tobytes(), own.dtype, own.size).reshape(own.shape)
        with function.aside() as twin:
            by_bytes = arrays_of(twin.own_answer([Var("values", each) for each in inputs]))
        written = [*inputs[:at], recast, *inputs[at + 1 :]] if function.contract.mutates else []
        return _same_bytes(arrays_of(found), by_bytes, written) and _is_garbage(by_bytes, 1e4)

    expected = function.own_answer(function.values)
    if agree(found, expected, rounding) or any(is_checksum(a, [own]) for a in arrays_of(expected)):
        return None
    if choice_in_a_fork(is_misread, EXPERIMENT_SECONDS):
        fault = WRONG_DTYPE.because(f"{dtype} is read as {own.dtype.name}")
        check_answer(ctx, found, expected, rounding, fault)
    return None


def _taken_for(function: Function, case: Case, other: str) -> Fault | None:
    """Return the fault, if the function reads the bytes of the case as another dtype."""
    with function.aside() as twin, suppress(Refused, Inapplicable):
        supplier, arguments = twin.supplier, twin.arguments(case)
        assert isinstance(supplier, ReferenceSupplier)
        inputs = [evaluate(each) for each in twin.saved(arguments)]
        relabelled = [supplier.relabelled("x", each, other) for each in arguments]
        converted = [Var("values", each.astype(other)) for each in inputs]
        answers = twin.answer(arguments), twin.own_answer(converted)
        if agree(*answers, any_order([*inputs, *map(evaluate, converted)])):
            return None
        found, by_value = map(arrays_of, answers)
        by_bytes, written = arrays_of(twin.answer(relabelled)), inputs * twin.contract.mutates
        if not _same_bytes(found, by_bytes, written) or _same_bytes(by_bytes, by_value):
            return None
        if written and any(all(map(np.array_equal, each, inputs)) for each in (found, by_value)):
            return None  # It has written nothing, which is for `in-place` to judge.
        if not _same_bytes(arrays_of(twin.own_answer(converted)), by_value):
            unsteady()
        return _misreading(twin, case, other, found, by_value)
    return None


def _misreading(
    function: Function, case: Case, other: str, found: Arrays, by_value: Arrays
) -> Fault | None:
    """Of two dtypes that are read alike, the one that is misread is overrun or gives garbage."""
    fault = WRONG_DTYPE.because(f"{case.dtype} is read as {other}")
    wider, mutates = np.dtype(other).itemsize - case.type.itemsize, function.contract.mutates
    # Swapping or masking bytes in place is no misreading, and soon leaves the range of the values.
    if _is_garbage(by_value, 200 if mutates else 1e4):
        return None
    if wider:
        narrow = case if wider > 0 else replace(case, dtype=other)
        return fault if _overruns(function, narrow) == (wider > 0) else None
    if not _is_garbage(found, 1e4):
        return None
    checksum = not mutates and all(each.dtype.kind != "f" for each in found)
    return replace(fault, kind="same-bytes", level="should", manner=None) if checksum else fault


def _overruns(function: Function, case: Case) -> bool:
    """Say whether a call depends on what follows its compact arguments, or writes there."""
    arguments = function.arguments(case)
    values = function.saved(arguments)
    after = [each.memory[-_following(each) :] for each in arguments]
    before = [evaluate(each).tobytes() for each in after]
    found = arrays_of(function.answer(arguments))
    written = before != [evaluate(each).tobytes() for each in after]
    return written or not _same_bytes(found, arrays_of(function.own_answer(values)))


def _following(argument: Argument) -> int:
    memory, elements = evaluate(argument.memory), evaluate(argument.elements)
    end = elements.ctypes.data + elements.nbytes
    return int(memory.ctypes.data + memory.nbytes - end) // int(memory.itemsize)


def _same_bytes(first: Arrays, second: Arrays, inputs: Arrays = ()) -> bool:
    """Compare two answers. They begin with the new values of `inputs`, in any two widths."""
    ours, theirs = ([each.tobytes() for each in answer] for answer in (first, second))
    for at, old in enumerate(each.tobytes() for each in inputs):
        theirs[at] = (theirs[at] + old[len(theirs[at]) :])[: len(old)]
    return ours == theirs


def _is_garbage(answer: Arrays, largest: float) -> bool:
    """Say whether an answer has the vast or minute numbers that misread bits give."""
    sizes = [np.abs(each.astype("complex128")) for each in answer if each.dtype.kind in "iufc"]
    return any(((each > largest) | ((each > 0) & (each < 1e-5))).any() for each in sizes)


@rule("aliasing.function.in-place", "must", CONTRACT, cases="call-plain", **CALLED)
def in_place(ctx: CaseContext, function: Function, case: Case) -> None:
    """Under `mutates`, the new values reach the caller's array in every dtype that is accepted.

    A binding that converts its argument hands the function a temporary copy. Most do so by default,
    so for a dtype that the user has not named, this is a warning. A function that changes nothing
    in any dtype fails.
    """
    if isinstance(case, Variation):
        return None if case.written else _check_changed(ctx, function, case, LOST_WRITE)
    plain = [case, calls.with_options(case, {calls.VALUES: calls.SIGNED})]
    every = [*plain, calls.with_options(case, {calls.VALUES: calls.SPECIAL})]
    if any(function.changes(each, case.dtype) for each in every):
        return None
    for each in filter(function.converts, plain):
        _check_changed(ctx, function, each, LOST_WRITE if function.contract.dtypes else CONVERTED)
    others = function.other_dtypes(case)
    if not any(function.changes(replace(each, dtype=d), d) for each in every for d in others):
        _check_changed(ctx, function, case, LOST_WRITE)
    return None


def _check_changed(ctx: CaseContext, function: Function, case: Case, fault: Fault) -> None:
    arguments = function.arguments(case)
    before = [evaluate(each.elements).tolist() for each in arguments]
    function.call(arguments)
    after = together(*(each.elements.tolist() for each in arguments))
    ctx.check("arguments after the call", after, [tuple(before)], fault, NONE_OF)


@rule(
    "writability.function.read-only",
    "must",
    *FLAG,
    cases="call-read-only",
    execution=Execution(guard_pages=True),
    follows=[
        Follows("written", "aliasing.function.writes", "input-changed"),
        Follows("crash", "aliasing.function.writes", "input-changed"),
        Follows("crash", "aliasing.function.writes", "input-written"),
    ],
    **CALLED,
)
def read_only(ctx: CaseContext, function: Function, case: Case) -> None:
    """Read-only memory is not written, even for a moment. A function that must write refuses it.

    A bare `DLTensor` has no such flag, so there the rule applies only without `mutates`.
    """
    mutates = function.contract.mutates
    if mutates and function.supplier.form in POINTERS:
        raise Inapplicable("a DLTensor has no read-only flag")
    at = case.options.get(ARGUMENT, 1) - 1
    options = {name: value for name, value in case.options.items() if name != calls.READ_ONLY}
    writes = _writes_to(function, replace(case, options=options), at)
    # A caller who says `overwrite=True` of a read-only array has asked for the write.
    is_permitted = isinstance(function, ExampleFunction) and function.example.permits_writes
    in_place = mutates or (function.may_write(at) and not is_permitted)
    if writes and (not in_place or case.options[calls.READ_ONLY] != "flag"):
        raise Inapplicable("the write shows without protected pages")
    arguments = function.arguments(case)
    before = function.saved(arguments)[at]
    refusal = _refusal(function, arguments)
    fault = Fault("written", "read-only memory is written", symptom=Symptom.FORBIDDEN_WRITE)
    check_elements(ctx, "values of the input", arguments[at].elements, before, fault)
    if refusal:
        raise refusal
    if writes and mutates:
        fault = replace(LOST_WRITE, summary="a read-only input is accepted, and the write is lost")
        ctx.check("the call", lift("returns"), "raises an exception", fault)


def _writes_to(function: Function, case: Case, at: int) -> bool:
    with function.aside() as twin:
        arguments = twin.arguments(case)
        before = evaluate(arguments[at].elements).tobytes()
        twin.call(arguments)
        return bool(evaluate(arguments[at].elements).tobytes() != before)
