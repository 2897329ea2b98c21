"""What users get when two or three real frameworks meet."""

from __future__ import annotations

import numpy as np

from dlconform.adapter import protocols_on
from dlconform.cases.layouts import ALIGNMENT, traits_of
from dlconform.cases.model import Native, Program
from dlconform.reference.consumers import overflowing_strides
from dlconform.reference.process import bytes_per_hop, release_chain
from dlconform.rules.definition import read_only_arrays, rule
from dlconform.rules.dtype import DATA_TYPE, check_arrival
from dlconform.rules.layout_export import DESCRIPTION
from dlconform.rules.ownership_import import SOURCES as OWNERSHIP
from dlconform.rules.ownership_import import USERS_DUTY
from dlconform.scenario.endings import Fault, Inapplicable
from dlconform.scenario.expressions import Lambda, Var, evaluate, lift
from dlconform.scenario.party import Party
from dlconform.scenario.programs import Stage
from dlconform.scenario.steps import (
    AT_MOST,
    attempt,
    blame,
    check,
    do,
    let,
    note,
    observe,
    tolerate,
)
from dlconform.scenario.taken import Taken, inspect
from dlconform.scenario.values import values_of

LIFETIME_RULES = (
    "ownership.export.outlives-source",
    "ownership.export.source-usable",
    "ownership.export.consumed-capsule",
    "ownership.export.releases",
    "ownership.export.unconsumed-capsule",
    "ownership.import.no-early-release",
    "ownership.import.releases-once",
    "ownership.import.no-leak",
)

#: A consumer that dies of a plain tensor does so under every rule, and its partner is not at fault.
PLAIN_IMPORT = "layout.import.compact"

#: musl's default for threads. A chain that overflows it overflows 8 MiB at 64 times the length.
SMALL_STACK = 128 * 1024


def suspect_all(parties: tuple[Party, ...], *rules: str) -> None:
    blame(None, *((party.name, rule) for rule in (*rules, PLAIN_IMPORT) for party in parties))


def note_sharing(producer: Party, consumer: Party, source: Var, imported: Var, dtype: str) -> None:
    def probe(taken: Taken) -> str:
        if not observe(taken.array.size) or taken.is_write_protected():
            return "accepted"
        return "shared" if observe(taken.is_seen_by(consumer, imported, dtype)) else "copied"

    note(outcome=inspect(producer, source, probe) or "accepted")


def read_only_flag(producer: Party, source: Var) -> bool | None:
    """None if the export has no way to say, or there is no export."""
    return inspect(producer, source, lambda taken: observe(taken.read_only))


def check_unchangeable(
    producer: Party, source: Var, writer: Party, array: Var, fault: Fault
) -> None:
    before = observe(producer.read(source).tolist())
    for operation in writer.operations("in-place"):
        tolerate(writer.call(operation, array))
        writer.wait(array)
        check("the source's values", producer.read(source).tolist(), before, fault)


@rule(
    "ownership.pair.drop-order", "must", *OWNERSHIP, USERS_DUTY, cases="lifetimes", parties=(2, 3)
)
def drop_order(*parties: Party, case: Program) -> None:
    """In any order of export, import, view, drop and collect, every live array reads right.

    Everything is released at the end. Half the programs start from the reference's memory, which
    counts releases and is overwritten at the last one.
    """
    suspect_all(parties, *LIFETIME_RULES)
    parties[0].poison_freed_memory()
    stage = Stage(parties, case, Fault("freed", "a live array loses its values"))
    stage.play()
    stage.clear()
    if stage.lent:
        stage.lent.check_released_once(*parties)


@rule("ownership.pair.no-leak", "must", *OWNERSHIP, cases="one-array")
def no_leak(producer: Party, consumer: Party, case: Native) -> None:
    """Thousands of exchanges leave memory flat.

    What the producer loses for every array that it makes, exchanged or not, is not counted.
    """
    sides = {"export": producer.name, "import": consumer.name}
    blame(None, *((sides[id.split(".")[1]], id) for id in (*LIFETIME_RULES[3:], PLAIN_IMPORT)))
    array = producer.new(case, align=True)
    exchange = consumer.receiving(producer, array, case.dtype)
    attempt(None, exchange)
    total, anyway = (
        lift(round)(producer.leak_per_call(action, 1000, 16), -1) for action in (exchange, array)
    )
    leak = let("leak", total)
    # Up to 20 bytes are noise, which must not be taken off a leak of one small object.
    allowed = anyway + 20 if observe(leak) > 20 and observe(anyway) > 20 else 20
    fault = Fault("leak", "every exchange leaks memory")
    check("bytes kept per exchange", leak, allowed, fault, AT_MOST)


@rule("ownership.pair.round-trip-chain", "hazard", cases="one-array", vary={"hops": (100, 4000)})
def round_trip_chain(producer: Party, consumer: Party, case: Native) -> None:
    """A long chain of round trips is released without overflowing the stack.

    The chain is dropped on a thread with a stack of 128 KiB, where 4,000 round trips stand for
    256,000 on the usual 8 MiB. The bytes that each round trip retains are recorded.
    """
    suspect_all((producer, consumer))
    link, hops = Var("x"), case.options["hops"]
    there = consumer.receiving(producer, link, case.dtype)
    hop = Lambda(producer.receiving(consumer, there, case.dtype), link)
    attempt(None, hop(hop(producer.new(case, align=True))))
    blame(None)
    if hops == 100:
        note(bytes_per_hop=observe(lift(bytes_per_hop)(hop, producer.new(case, align=True), hops)))
    do(lift(release_chain)(hop, producer.new(case, align=True), hops, SMALL_STACK))


@rule("ownership.pair.clean-exit", "hazard", cases="one-array", exits=True)
def clean_exit(producer: Party, consumer: Party, case: Native) -> None:
    """A process that ends with live exchanged arrays exits normally."""
    blame(None, (producer.name, "ownership.export.after-shutdown"), (consumer.name, PLAIN_IMPORT))
    consumer.receive(producer, producer.make(case, align=True), case.dtype)


@rule("aliasing.pair.write-through", "hazard", cases="writes", parties=(2, 3))
def write_through(*parties: Party, case: Program) -> None:
    """Once shared, writes stay visible both ways, through any in-place operations and views."""
    suspect_all(parties, "aliasing.export.in-place", "aliasing.import.in-place")
    stage = Stage(parties, case, Fault("parted", "a write does not reach an array that shared it"))
    if not np.may_share_memory(stage.holders[0].model, stage.holders[-1].model):
        raise Inapplicable("the exchange makes a copy")
    stage.play()
    if not stage.writes:
        raise Inapplicable("neither side can write to the shared memory")


@rule(
    "writability.pair.read-only-source",
    "hazard",
    cases="one-array",
    needs=(read_only_arrays,),
    every_route=True,
    records="read-only",
)
def read_only_source(producer: Party, consumer: Party, case: Native) -> None:
    """The consumer cannot change the producer's read-only or immutable array."""
    source = producer.make_read_only(case, align=True)
    flag, unsignalled = read_only_flag(producer, source), "writability.export.unsignalled"
    if flag:  # The consumer may have ignored it, or have asked for a form without it.
        ignored = "writability.import.honours-read-only"
        blame(None, (consumer.name, ignored), (producer.name, unsignalled))
    else:
        missing = unsignalled if flag is None else "writability.export.flag"
        blame(producer.name, (producer.name, missing))
    imported = consumer.receive(producer, source, case.dtype)
    consumer.check_values(imported, consumer.shaped(values_of(case)))
    note_sharing(producer, consumer, source, imported, case.dtype)
    if not consumer.operations("in-place"):
        raise Inapplicable("the consumer has no in-place operations")
    fault = Fault("written", "the consumer changes the producer's read-only or immutable array")
    check_unchangeable(producer, source, consumer, imported, fault)


@rule(
    "writability.pair.laundering",
    "hazard",
    cases="one-array",
    vary={"second hop": lambda survey, route: protocols_on(survey.device)},
    needs=(read_only_arrays,),
    parties=(3,),
)
def laundering(producer: Party, via: Party, consumer: Party, case: Native) -> None:
    """A hop through a third framework or another protocol does not make an array writable.

    Only an array that leaves its producer marked read-only, and loses the mark on the way, counts.
    """
    onward, consumer = (party.using(case.options["second hop"]) for party in (via, consumer))
    source = producer.make_read_only(case, align=True)
    if not consumer.operations("in-place") or not read_only_flag(producer, source):
        raise Inapplicable("the array does not leave as read-only, or the consumer never writes")
    blame(via.name, (via.name, "writability.import.re-export"))
    middle = via.receive(producer, source, case.dtype)
    imported = consumer.receive(onward, middle, case.dtype)
    if not read_only_flag(onward, middle):
        fault = Fault("laundered", "a read-only array becomes writable on the way")
        check_unchangeable(producer, source, consumer, imported, fault.through(onward.protocol))


def is_misaligned(taken: Taken) -> bool:
    window = observe(taken.array)
    return bool(window.size and window.ctypes.data % ALIGNMENT)


def layout_suspects(taken: Taken, expected: np.ndarray) -> list[str] | None:
    """The import rules that cover this export, or None if the export itself is wrong."""
    window = observe(taken.array)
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


@rule("layout.pair.values", "must", *DESCRIPTION, cases="views", every_route=True, records="layout")
def layout_values(producer: Party, consumer: Party, case: Native) -> None:
    """Every native view arrives with the same shape and values.

    Whether it is shared, copied or refused is recorded for each kind of layout.
    """
    source, values = producer.make(case, align=True), case.viewed(evaluate(values_of(case)))
    blame(producer.name, (producer.name, "layout.export.values"))
    rules = inspect(producer, source, lambda t: layout_suspects(t, values))
    if rules:
        blame(consumer.name, *((consumer.name, rule) for rule in rules))
    imported, expected = (
        consumer.receive(producer, source, case.dtype),
        consumer.shaped(lift(values)),
    )
    consumer.check_values(imported, expected)
    consumer.check_computed(imported, expected)
    note_sharing(producer, consumer, source, imported, case.dtype)


@rule(
    "dtype.pair.values", "must", *DATA_TYPE, cases="array-bits", every_route=True, records="dtype"
)
def dtype_values(producer: Party, consumer: Party, case: Native) -> None:
    """Every dtype that both sides know arrives unchanged. The outcome is recorded per dtype."""
    suspects = [(producer.name, "dtype.export.code")]
    suspects += ((consumer.name, rule) for rule in ("dtype.import.values", PLAIN_IMPORT))
    blame(None, *suspects)
    source = producer.make(case, align=True)
    if inspect(producer, source, is_misaligned):  # Its own allocator may align no better.
        blame(None, *suspects, (consumer.name, "layout.import.misaligned"))
    imported = consumer.receive(producer, source, case.dtype)
    check_arrival(consumer, imported, case)
    note_sharing(producer, consumer, source, imported, case.dtype)
