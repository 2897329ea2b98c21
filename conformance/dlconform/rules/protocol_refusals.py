"""Whether a call raises only if it may, and then the class that its callers are told to catch."""

from __future__ import annotations

from dataclasses import replace
from types import NoneType

from dlconform.adapter import DLPACK, Route
from dlconform.cases.model import Native, Tensor
from dlconform.expressions import lift
from dlconform.rules.aliasing import EXPORT_COPY, IMPORT_COPY, WITH_COPY
from dlconform.rules.controls import early_end_of
from dlconform.rules.definition import from_dlpack, keyword, method, rule, standard_export
from dlconform.rules.protocol_export import buffer_error, raises
from dlconform.rules.protocol_import import require_accepted
from dlconform.rules.sources import array_api
from dlconform.scenario.capabilities import Capabilities, SkipReason
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable, Unsupported, Violation
from dlconform.scenario.faults import loud
from dlconform.scenario.framework import Framework
from dlconform.scenario.measures import exception_of
from dlconform.scenario.reference import Reference, inspect
from dlconform.scenario.relations import INSTANCE_OF

WRONG_CLASS = loud("other-exception", "copy=False is refused with the wrong class of exception")


@rule(
    "protocol.export.copy-error",
    "must",
    EXPORT_COPY,
    cases="each-layout",
    protocols=WITH_COPY,
    vary=buffer_error.vary,
    needs=(standard_export,),
)
def export_copy_error(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """Where only a copy could be exported, `copy=False` raises `BufferError`.

    For `__array__` it is `ValueError`, which is what NumPy's own functions raise.
    """
    ctx.set_owner(None, [(producer.name, buffer_error.id)])  # The usual export may be fatal.
    source, operation = producer.make(case), case.options["operation"]
    if operation:
        if case.traits:
            raise Inapplicable("unusual arrays are made of plain ones")
        source = producer.derive(operation, source)
    ctx.attempt(None, producer.export(source))
    if raises(ctx, producer.export(source, copy=None)):
        raise Unsupported("it has no `copy` keyword")
    wanted = BufferError if producer.protocol.name == DLPACK else ValueError
    outcome = exception_of(producer.export(source, copy=False))
    ctx.check("exception", outcome, (wanted, NoneType), WRONG_CLASS, INSTANCE_OF)


@rule(
    "protocol.import.copy-error",
    "must",
    *IMPORT_COPY,
    cases="hard-to-share",
    needs=(keyword("copy"),),
)
def import_copy_error(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """Where only a copy could be imported, `copy=False` raises `ValueError`.

    By DLPack it may also be `BufferError`, since the standard names both.
    """
    offered = reference.lend(consumer, case)
    if raises(ctx, offered.importing()) or raises(ctx, offered.importing(copy=True)):
        raise Unsupported("the tensor is refused without `copy=False` too")
    wanted = (BufferError, ValueError) if consumer.protocol.uses_capsules else (ValueError,)
    outcome = exception_of(offered.importing(copy=False))
    ctx.check("exception", outcome, (*wanted, NoneType), WRONG_CLASS, INSTANCE_OF)


def named_from_dlpack(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require the standard's function by name, since a constructor has errors of its own."""
    if "from_dlpack" not in route.name:
        return SkipReason("unsupported", "this route is not a from_dlpack function")
    return from_dlpack(capabilities, route)


def made_for_dlpack(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require `from_dlpack`, or a route that wraps a bare capsule and so has no other use."""
    return None if route.bare and route.use == "wraps" else named_from_dlpack(capabilities, route)


@rule(
    "protocol.import.accepts-plain",
    "must",
    array_api("from_dlpack", "Returns", since="2021.12"),
    given="like those that the library exports itself",
    cases="plain-tensor",
    protocols=(DLPACK,),
    needs=(made_for_dlpack, method("make", "it has no arrays of its own")),
    memory="host",
)
def accepts_plain(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """`from_dlpack` accepts a row-major tensor, if the library exports one like it on this device.

    The other rules allow a refusal, so they have nothing to say of a function that refuses all.
    One that takes a vector and no matrix is left to `layout.import.compact`. The standard does not
    cover a function that takes a bare capsule, so there a refusal is a warning.
    """

    def look_for_an_excuse(aside: CaseContext) -> None:
        library, vector = replace(consumer, ctx=aside), replace(case, shape=(case.size,))
        if not raises(aside, replace(reference, ctx=aside).lend(library, vector).importing()):
            raise Inapplicable("it accepts a vector, though not this shape")
        own = library.make(Native(case.dtype, case.shape))
        if not inspect(library, own, lambda taken: aside.observe(taken.array.size)):
            raise Inapplicable("it exports no such tensor itself")

    fault = loud("refused", "it is refused", "should" if consumer.way_in.bare else None)
    try:
        reference.lend(consumer, case).hand_over(fault)
    except Violation:
        if ending := early_end_of(ctx, look_for_an_excuse):
            raise Inapplicable(str(ending)) from None
        raise


@rule(
    "protocol.import.no-methods",
    "should",
    array_api("from_dlpack", "Raises"),
    given_instead="an object that has no `__dlpack__`",
    cases="plain-tensor",
    protocols=(DLPACK,),
    needs=(named_from_dlpack,),
)
def no_methods(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """`from_dlpack` raises `AttributeError` for an object that lacks the two methods."""
    require_accepted(ctx, reference, consumer, case)
    outcome = exception_of(consumer.importing(lift(object)(), case.dtype, case.shape))
    fault = loud("other-exception", "no AttributeError is raised")
    ctx.check("exception", outcome, AttributeError, fault, INSTANCE_OF)
