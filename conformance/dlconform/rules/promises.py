"""Whether a library's own keywords do what they promise, alone and combined."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from dlconform.adapter import CannotExpress, Promise, PromiseKind, Route
from dlconform.cases.model import Case, Native, Tensor
from dlconform.expressions import Expr, Lambda, Var, lift
from dlconform.protocols.registry import PROTOCOLS
from dlconform.reference.memory import sees_writes
from dlconform.rules.aliasing import (
    COPIED_ANYWAY,
    COPY_KEYWORD,
    SHARED_ANYWAY,
    WITH_COPY,
    import_copy_false,
    import_copy_true,
)
from dlconform.rules.controls import plain_import, unless_it_fails_too
from dlconform.rules.definition import Follows, Role, dunder_dlpack, rule, standard_export
from dlconform.rules.meaning import (
    EVERYDAY,
    MADE_BY,
    export_meaning,
    flat,
    keeps_meaning,
    makers,
    meaning_of,
)
from dlconform.rules.sources import Source
from dlconform.scenario.capabilities import Capabilities, SkipReason
from dlconform.scenario.consumed import ConsumedExport
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable, Refused
from dlconform.scenario.faults import WRONG_VALUES, Fault, Symptom
from dlconform.scenario.framework import Framework
from dlconform.scenario.reference import Reference, inspect
from dlconform.scenario.values import NP, viewed_values

OWN_KEYWORD = Source("The function's own keyword", "which it accepts", "", tuple(PROTOCOLS))
KEYWORDS = "keywords"
_MOST_COMBINED = 3

COPIED = Fault("copied", "a keyword that forbids a copy gives one", symptom=Symptom.NOT_SHARED)
SHARED = Fault(
    "shared", "a keyword that asks for a copy gives shared memory", symptom=Symptom.NOT_COPIED
)
NOT_CONVERTED = Fault("not-converted", "the result lacks the dtype that a keyword asks for")
READ_ONLY = Fault("read-only", "a keyword that asks for a writable array gives a read-only one")

#: What the standard's keywords promise. Other rules check them alone.
_STANDARD = {
    "copy": (Promise("never-copies", "copy", False), Promise("always-copies", "copy", True)),
    "device": (Promise("device", "device"),),
}
_SAME, _OTHER = "same", "other"


def settings_of(route: Route) -> dict[str, Promise]:
    """Return each setting of a keyword, by its label. A dtype is the array's own, or another."""
    own = {each.keyword for each in route.promises}  # What the adapter says of one goes first.
    standard = (
        each for name in route.keywords if name not in own for each in _STANDARD.get(name, ())
    )
    settings = {}
    for promise in (*route.promises, *standard):
        if promise.kind == "converts":
            for value in (_SAME, _OTHER):
                settings[f"{promise.keyword}=<{value}>"] = replace(promise, value=value)
        else:
            value = "<own>" if promise.kind == "device" else repr(promise.value)
            settings[f"{promise.keyword}={value}"] = promise
    return settings


def keyword_sets(capabilities: Capabilities, route: Route) -> list[tuple[str, ...]]:
    """List every one, two and three settings that fit together."""
    settings = settings_of(route)
    own = {each.keyword for each in route.promises}

    def fit(labels: tuple[str, ...]) -> bool:
        kinds, names = ({getattr(settings[n], f) for n in labels} for f in ("kind", "keyword"))
        clash = len(names) < len(labels) or {"never-copies", "always-copies"} <= kinds
        return bool(names & own) and not clash

    sizes = range(1, _MOST_COMBINED + 1)
    return [labels for size in sizes for labels in combinations(settings, size) if fit(labels)]


def has_promises(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require a route that has keywords of its own."""
    text = "the adapter names no keyword of this route that makes a promise"
    return None if route.promises else SkipReason("skip", text)


@dataclass(frozen=True)
class Request:
    """The keywords of one call, and what they promise."""

    framework: Framework
    case: Case
    settings: list[Promise]

    @classmethod
    def of(cls, framework: Framework, route: Route | None, case: Case) -> Request:
        """Look up the settings that a case names. It is inapplicable if the route lacks one."""
        assert route is not None
        known = settings_of(route)
        if not set(case.options[KEYWORDS]) <= known.keys():
            raise Inapplicable("the route has no such keyword")
        return cls(framework, case, [known[label] for label in case.options[KEYWORDS]])

    @property
    def dtype(self) -> str:
        """The dtype that is asked for. Another has the same size, so that a mere view would fit."""
        if not any(each.kind == "converts" and each.value == _OTHER for each in self.settings):
            return self.case.dtype
        return {"float32": "int32", "bool": "uint8"}.get(self.case.dtype, "float32")

    @property
    def keywords(self) -> dict[str, Any]:
        """The keyword arguments, with the values that they have in this case."""
        return {each.keyword: self._value_of(each) for each in self.settings}

    def _value_of(self, promise: Promise) -> Any:
        if promise.kind == "device":
            return self.framework.call("device", self.framework.sample())
        if promise.kind == "converts":
            is_numpys = isinstance(self.case, Native)  # An export gives an array of NumPy's.
            return self.dtype if is_numpys else self.framework.call("dtype_argument", self.dtype)
        return promise.value

    def faults(self, kind: PromiseKind, fault: Fault) -> Iterator[Fault]:
        """Yield the fault of breaking a promise, if one of the keywords makes that promise."""
        yield from [fault.through(each.keyword) for each in self.settings if each.kind == kind][:1]

    def check(self, dtype: Expr, shared: Expr) -> None:
        """Check the promises about the dtype and about copies."""
        ctx = self.framework.ctx
        for fault in self.faults("converts", NOT_CONVERTED):
            ctx.check("dtype", dtype, self.dtype, fault)
        for fault in self.faults("never-copies", COPIED):
            ctx.check("shared", shared, True, fault)
        for fault in self.faults("always-copies", SHARED):
            ctx.check("shared", shared, False, fault)


@rule(
    "protocol.import.promises",
    "must",
    OWN_KEYWORD,
    cases="keyword-tensors",
    vary={KEYWORDS: keyword_sets},
    needs=(has_promises,),
    memory="host",
    role=Role(every_call=True),
)
def import_promises(
    ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor
) -> None:
    """An import does what each of its keywords promises, or raises.

    A keyword may promise never to copy, always to copy, to convert to a dtype, or to give a
    writable array. Up to three are combined, with each other and with a device.
    """
    request = Request.of(consumer, consumer.way_in, case)
    if "copy" in consumer.way_in.keywords and "copy" in request.keywords:
        ctx.set_owner(None, [(consumer.name, r.id) for r in (import_copy_false, import_copy_true)])
    offered = reference.lend(consumer, case)
    imported = offered.hand_over(None, **request.keywords)
    with unless_it_fails_too(ctx, plain_import(reference, consumer, case)):
        offered.check_unchanged()
        consumer.check_values(imported, offered.expected.astype(request.dtype))
        request.check(consumer.call("dtype", imported), offered.is_seen_by(imported))
    for fault in request.faults("writable", READ_ONLY):
        exporter = consumer.using_any()
        if inspect(exporter, imported, lambda taken: ctx.observe(taken.read_only)) is not None:
            ctx.check("read-only", reference.take(exporter, imported).read_only, False, fault)


def is_seen_in_source(producer: Framework, taken: ConsumedExport, source: Var) -> Expr:
    """Give whether a write through an export changes what the source means."""
    if taken.is_write_protected():
        raise Inapplicable("the exported memory is write-protected, so sharing cannot be shown")
    if producer.ctx.observe(taken.array.dtype.kind) not in "biufc":
        raise Inapplicable("the array leaves as objects or records")
    meaning = NP.array(lift(str)(producer.call("meaning", source)))
    return lift(sees_writes)(taken.array, Lambda(meaning))


def check_same_meaning(request: Request, taken: ConsumedExport, source: Var, made_by: str) -> None:
    """Check the values of an export, where those of the call without keywords are right."""
    producer, ctx = request.framework, request.framework.ctx
    assert isinstance(request.case, Native)
    is_plain = ctx.observe(taken.array.dtype.kind) in "biufc"
    if is_plain and keeps_meaning(producer, request.case, made_by):
        expected = ctx.observe(meaning_of(producer, source))
        ctx.check("values", lift(flat)(taken.array), expected, WRONG_VALUES)


def check_not_moved(request: Request, reference: Reference, source: Var, fault: Fault) -> None:
    """Check that a call does not copy the source into new memory, and then share that."""
    producer, ctx = request.framework, request.framework.ctx
    first = ctx.attempt("first", producer.call("index", source, (slice(1),)))
    earlier = reference.take(producer, first, **request.keywords)
    if ctx.observe(seen := is_seen_in_source(producer, earlier, source)):
        ctx.attempt(None, producer.export(source, **request.keywords))
        ctx.check("still shared with an earlier export of its first row", seen, True, fault)


@rule(
    "protocol.export.promises",
    "must",
    OWN_KEYWORD,
    cases="keyword-arrays",
    vary={KEYWORDS: keyword_sets, MADE_BY: makers},
    needs=(has_promises,),
    memory="host",
    role=Role(every_call=True),
)
def export_promises(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """An export does what each of its keywords promises, or raises, for every kind of array.

    A call that moves the source into one new block, and then shares that, has made a copy. No
    keyword but a dtype changes the values of an array that is exported right without it.
    """
    request, made_by = Request.of(producer, producer.export_route, case), case.options.get(MADE_BY)
    if made_by and case.views:
        raise Inapplicable("views are taken only of the usual array")
    source = producer.make_by(made_by, case) if made_by else producer.make(case)
    taken = reference.take(producer, source, **request.keywords)
    if made_by and all(each.kind != "converts" for each in request.settings):
        check_same_meaning(request, taken, source, made_by)
    request.check(taken.array.dtype.name, is_seen_in_source(producer, taken, source))
    for fault in request.faults("writable", READ_ONLY):
        ctx.check("read-only", lift(bool)(taken.read_only), False, fault)
    if not made_by:
        taken.check_values(viewed_values(case).astype(request.dtype))
    elif producer.has("index"):
        for fault in request.faults("never-copies", COPIED):
            with suppress(Refused, Inapplicable, CannotExpress):
                check_not_moved(request, reference, producer.make_by(made_by, case), fault)


@rule(
    "aliasing.export.everyday-copies",
    "must",
    *COPY_KEYWORD,
    cases="everyday-values",
    protocols=WITH_COPY,
    vary={"copy": (False, True), **EVERYDAY},
    needs=(dunder_dlpack, standard_export),
    memory="host",
    follows=[
        Follows("copied", "aliasing.export.copy-false"),
        Follows("copied", "aliasing.export.no-hidden-copy"),
        Follows("shared", "aliasing.export.copy-true"),
        *(Follows(kind, export_promises.id, when="same-maker") for kind in ("copied", "shared")),
    ],
)
def everyday_copies(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """`copy` keeps its word for an everyday array, such as a column with nulls or in chunks.

    With `copy=False` the export shares the array's memory or raises. With `copy=True` it does not.
    """
    made_by, copy = case.options[MADE_BY], case.options["copy"]
    ctx.set_owner(None, [(producer.name, export_meaning.id)])
    if not keeps_meaning(producer, case, made_by):
        raise Inapplicable("it is not exported right without the keyword")
    source = producer.make_by(made_by, case)
    taken = reference.take(producer, source, copy=copy)
    fault = SHARED_ANYWAY if copy else COPIED_ANYWAY
    ctx.check("shared", is_seen_in_source(producer, taken, source), not copy, fault)
