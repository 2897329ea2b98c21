"""Whether memory is shared when it should be, and whether it stays shared."""

from __future__ import annotations

import operator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from dlconform.adapter import ARRAY_METHOD, DLPACK, Route
from dlconform.arrays.comparison import same, unequal
from dlconform.cases.model import PLAIN_DTYPE, Case, Native, Tensor
from dlconform.expressions import Expr, Lambda, Var, assign, evaluate, lift
from dlconform.reference.consumers import is_flagged_as_copy, lacks_data
from dlconform.reference.memory import condition_after_write, is_unmapped
from dlconform.reference.scheduling import sees_next_write
from dlconform.rules.definition import (
    CAPSULES,
    Follows,
    Role,
    dunder_dlpack,
    keyword,
    operations,
    rule,
    wraps,
)
from dlconform.rules.ownership_export import FREED
from dlconform.rules.sources import ASARRAY_COPY, array_api, array_method, header, python_spec
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable, Unsupported
from dlconform.scenario.faults import (
    Fault,
    Manner,
    Symptom,
    ignores_copy,
)
from dlconform.scenario.framework import Framework
from dlconform.scenario.measures import exception_of, poison_the_heap
from dlconform.scenario.reference import Reference
from dlconform.scenario.relations import NONE_OF
from dlconform.scenario.values import check_elements, snapshot, values_of, viewed_values
from dlconform.system.facilities import POISONED_HEAP, THREAD_SCHEDULING

EXPORT_COPY = array_api("__dlpack__", "copy")
COPY_KEYWORD = (EXPORT_COPY, array_method("copy"))
WITH_COPY = (DLPACK, ARRAY_METHOD)
IMPORT_COPY = (array_api("from_dlpack", "copy"), ASARRAY_COPY)
SEMANTICS = python_spec("Semantics")

COPIED = Fault("copied", "plain data is copied")
COPIED_ANYWAY = ignores_copy("copied", "copy=False gives a copy", Symptom.NOT_SHARED)
SHARED_ANYWAY = ignores_copy("shared", "copy=True gives shared memory", Symptom.NOT_COPIED)
COPIED_LATE = ignores_copy(
    "late-copy",
    "copy=True returns before the copy is made, so a later write to the source ends up in it",
    Symptom.COPIED_LATE,
)
NO_EFFECT = Fault("no-effect", "an in-place operation leaves its array as it was", "hazard")
COPIED_ON_WRITE = Fault(
    "parted",
    "a write goes to a copy, and the array that shared the memory keeps its old values",
    "should",
    Symptom.MISSED_WRITE,
)
MISSED_WRITE = Fault(
    "missed-write",
    "a write does not reach all of the memory that was shared",
    "hazard",
    Symptom.MISSED_WRITE,
)


def check_written(ctx: CaseContext, label: str, other: Expr, old: Expr, new: Expr, by: str) -> None:
    """Check that the other side of an exchange shows what the operation `by` has written."""
    fault = COPIED_ON_WRITE if same(ctx.observe(other), evaluate(old)) else MISSED_WRITE
    check_elements(ctx, label, other, new, fault.through(by))


def is_freed(ctx: CaseContext, window: Expr, *allowed: Expr) -> bool:
    """Say whether exported memory is unmapped, or has an element that none of `allowed` has."""
    if ctx.device.is_host and ctx.observe(lift(is_unmapped)(window)):
        return True
    found, others = ctx.observe(window), [evaluate(each) for each in allowed]
    if any(other.shape != found.shape for other in others):
        return False
    return bool(np.all([unequal(found, other) for other in others], axis=0).any())


def expose_freed_memory(ctx: CaseContext) -> None:
    """Have freed memory overwritten if the system can. It could else pass for a kept original."""
    if ctx.device.is_host and POISONED_HEAP.is_available():
        poison_the_heap(ctx)


def copied_anyway(consumer: Framework, imported: Var, case: Case) -> Fault:
    """Return the fault of an import that is a copy in spite of `copy=False`."""
    if consumer.ctx.observe(consumer.call("dtype", imported)) == case.dtype:
        return COPIED_ANYWAY
    return ignores_copy("converted", "copy=False gives a copy in another dtype", Symptom.NOT_SHARED)


def check_copied_at_once(
    consumer: Framework, source: Expr, copying: Expr, case: Case, fault: Fault = COPIED_LATE
) -> None:
    """Check that a large copy is complete when the call returns."""
    ctx, result = consumer.ctx, Var("x")
    plain = case.traits <= {"large", "misaligned"} and case.circumstances == {"large"}
    if ctx.device.is_host:
        ctx.require(THREAD_SCHEDULING)
    if plain and ctx.device.is_host:
        race = lift(sees_next_write)(source, Lambda(copying), Lambda(consumer.read(result), result))
        ctx.check("a later write shows in the copy", race, False, fault)


def export_keywords(producer: Framework, source: Var, case: Case) -> dict[str, Any]:
    """Give the keyword that names the source's own device, if the case has that option."""
    if "device" not in case.options:
        return {}
    if producer.protocol.name != DLPACK:
        raise Inapplicable("the protocol has no keyword for the device")
    return {"dl_device": source.__dlpack_device__()}


def import_keywords(consumer: Framework, case: Case) -> dict[str, Any]:
    """Give the keyword that names the consumer's own device, if the case has that option."""
    if "device" not in case.options:
        return {}
    if "device" not in consumer.way_in.keywords:
        raise Inapplicable("the route has no `device` keyword")
    return {"device": consumer.call("device", consumer.sample())}


def not_bools(case: Case) -> None:
    """End a case of bools, which a library need not share."""
    if case.dtype == "bool":
        raise Inapplicable("a library may keep bools as bits, which takes a copy")


def check_effect(framework: Framework, array: Var, case: Case) -> None:
    """Check that an operation has changed the one input on which an adapter says that it will."""
    if (case.dtype, case.shape) == (PLAIN_DTYPE, (2, 3)) and not case.traits | case.circumstances:
        before = evaluate(values_of(case)).ravel().tolist()
        fault = NO_EFFECT.through(case.options["operation"])
        values = framework.read(array).ravel().tolist()
        framework.ctx.check("values", values, [before], fault, NONE_OF)


@rule("aliasing.export.zero-copy", "should", *COPY_KEYWORD, cases="arrays")
def export_zero_copy(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """A plain array is exported without a copy by default.

    The source requires it "if possible", which cannot be seen from outside.
    """
    not_bools(case)
    source = producer.make(case)
    taken = reference.take(producer, source, case)
    ctx.check("shared", taken.is_seen_by(producer, source), True, COPIED)


@rule(
    "aliasing.export.copy-true",
    "must",
    *COPY_KEYWORD,
    cases="copied-views",
    protocols=WITH_COPY,
    needs=(dunder_dlpack,),
)
def export_copy_true(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """`copy=True` gives independent memory, in legacy and in versioned capsules."""
    source = producer.make(case)
    keywords = export_keywords(producer, source, case)
    taken = reference.take(producer, source, case, copy=True, **keywords)
    taken.check_values(viewed_values(case))
    ctx.check("shared", taken.is_seen_by(producer, source), False, SHARED_ANYWAY)
    producer.check_unchanged(source, case)


@rule(
    "aliasing.export.copy-false",
    "must",
    *COPY_KEYWORD,
    cases="copied-views",
    protocols=WITH_COPY,
    needs=(dunder_dlpack,),
    follows=[Follows("copied", "aliasing.export.zero-copy")],
)
def export_copy_false(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """`copy=False` shares or raises."""
    if "empty" in case.traits:
        raise Inapplicable("an empty array has nothing to share")
    source = producer.make(case)
    keywords = export_keywords(producer, source, case)
    taken = reference.take(producer, source, case, copy=False, **keywords)
    ctx.check("shared", taken.is_seen_by(producer, source), True, COPIED_ANYWAY)
    taken.check_values(viewed_values(case))


@rule(
    "aliasing.export.no-hidden-copy",
    "must",
    *COPY_KEYWORD,
    cases="each-layout",
    protocols=WITH_COPY,
    vary=operations("lazy", "inexpressible"),
    needs=(dunder_dlpack,),
    memory="host",
    follows=[Follows("copied", "aliasing.export.copy-false")],
)
def no_hidden_copy(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """`copy=False` also shares or raises for an array that the protocol cannot describe as it is.

    Examples are a view with a pending negation, and an array in the other byte order.
    """
    if case.traits:
        raise Inapplicable("unusual arrays are made of plain ones")
    ctx.set_owner(None, [(producer.name, "layout.export.lazy-views")])  # Any export may be fatal.
    plain = producer.make(case)
    if ctx.observe(exception_of(producer.export(plain, copy=False))):
        raise Unsupported("it refuses `copy=False` for a plain array too")
    source = producer.derive(case.options["operation"], plain)
    if ctx.observe(exception_of(producer.export(source, copy=False))):
        return
    taken = reference.take(producer, source, copy=False)
    if producer.protocol.uses_capsules and ctx.setup.structs:
        has_none = lift(lacks_data)(taken.export.tensor)
        ctx.assume(has_none, False, "the export has no memory", control=True)
    ctx.check("shared", taken.is_seen_by(producer, source), True, COPIED_ANYWAY)


@rule(
    "aliasing.export.copied-flag",
    "must",
    *COPY_KEYWORD,
    header("DLPACK_FLAG_BITMASK_IS_COPIED", "1.0"),
    cases="views",
    protocols=CAPSULES,
    vary={"copy": lambda capabilities, route: (None,) if route.bare else (None, True, False)},
)
def copied_flag(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """A versioned export has the is-copied flag exactly when it is a copy."""
    if "empty" in case.traits or case.legacy:
        raise Inapplicable("there is no flag, or nothing to share")
    source, copy = producer.make(case), case.options["copy"]
    taken = reference.take(producer, source, **({} if copy is None else {"copy": copy}))
    if ctx.observe(taken.read_only) is None:
        raise Unsupported("it gives only legacy capsules")
    flagged = lift(is_flagged_as_copy)(taken.export.managed)
    if ctx.observe(flagged):
        fault = Fault("flag-on-shared", "shared memory has the is-copied flag")
    else:
        fault = Fault("flag-missing", "a copy lacks the is-copied flag")
    shared = taken.is_seen_by(producer, source)
    # A copy that was asked for stays one in a mended library, so its script need not prove it.
    is_copy = True if copy and not ctx.observe(shared) else lift(operator).not_(shared)
    ctx.check("flagged as a copy", flagged, is_copy, fault)


@rule(
    "aliasing.export.in-place",
    "should",
    cases="writable",
    vary=operations("in-place", "ineffective"),
)
def export_in_place(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """Each in-place operation on the source is seen through an earlier export.

    A copy on write, which leaves the export its old values, is a warning. A write that reaches only
    a part of the export is a hazard. An operation that frees the exported memory fails.
    """
    operation = case.options["operation"]
    expose_freed_memory(ctx)
    source = producer.make(case)
    taken = reference.take(producer, source, case)
    ctx.assume(taken.is_seen_by(producer, source), True, "the export is a copy")
    window = ctx.let("window", taken.array) if ctx.device.is_host else taken.array
    old = lift(ctx.observe(window.copy()))
    ctx.attempt(None, producer.call(operation, source))
    producer.wait(source)
    check_effect(producer, source, case)
    new = snapshot(ctx, "values", producer.read(source))
    if is_freed(ctx, window, new):  # A pool's free block keeps its values until it is reused.
        producer.churn(case)
    if is_freed(ctx, window, old, new):
        fault = replace(FREED, level="must").through(operation)
        state = lift(condition_after_write)(window, old, new)
        ctx.check("exported memory", state, "intact", fault)
    check_written(ctx, "values in the export", window, old, new, operation)


@rule("aliasing.import.zero-copy", "should", SEMANTICS, cases="tensors", needs=(wraps,))
def import_zero_copy(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """A plain aligned tensor is imported without a copy by default."""
    not_bools(case)
    offered = reference.lend(consumer, case)
    imported = offered.hand_over()
    ctx.assume(consumer.call("dtype", imported), case.dtype, "the dtype changes")
    ctx.check("shared", offered.is_seen_by(imported), True, COPIED)


@rule(
    "aliasing.import.copy-true",
    "must",
    *IMPORT_COPY,
    cases="copies",
    needs=(keyword("copy"),),
    role=Role(every_call=True),
)
def import_copy_true(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """`copy=True` gives independent memory, by the time that the call returns.

    The copy may be left to the producer.
    """
    offered = reference.lend(consumer, case)
    imported = offered.hand_over(None, copy=True, **import_keywords(consumer, case))
    consumer.check_values(imported, offered.expected)
    ctx.check("shared", offered.is_seen_by(imported), False, SHARED_ANYWAY)
    offered.check_unchanged()
    check_copied_at_once(consumer, offered.tensor, offered.importing(copy=True), case)


@rule(
    "aliasing.import.copy-false",
    "must",
    *IMPORT_COPY,
    cases="uncopied",
    needs=(keyword("copy"),),
    role=Role(every_call=True),
    follows=[
        Follows("copied", "aliasing.import.zero-copy"),
        Follows("converted", "aliasing.import.copy-false", "copied"),
    ],
)
def import_copy_false(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """`copy=False` shares or raises, whatever the alignment, layout and dtype."""
    if not case.size:
        raise Inapplicable("an empty tensor has nothing to share")
    offered = reference.lend(consumer, case)
    imported = offered.hand_over(None, copy=False, **import_keywords(consumer, case))
    ctx.check("shared", offered.is_seen_by(imported), True, copied_anyway(consumer, imported, case))
    consumer.check_values(imported, offered.expected)


@rule(
    "aliasing.import.in-place",
    "should",
    cases="strided",
    vary=operations("in-place"),
)
def import_in_place(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """Each in-place operation on a shared import reaches the producer's memory.

    A copy on write, which leaves the producer its old values, is a warning. Any other difference
    between the two is a hazard.
    """
    operation = case.options["operation"]
    offered = reference.lend(consumer, case)
    imported = offered.hand_over()
    ctx.assume(offered.is_seen_by(imported), True, "the import is a copy")
    old = lift(ctx.observe(offered.expected.copy()))
    ctx.attempt(None, consumer.call(operation, imported))
    consumer.wait(imported)
    check_effect(consumer, imported, case)
    new = snapshot(ctx, "values", consumer.read(imported))
    check_written(ctx, "the producer's values", offered.expected, old, new, operation)


def every_operation(capabilities: Capabilities, route: Route) -> list[str]:
    """List `compute`, and the operations that the adapter marks as in place or out of place."""
    marked = (capabilities.operations.get(mark, []) for mark in ("out-of-place", "in-place"))
    return ["compute", *chain(*marked)]


@rule(
    "aliasing.import.no-stray-write",
    "must",
    SEMANTICS,
    cases="strided",
    vary={"operation": every_operation},
)
def no_stray_write(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """Out-of-place operations write nothing lent, and in-place ones only the view's elements."""
    operation = case.options["operation"]
    if operation == "compute" and not consumer.has("compute"):
        raise Inapplicable("the framework has no operations on arrays")
    offered = reference.lend(consumer, case)
    before = snapshot(ctx, "before", offered.memory)
    elements = ctx.let("elements", offered.tensor.copy())
    imported = offered.hand_over()
    if operation not in consumer.operations("in-place"):
        consumer.wait(ctx.attempt("result", consumer.call(operation, imported)))
    elif ctx.tolerate(consumer.call(operation, imported)):
        consumer.wait(imported)
        ctx.do(assign(offered.tensor, ..., elements))  # What differs now lies outside the view.
    fault = Fault(
        "stray-write", "an operation writes to memory that is not its own", manner=Manner.CORRUPTS
    )
    check_elements(ctx, "the producer's memory", offered.memory, before, fault.through(operation))
