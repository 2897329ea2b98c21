"""Whether an exchange leaves alone the reference counts of the objects that it only borrows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from dlconform.adapter import ARRAY_METHOD, INTERFACE, Promise, Route
from dlconform.cases.model import Case, Native, Tensor
from dlconform.expressions import Expr, evaluate, lift
from dlconform.protocols.registry import PROTOCOLS
from dlconform.reference.process import references_lost
from dlconform.rules.aliasing import WITH_COPY
from dlconform.rules.definition import Follows, Role, rule
from dlconform.rules.ownership_export import RELEASED_BY_CALL
from dlconform.rules.promises import KEYWORDS, Request, settings_of
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.context import CaseContext
from dlconform.scenario.faults import lost_memory
from dlconform.scenario.framework import Framework
from dlconform.scenario.reference import Reference
from dlconform.scenario.values import NP

_KIND = "lost-reference"
_ROLE = Role(every_call=True, counts_references=True)
#: A count must fall in each of these rounds of calls. A cache that lets go of older entries makes
#: it fall too, but not for longer than the cache is large.
_ROUNDS = (2, 16, 128, 1024)


def _with_its_keywords(route: Route | None) -> Route:
    """Give a protocol's own export method the keywords that the protocol defines for it."""
    assert route is not None
    if route.protocol not in WITH_COPY or route.method != PROTOCOLS[route.protocol].export_method:
        return route
    converts = (Promise("converts", "dtype"),) if route.protocol == ARRAY_METHOD else ()
    return replace(route, keywords=("copy",), promises=converts)


def each_keyword(capabilities: Capabilities, route: Route) -> list[tuple[str, ...]]:
    """List the call without keywords, and then each setting of a keyword alone."""
    return [(), *((label,) for label in settings_of(_with_its_keywords(route)))]


def _borrowed(ctx: CaseContext, case: Case, request: Request) -> tuple[dict[str, Any], ...]:
    """Return the keywords of a call, and the objects that any call may borrow, by their names."""
    keywords = {
        name: ctx.let(name, value, setup=True) if isinstance(value, Expr) else value
        for name, value in request.keywords.items()
    }
    objects = {f"`{each}`": each for each in (None, True, False)}
    dtypes = {f"NumPy's {each} dtype": NP.dtype(each) for each in (case.dtype, request.dtype)}
    values = {f"its `{name}` argument": value for name, value in keywords.items()}
    return keywords, objects | dtypes | values


def _check_references(ctx: CaseContext, call: Expr, objects: dict[str, Any]) -> None:
    """Check that no object loses a reference at each call. A refusal may lose one too."""
    action = ctx.repeated(call)

    def losing(names: list[str], calls: int) -> list[str]:
        watched = [evaluate(objects[name]) for name in names]
        lost = ctx.observe(lift(references_lost)(action, calls, *watched))
        return [name for name, count in zip(names, lost, strict=True) if count]

    suspects = [*objects]
    losing(suspects, 1)  # A first call may fill a cache, and so hide a loss.
    for calls in _ROUNDS:
        suspects = suspects and losing(suspects, calls)
    for name in suspects:
        fault = lost_memory(_KIND, f"each call loses a reference to {name}")
        lost = lift(references_lost)(action, 100, objects[name])
        ctx.check("references lost in each call", lost[0], 0, fault)
    ctx.attempt(None, call)


@rule(
    "ownership.export.references",
    "hazard",
    cases="one-array",
    vary={KEYWORDS: each_keyword},
    role=_ROLE,
    follows=[Follows(_KIND, "ownership.export.source-usable", "source-broken")],
)
def export_references(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """An export gives up no reference that it does not own, with any one of its keywords.

    The counts are those of the array, its class and dtype, the arguments, `None`, `True` and
    `False`. Such a fault frees an object that is in use, and the process dies in some later call.
    A call that loses one reference and leaks another to the same object passes.
    """
    request = Request.of(producer, _with_its_keywords(producer.export_route), case)
    source = producer.make(case)
    keywords, objects = _borrowed(ctx, case, request)
    objects |= {"the array": source, "the array's class": lift(type)(source)}
    if ctx.observe(lift(hasattr)(source, "dtype")):
        objects["the array's dtype"] = source.dtype
    offer = producer.export(source, legacy=case.legacy, **keywords)
    if not producer.protocol.exports_when_opened:
        _check_references(ctx, offer, objects)
    if producer.protocol.name in RELEASED_BY_CALL:
        _check_references(ctx, reference.importing(offer).release(), objects)


@rule(
    "ownership.import.references",
    "hazard",
    cases="one-tensor",
    vary={KEYWORDS: each_keyword},
    role=_ROLE,
    follows=[Follows(_KIND, "ownership.import.releases-once", "double-release")],
)
def import_references(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """An import gives up no reference that it does not own, with any one of its keywords.

    The counts are those of the exporter and its class, the array or the interface that it gives,
    the dtype, the arguments, `None`, `True` and `False`.
    """
    route = consumer.way_in
    exporter = reference.lend(consumer, case).exporter
    keywords, objects = _borrowed(ctx, case, Request.of(consumer, route, case))
    offer = reference.offering(exporter, route)
    if route.form == "ndarray":
        exporter = offer = ctx.let("array", offer, setup=True)
    elif route.protocol == ARRAY_METHOD:
        objects["the array that `__array__` returns"] = exporter.__array__()
    elif route.protocol == INTERFACE:
        interface = objects["the interface"] = exporter.__array_interface__
        objects |= {f"the interface's `{key}`": interface[key] for key in ctx.observe(interface)}
    objects |= {"the exporter": exporter, "the exporter's class": lift(type)(exporter)}
    _check_references(ctx, consumer.importing(offer, case.dtype, case.shape, **keywords), objects)
