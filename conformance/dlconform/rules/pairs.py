"""What users get when they pass one framework's array to another.

These rules make the call as a user writes it: on the array itself, with the default arguments,
wherever the producer's allocator may put the data, and with no waiting.
"""

from __future__ import annotations

from dlconform.adapter import DLPACK
from dlconform.cases.model import Native
from dlconform.expressions import Var, evaluate
from dlconform.protocols.registry import protocols_on
from dlconform.rules.candidates import (
    DTYPES,
    MISALIGNED,
    PLAIN_EXPORT,
    consider,
    consider_all,
    consider_handing_back,
    layout_rules,
)
from dlconform.rules.definition import (
    Bare,
    Follows,
    Pairing,
    Role,
    operations,
    read_only_arrays,
    rule,
)
from dlconform.rules.dtype import DATA_TYPE, check_arrival
from dlconform.rules.ownership_pairs import ALSO_ISOLATED, as_shown
from dlconform.rules.sources import DESCRIPTION, array_api
from dlconform.rules.writability import explains_a_missing_flag, re_export
from dlconform.scenario.capabilities import Ability
from dlconform.scenario.consumed import ConsumedExport
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.faults import WRONG_VALUES, Fault, Symptom, loud
from dlconform.scenario.framework import Framework
from dlconform.scenario.measures import exception_of, poison_the_heap
from dlconform.scenario.placement import lies_by_chance, make_placed, new_placed
from dlconform.scenario.reference import Reference, inspect
from dlconform.scenario.values import snapshot, values_of, viewed_values

REFUSES_OWN = loud("refuses-own", "the library refuses its own export", "should")
FLAG_CHANGED = Fault(
    "flag-changed", "the exchange changes whether its source is writable", "hazard"
)


def receive(producer: Framework, consumer: Framework, source: Var, case: Native) -> Var:
    """Import `source`. A refusal is fine, unless a library refuses what it has just exported."""
    refusal = REFUSES_OWN if _is_own_export(producer, consumer, source, case) else None
    return consumer.accept(consumer.receiving(producer, source, case.dtype), case.dtype, refusal)


def _is_own_export(producer: Framework, consumer: Framework, source: Var, case: Native) -> bool:
    """Say whether the library exports this array, and takes a plain one of its shape back."""
    route = consumer.way_in
    unusual = case.misalignment or case.circumstances - {"medium", "large"}
    round_trip = producer.name == consumer.name and route.protocol == DLPACK
    if not round_trip or route.form == "any-object" or route.use != "wraps" or unusual:
        return False
    plain = Native(shape=case.final_shape)
    controls = [producer.export(source, legacy=legacy) for legacy in (False, True)]
    controls.append(consumer.receiving(producer, new_placed(producer, plain), plain.dtype))
    return not any(producer.ctx.observe(exception_of(control)) for control in controls)


def record_sharing(
    producer: Framework, consumer: Framework, source: Var, imported: Var, case: Native
) -> None:
    """Find out by writing whether the import shares the source's memory, and record that."""
    ctx = producer.ctx

    def probe(taken: ConsumedExport) -> str:
        if not ctx.observe(taken.array.size) or taken.is_write_protected():
            return "accepted"
        ctx.by_chance = lies_by_chance(producer, case, source, taken)
        if ctx.observe(taken.is_seen_by(consumer, imported, case.dtype)):
            return "shared"
        contents = ctx.observe(taken.array.tobytes())
        again = inspect(producer, source, lambda other: ctx.observe(other.array.tobytes()))
        if again not in (None, contents):
            consider(producer, consumer, [PLAIN_EXPORT], owner=producer)
            first, second = (Reference.facing(producer).take(producer, source) for _ in range(2))
            ctx.check("bytes", second.array.tobytes(), first.array.tobytes(), WRONG_VALUES)
        return "copied"

    ctx.outcome = inspect(producer, source, probe) or "accepted"


def read_only_flag(producer: Framework, source: Var) -> bool | None:
    """Return an export's read-only flag, or None if it has none or there is no export."""
    return inspect(producer, source, lambda taken: producer.ctx.observe(taken.read_only))


def check_unchangeable(
    producer: Framework, source: Var, writer: Framework, array: Var, fault: Fault
) -> None:
    """Check that no in-place operation of the writer's on `array` changes `source`."""
    ctx = producer.ctx
    before = ctx.observe(producer.read(source).tolist())
    for operation in writer.operations("in-place"):
        ctx.tolerate(writer.call(operation, array))
        writer.wait(array)
        ctx.check("the source's values", producer.read(source).tolist(), before, fault)


def forbidden_write(kind: str, summary: str) -> Fault:
    """Return the fault of a write that should not have reached the memory."""
    return Fault(kind, summary, symptom=Symptom.FORBIDDEN_WRITE)


@rule(
    "writability.pair.read-only-source",
    "hazard",
    cases="placed-array",
    needs=(read_only_arrays,),
    pairing=Pairing(every_route=True),
    role=Role(records=lambda case: "read-only"),
)
def read_only_source(
    ctx: CaseContext, producer: Framework, consumer: Framework, case: Native
) -> None:
    """The consumer cannot change the producer's read-only or immutable array."""
    consider(producer, consumer, [PLAIN_EXPORT], [MISALIGNED])
    source = producer.make_read_only(case, new_placed(producer, case))
    flag, unsignalled = read_only_flag(producer, source), "writability.export.unsignalled"
    imported = consumer.receive(producer, source, case.dtype)
    consumer.check_values(imported, consumer.shaped(values_of(case)))
    record_sharing(producer, consumer, source, imported, case)
    if not consumer.operations("in-place"):
        raise Inapplicable("the consumer has no in-place operations")
    if flag:  # The consumer may have ignored it, or have asked for a form without it.
        ignored = consumer.name, "writability.import.honours-read-only"
        ctx.set_owner(None, [ignored, (producer.name, unsignalled)])
    else:
        missing = unsignalled if flag is None else "writability.export.flag"
        consider(producer, consumer, [missing], owner=producer)
    summary = "the consumer changes the producer's read-only or immutable array"
    check_unchangeable(producer, source, consumer, imported, forbidden_write("written", summary))


@rule(
    "writability.pair.laundering",
    "hazard",
    cases="one-array",
    vary={
        "second hop": lambda capabilities, route: protocols_on(capabilities.device),
        **ALSO_ISOLATED,
    },
    needs=(read_only_arrays,),
    pairing=Pairing(frameworks=(3,)),
    follows=[Follows("laundered", "writability.import.re-export", "flag-lost")],
)
def laundering(
    ctx: CaseContext, producer: Framework, via: Framework, consumer: Framework, case: Native
) -> None:
    """A hop through a third framework or another protocol does not make an array writable.

    Only an array that leaves its producer marked read-only, and loses the mark on the way, counts.
    """
    second = (each.using(case.options["second hop"]) for each in (via, consumer))
    producer, via, onward, consumer = as_shown(case, producer, via, *second)
    consider_all((via, consumer))
    source = producer.make_read_only(case, new_placed(producer, case))
    if not consumer.operations("in-place") or not read_only_flag(producer, source):
        raise Inapplicable("the array does not leave as read-only, or the consumer never writes")
    middle = via.receive(producer, source, case.dtype)
    imported = consumer.receive(onward, middle, case.dtype)
    if not (flag := read_only_flag(onward, middle)):
        ctx.set_owner(via.name, [explains_a_missing_flag(onward, flag), (via.name, re_export.id)])
        fault = forbidden_write("laundered", "a read-only array becomes writable on the way")
        fault = fault.through(onward.protocol.name)
        check_unchangeable(producer, source, consumer, imported, fault)


@rule(
    "layout.pair.values",
    "must",
    *DESCRIPTION,
    cases="placed-views",
    bare=Bare(needs=(Ability.READS,), every_reader=True),
    pairing=Pairing(every_route=True),
    role=Role(records=lambda case: case.layout),
)
def layout_values(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """Every native view arrives with the same shape and values, and keeps its values and flags.

    Whether it is shared, copied or refused is recorded for each kind of layout, together with the
    alignment or size on which that depends. A library that refuses its own export gets a warning.
    """
    consider(producer, consumer, [PLAIN_EXPORT], owner=producer)
    source, values = make_placed(producer, case), viewed_values(case)
    if rules := inspect(producer, source, lambda taken: layout_rules(taken, evaluate(values))):
        consider(producer, consumer, importing=[*rules, DTYPES], owner=consumer)
    consider_handing_back(producer, consumer, case)
    flag = read_only_flag(producer, source)
    imported = receive(producer, consumer, source, case)
    consumer.check_values(imported, consumer.shaped(values))
    consumer.check_computed(imported, consumer.shaped(values))
    producer.check_unchanged(source, case)
    if read_only_flag(producer, source) not in (flag, None):
        after = Reference.facing(producer).take(producer, source).read_only
        ctx.check("the source's read-only flag", after, flag, FLAG_CHANGED)
    record_sharing(producer, consumer, source, imported, case)


@rule(
    "layout.pair.lazy-views", "must", *DESCRIPTION, cases="complex-array", vary=operations("lazy")
)
def lazy_views(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """An array whose values are not yet stored, such as a lazy conjugate, arrives with them."""
    consider(producer, consumer, ["layout.export.lazy-views"], ["layout.import.stepped", DTYPES])
    source = producer.derive(case.options["operation"], make_placed(producer, case))
    expected = snapshot(ctx, "values", producer.read(source))
    poison_the_heap(ctx)  # Memory that was never written would else often pass for zeros.
    imported = consumer.receive(producer, source, evaluate(expected).dtype.name)
    consumer.check_values(imported, consumer.shaped(expected))


@rule(
    "dtype.pair.values",
    "must",
    *DATA_TYPE,
    cases="placed-bits",
    bare=Bare(needs=(Ability.READS,)),
    pairing=Pairing(every_route=True),
    role=Role(records=lambda case: case.dtype, probes=False),
)
def dtype_values(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """Every dtype that both sides know arrives unchanged. The outcome is recorded per dtype.

    A library that refuses its own export gets a warning.
    """
    importing = [DTYPES, *([MISALIGNED] if case.misalignment else [])]
    consider(producer, consumer, ["dtype.export.code"], importing)
    source = make_placed(producer, case)
    imported = receive(producer, consumer, source, case)
    check_arrival(ctx, consumer, imported, case)
    if not case.generated and (result := consumer.computed(imported)) is not None:
        ctx.tolerate(consumer.read(result, case.dtype))  # The layout rules check such results.
    elif not case.generated and not case.type.exotic:  # Nothing can be added to this dtype.
        for computation in consumer.operations("computes"):
            ctx.tolerate(consumer.read(consumer.call(computation, imported)))
    record_sharing(producer, consumer, source, imported, case)


@rule(
    "protocol.pair.device",
    "must",
    array_api("from_dlpack", "device"),
    cases="placed-array",
    pairing=Pairing(every_route=True),
)
def device(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """With `device=` naming the consumer's own device, the array arrives right or is refused."""
    consumer.require_keyword("device")
    consider(producer, consumer, ["protocol.export.keywords"], ["protocol.import.device"])
    source, own = make_placed(producer, case), consumer.call("device", consumer.sample())
    imported = consumer.receive(producer, source, case.dtype, device=own)
    consumer.check_values(imported, consumer.shaped(values_of(case)))
