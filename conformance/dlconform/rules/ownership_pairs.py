"""How long memory lives when two or three real frameworks share it."""

from __future__ import annotations

from dlconform.adapter import DLPACK, Route
from dlconform.cases.model import Native, Program
from dlconform.expressions import Expr, Var, lift
from dlconform.reference.memory import same_values
from dlconform.reference.process import bytes_per_hop, forms_a_chain, release_chain
from dlconform.rules.candidates import (
    EXPORT_LEAKS,
    EXPORT_LIFETIME,
    IMPORT_LEAKS,
    IMPORT_LIFETIME,
    SEVERAL_IMPORTS,
    consider,
    consider_all,
)
from dlconform.rules.definition import ABSENT, Bare, Execution, Pairing, rule
from dlconform.rules.ownership_import import SOURCES, USERS_DUTY
from dlconform.scenario.capabilities import Ability
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.faults import leak, lost_memory
from dlconform.scenario.framework import Framework
from dlconform.scenario.measures import leak_of, poison_the_heap
from dlconform.scenario.placement import make_placed, new_or_kept, new_placed
from dlconform.scenario.programs import ProgramInterpreter
from dlconform.scenario.relations import AT_MOST
from dlconform.scenario.values import values_of
from dlconform.system.facilities import MEMORY_COUNTS

#: This is musl's default for threads. A chain that overflows it overflows the usual 8 MiB at 64
#: times the length.
SMALL_STACK = 128 * 1024

#: An option under which a consumer sees one protocol of an array that has several.
SHOWN = "shown"
ALSO_ISOLATED = {SHOWN: (ABSENT, "one protocol only")}

FREED = lost_memory("freed", "a live array loses its values")


def as_shown(case: Native, *frameworks: Framework) -> list[Framework]:
    """Return the frameworks, which hide their other protocols if the case says so."""
    if SHOWN not in case.options:
        return list(frameworks)
    if not any(_may_choose(each.import_route) for each in frameworks):
        raise Inapplicable("the routes know one protocol only")
    return [each.isolated() for each in frameworks]


def _may_choose(route: Route | None) -> bool:
    if route is None or route.bare:
        return False
    return (route.protocol, route.form) != (DLPACK, "object")


@rule(
    "ownership.pair.drop-order",
    "must",
    *SOURCES,
    USERS_DUTY,
    cases="lifetimes",
    bare=Bare(needs=(Ability.OWNS, Ability.READS)),
    pairing=Pairing(frameworks=(2, 3)),
)
def drop_order(ctx: CaseContext, *frameworks: Framework, case: Program) -> None:
    """In any order of export, import, view, drop and collect, every live array reads right.

    Everything is released at the end. Half the programs start from the reference's memory, which
    counts releases and is overwritten at the last one.
    """
    importing = *IMPORT_LIFETIME, *IMPORT_LEAKS, SEVERAL_IMPORTS
    consider_all(frameworks, *EXPORT_LIFETIME, *EXPORT_LEAKS, *importing)
    poison_the_heap(ctx)
    program = ProgramInterpreter(frameworks, case, FREED)
    program.run()
    program.drop_all()
    if program.offered:
        program.offered.check_released_once(*frameworks)


@rule(
    "ownership.pair.temporary",
    "must",
    *SOURCES,
    USERS_DUTY,
    cases="placed-allocations",
    bare=Bare(needs=(Ability.OWNS, Ability.READS)),
    pairing=Pairing(every_route=True),
)
def temporary(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """The import of a temporary keeps its values, though nobody waits for it to finish."""
    consider(producer, consumer, EXPORT_LIFETIME, IMPORT_LIFETIME)
    poison_the_heap(ctx)
    values = ctx.let("values", values_of(case), setup=True)
    control = consumer.receive(producer, make_placed(producer, case), case.dtype)
    ctx.assume(
        lift(same_values)(consumer.read(control), values),
        True,
        "it always arrives wrong",
        control=True,
    )
    imported = consumer.receive(producer, new_placed(producer, case), case.dtype)
    producer.churn(case)
    consumer.check_values(imported, consumer.shaped(values), FREED)


@rule(
    "ownership.pair.no-leak",
    "must",
    *SOURCES,
    cases="one-array",
    bare=Bare("exchanges_leak"),
    execution=Execution(alone_on_device=True, long=True),
)
def no_leak(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """Thousands of exchanges leave memory flat.

    What the producer loses for every array that it makes, exchanged or not, is not counted. Each
    exchange has a new array, unless making one leaks or gives the wanted alignment only now and
    then.
    """
    consider(producer, consumer, EXPORT_LEAKS, IMPORT_LEAKS)
    array = new_or_kept(producer, case)
    producer.require_expressible(array)
    exchange = consumer.receiving(producer, array, case.dtype)
    ctx.attempt(None, exchange)
    total, anyway = (
        leak_of(ctx, action, calls=1000, allowed=16, unit=10) for action in (exchange, array)
    )
    kept = ctx.let("kept", total)
    allowed: Expr | int = 20
    # Up to 20 bytes are noise, which must not be taken off a leak of one small object.
    if ctx.observe(kept) > 20 and ctx.observe(anyway := ctx.let("anyway", anyway)) > 20:
        allowed = anyway + 20
    fault = leak("every exchange leaks memory")
    ctx.check("bytes kept per exchange", kept, allowed, fault, AT_MOST)


@rule(
    "ownership.pair.round-trip-chain",
    "hazard",
    cases="one-array",
    vary={"hops": (100, 4000), **ALSO_ISOLATED},
    execution=Execution(
        condition=f"released on a thread with a stack of {SMALL_STACK // 1024} KiB"
    ),
)
def round_trip_chain(
    ctx: CaseContext, producer: Framework, consumer: Framework, case: Native
) -> None:
    """A long chain of round trips is released without overflowing the stack.

    The chain is dropped on a thread with a stack of 128 KiB, where 4,000 round trips stand for
    256,000 on the usual 8 MiB. The bytes that each round trip retains are recorded. Where
    a round trip keeps nothing of the one before it there is no chain, and 100 are enough.
    """
    producer, consumer = as_shown(case, producer, consumer)
    consider_all((producer, consumer))
    link, hops, first = Var("x"), case.options["hops"], new_placed(producer, case)
    there = consumer.receiving(producer, link, case.dtype)
    hop = ctx.repeated(producer.receiving(consumer, there, case.dtype), link)
    producer.require_expressible(first)
    ctx.attempt(None, hop(hop(first)))
    ctx.set_owner(None)
    ctx.require(MEMORY_COUNTS)
    if hops > 100 and not ctx.observe(lift(forms_a_chain)(hop, first)):
        raise Inapplicable("no round trip keeps the one before it alive")
    ctx.do(lift(release_chain)(hop, first, hops, SMALL_STACK))
    if hops == 100 and SHOWN not in case.options:
        ctx.measures["bytes_per_hop"] = ctx.observe(lift(bytes_per_hop)(hop, first, hops))


@rule("ownership.pair.clean-exit", "hazard", cases="one-array", execution=Execution(exits=True))
def clean_exit(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """A process that ends with live exchanged arrays exits normally."""
    consider(producer, consumer, ["ownership.export.after-shutdown"])
    consumer.receive(producer, make_placed(producer, case), case.dtype)
