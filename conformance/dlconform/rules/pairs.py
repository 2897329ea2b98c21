"""What users get when two or three real frameworks meet."""

from __future__ import annotations

import numpy as np

from dlconform.cases.layouts import ALIGNMENT, traits_of
from dlconform.cases.model import Native, Program
from dlconform.expressions import Lambda, Var, evaluate, lift
from dlconform.protocols.registry import protocols_on
from dlconform.reference.consumers import overflowing_strides
from dlconform.reference.process import bytes_per_hop, release_chain
from dlconform.rules.aliasing import parted
from dlconform.rules.definition import read_only_arrays, rule
from dlconform.rules.dtype import DATA_TYPE, check_arrival
from dlconform.rules.layout_export import DESCRIPTION
from dlconform.rules.ownership_import import SOURCES as OWNERSHIP
from dlconform.rules.ownership_import import USERS_DUTY
from dlconform.scenario.consumed import ConsumedExport
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.faults import (
    Fault,
    Symptom,
    leak,
    lost_memory,
)
from dlconform.scenario.framework import Framework
from dlconform.scenario.measures import leak_of, poison_the_heap
from dlconform.scenario.programs import ProgramInterpreter
from dlconform.scenario.reference import inspect
from dlconform.scenario.relations import AT_MOST
from dlconform.scenario.values import values_of

EXPORT_LEAKS = ("ownership.export.releases", "ownership.export.unconsumed-capsule")
IMPORT_LEAKS = ("ownership.import.releases-once", "ownership.import.no-leak")
LIFETIME_RULES = (
    "ownership.export.outlives-source",
    "ownership.export.source-usable",
    "ownership.export.consumed-capsule",
    *EXPORT_LEAKS,
    "ownership.import.no-early-release",
    *IMPORT_LEAKS,
)

#: A consumer that dies of a plain tensor does so under every rule, and its partner is not at fault.
PLAIN_IMPORT = "layout.import.compact"

#: musl's default for threads. A chain that overflows it overflows 8 MiB at 64 times the length.
SMALL_STACK = 128 * 1024


def consider_all(ctx: CaseContext, frameworks: tuple[Framework, ...], *rules: str) -> None:
    ctx.set_owner(
        None, ((each.name, rule) for rule in (*rules, PLAIN_IMPORT) for each in frameworks)
    )


def note_sharing(
    ctx: CaseContext,
    producer: Framework,
    consumer: Framework,
    source: Var,
    imported: Var,
    dtype: str,
) -> None:
    def probe(taken: ConsumedExport) -> str:
        if not ctx.observe(taken.array.size) or taken.is_write_protected():
            return "accepted"
        return "shared" if ctx.observe(taken.is_seen_by(consumer, imported, dtype)) else "copied"

    ctx.outcome = inspect(producer, source, probe) or "accepted"


def read_only_flag(ctx: CaseContext, producer: Framework, source: Var) -> bool | None:
    """Return an export's read-only flag, or None if it has none or there is no export."""
    return inspect(producer, source, lambda taken: ctx.observe(taken.read_only))


def check_unchangeable(
    ctx: CaseContext, producer: Framework, source: Var, writer: Framework, array: Var, fault: Fault
) -> None:
    before = ctx.observe(producer.read(source).tolist())
    for operation in writer.operations("in-place"):
        ctx.tolerate(writer.call(operation, array))
        writer.wait(array)
        ctx.check("the source's values", producer.read(source).tolist(), before, fault)


@rule(
    "ownership.pair.drop-order",
    "must",
    *OWNERSHIP,
    USERS_DUTY,
    cases="lifetimes",
    frameworks=(2, 3),
)
def drop_order(ctx: CaseContext, *frameworks: Framework, case: Program) -> None:
    """In any order of export, import, view, drop and collect, every live array reads right.

    Everything is released at the end. Half the programs start from the reference's memory, which
    counts releases and is overwritten at the last one.
    """
    consider_all(ctx, frameworks, *LIFETIME_RULES)
    poison_the_heap(ctx)
    program = ProgramInterpreter(
        frameworks, case, lost_memory("freed", "a live array loses its values")
    )
    program.run()
    program.drop_all()
    if program.offered:
        program.offered.check_released_once(*frameworks)


@rule("ownership.pair.no-leak", "must", *OWNERSHIP, cases="one-array")
def no_leak(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """Thousands of exchanges leave memory flat.

    What the producer loses for every array that it makes, exchanged or not, is not counted.
    """
    exporting = ((producer.name, rule) for rule in EXPORT_LEAKS)
    importing = ((consumer.name, rule) for rule in (*IMPORT_LEAKS, PLAIN_IMPORT))
    ctx.set_owner(None, (*exporting, *importing))
    array = producer.new(case, align=True)
    exchange = consumer.receiving(producer, array, case.dtype)
    ctx.attempt(None, exchange)
    total, anyway = (
        leak_of(ctx, action, calls=1000, allowed=16, unit=10) for action in (exchange, array)
    )
    kept = ctx.let("kept", total)
    # Up to 20 bytes are noise, which must not be taken off a leak of one small object.
    allowed = anyway + 20 if ctx.observe(kept) > 20 and ctx.observe(anyway) > 20 else 20
    fault = leak("every exchange leaks memory")
    ctx.check("bytes kept per exchange", kept, allowed, fault, AT_MOST)


@rule("ownership.pair.round-trip-chain", "hazard", cases="one-array", vary={"hops": (100, 4000)})
def round_trip_chain(
    ctx: CaseContext, producer: Framework, consumer: Framework, case: Native
) -> None:
    """A long chain of round trips is released without overflowing the stack.

    The chain is dropped on a thread with a stack of 128 KiB, where 4,000 round trips stand for
    256,000 on the usual 8 MiB. The bytes that each round trip retains are recorded.
    """
    consider_all(ctx, (producer, consumer))
    link, hops = Var("x"), case.options["hops"]
    there = consumer.receiving(producer, link, case.dtype)
    hop = Lambda(producer.receiving(consumer, there, case.dtype), link)
    ctx.attempt(None, hop(hop(producer.new(case, align=True))))
    ctx.set_owner(None)
    if hops == 100:
        retained = lift(bytes_per_hop)(hop, producer.new(case, align=True), hops)
        ctx.measures["bytes_per_hop"] = ctx.observe(retained)
    ctx.do(lift(release_chain)(hop, producer.new(case, align=True), hops, SMALL_STACK))


@rule("ownership.pair.clean-exit", "hazard", cases="one-array", exits=True)
def clean_exit(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """A process that ends with live exchanged arrays exits normally."""
    ctx.set_owner(
        None, [(producer.name, "ownership.export.after-shutdown"), (consumer.name, PLAIN_IMPORT)]
    )
    consumer.receive(producer, producer.make(case, align=True), case.dtype)


@rule("aliasing.pair.write-through", "hazard", cases="writes", frameworks=(2, 3))
def write_through(ctx: CaseContext, *frameworks: Framework, case: Program) -> None:
    """Once shared, writes stay visible both ways, through any in-place operations and views."""
    consider_all(ctx, frameworks, "aliasing.export.in-place", "aliasing.import.in-place")
    program = ProgramInterpreter(
        frameworks, case, parted("a write does not reach an array that shared it")
    )
    if not np.may_share_memory(program.arrays[0].model, program.arrays[-1].model):
        raise Inapplicable("the exchange makes a copy")
    program.run()
    if not program.writes:
        raise Inapplicable("neither side can write to the shared memory")


@rule(
    "writability.pair.read-only-source",
    "hazard",
    cases="one-array",
    needs=(read_only_arrays,),
    every_route=True,
    records=lambda case: "read-only",
)
def read_only_source(
    ctx: CaseContext, producer: Framework, consumer: Framework, case: Native
) -> None:
    """The consumer cannot change the producer's read-only or immutable array."""
    source = producer.make_read_only(case, align=True)
    flag, unsignalled = read_only_flag(ctx, producer, source), "writability.export.unsignalled"
    if flag:  # The consumer may have ignored it, or have asked for a form without it.
        ignored = "writability.import.honours-read-only"
        ctx.set_owner(None, [(consumer.name, ignored), (producer.name, unsignalled)])
    else:
        missing = unsignalled if flag is None else "writability.export.flag"
        ctx.set_owner(producer.name, [(producer.name, missing)])
    imported = consumer.receive(producer, source, case.dtype)
    consumer.check_values(imported, consumer.shaped(values_of(case)))
    note_sharing(ctx, producer, consumer, source, imported, case.dtype)
    if not consumer.operations("in-place"):
        raise Inapplicable("the consumer has no in-place operations")
    fault = Fault(
        "written",
        "the consumer changes the producer's read-only or immutable array",
        symptom=Symptom.FORBIDDEN_WRITE,
    )
    check_unchangeable(ctx, producer, source, consumer, imported, fault)


@rule(
    "writability.pair.laundering",
    "hazard",
    cases="one-array",
    vary={"second hop": lambda has, route: protocols_on(has.device)},
    needs=(read_only_arrays,),
    frameworks=(3,),
)
def laundering(
    ctx: CaseContext, producer: Framework, via: Framework, consumer: Framework, case: Native
) -> None:
    """A hop through a third framework or another protocol does not make an array writable.

    Only an array that leaves its producer marked read-only, and loses the mark on the way, counts.
    """
    onward, consumer = (
        framework.using(case.options["second hop"]) for framework in (via, consumer)
    )
    source = producer.make_read_only(case, align=True)
    if not consumer.operations("in-place") or not read_only_flag(ctx, producer, source):
        raise Inapplicable("the array does not leave as read-only, or the consumer never writes")
    ctx.set_owner(via.name, [(via.name, "writability.import.re-export")])
    middle = via.receive(producer, source, case.dtype)
    imported = consumer.receive(onward, middle, case.dtype)
    if not read_only_flag(ctx, onward, middle):
        fault = Fault(
            "laundered",
            "a read-only array becomes writable on the way",
            symptom=Symptom.FORBIDDEN_WRITE,
        )
        check_unchangeable(
            ctx, producer, source, consumer, imported, fault.through(onward.protocol.name)
        )


def is_misaligned(taken: ConsumedExport) -> bool:
    window = taken.ctx.observe(taken.array)
    return bool(window.size and window.ctypes.data % ALIGNMENT)


def layout_candidates(
    ctx: CaseContext, taken: ConsumedExport, expected: np.ndarray
) -> list[str] | None:
    """Name the import rules that cover this export, or None if the export itself is wrong."""
    window = ctx.observe(taken.array)
    if window.shape != expected.shape or window.tolist() != expected.tolist():
        return None
    tensor = getattr(evaluate(taken.export), "tensor", None)
    if tensor is not None and overflowing_strides(tensor):
        return None
    traits = traits_of(window.shape, tuple(step // window.itemsize for step in window.strides))
    if is_misaligned(taken):
        traits.add("misaligned")
    if tensor is not None and tensor.byte_offset:
        traits.add("byte-offset")
    return [f"layout.import.{trait}" for trait in (*sorted(traits), "compact", "mixed")]


@rule(
    "layout.pair.values",
    "must",
    *DESCRIPTION,
    cases="views",
    every_route=True,
    records=lambda case: case.layout,
)
def layout_values(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """Every native view arrives with the same shape and values.

    Whether it is shared, copied or refused is recorded for each kind of layout.
    """
    source, values = producer.make(case, align=True), case.viewed(evaluate(values_of(case)))
    ctx.set_owner(producer.name, [(producer.name, "layout.export.values")])
    rules = inspect(producer, source, lambda t: layout_candidates(ctx, t, values))
    if rules:
        ctx.set_owner(consumer.name, ((consumer.name, rule) for rule in rules))
    imported, expected = (
        consumer.receive(producer, source, case.dtype),
        consumer.shaped(lift(values)),
    )
    consumer.check_values(imported, expected)
    consumer.check_computed(imported, expected)
    note_sharing(ctx, producer, consumer, source, imported, case.dtype)


@rule(
    "dtype.pair.values",
    "must",
    *DATA_TYPE,
    cases="array-bits",
    every_route=True,
    records=lambda case: case.dtype,
    probes=(),
)
def dtype_values(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """Every dtype that both sides know arrives unchanged. The outcome is recorded per dtype."""
    candidates = [(producer.name, "dtype.export.code")]
    candidates += ((consumer.name, rule) for rule in ("dtype.import.values", PLAIN_IMPORT))
    ctx.set_owner(None, candidates)
    source = producer.make(case, align=True)
    if inspect(producer, source, is_misaligned):  # Its own allocator may align no better.
        ctx.set_owner(None, [*candidates, (consumer.name, "layout.import.misaligned")])
    imported = consumer.receive(producer, source, case.dtype)
    check_arrival(ctx, consumer, imported, case)
    note_sharing(ctx, producer, consumer, source, imported, case.dtype)
