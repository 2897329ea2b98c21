"""How long memory lives when two or three real frameworks share it."""

from __future__ import annotations

import math
import time

from dlconform.adapter import DLPACK, Route
from dlconform.cases.model import Native, Program
from dlconform.expressions import Expr, Var, lift
from dlconform.reference.memory import same_values
from dlconform.reference.process import (
    bytes_per_hop,
    chain_of,
    forms_a_chain,
    on_a_stack,
    stack_per_hop,
)
from dlconform.rules.candidates import (
    EXPORT_LEAKS,
    EXPORT_LIFETIME,
    IMPORT_LEAKS,
    IMPORT_LIFETIME,
    SEVERAL_IMPORTS,
    consider,
    consider_all,
)
from dlconform.rules.definition import ABSENT, Bare, Execution, Follows, Pairing, rule
from dlconform.rules.ownership_import import SOURCES, USERS_DUTY
from dlconform.scenario.capabilities import Ability
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.faults import leak, use_after_free
from dlconform.scenario.framework import Framework
from dlconform.scenario.measures import leak_of, poison_the_heap
from dlconform.scenario.placement import make_placed, new_or_kept, new_placed
from dlconform.scenario.programs import ProgramInterpreter
from dlconform.scenario.relations import AT_MOST
from dlconform.scenario.values import values_of
from dlconform.system.facilities import MEMORY_COUNTS

#: This is what Linux and macOS give the main thread.
USUAL_STACK = 8 * 2**20
#: The lengths of a chain, in round trips. The long one stops early, once it is long enough to tell.
SHORT_CHAIN, LONG_CHAIN = 100, 300_000
#: No chain is built that would take more, since a death or a timeout would then be our own doing.
_CHAIN_BYTES, _CHAIN_SECONDS = 2**30, 15
_SAMPLE = 500

#: An option under which a consumer sees one protocol of an array that has several.
SHOWN = "shown"
ALSO_ISOLATED = {SHOWN: (ABSENT, "one protocol only")}

FREED = use_after_free("freed", "a live array loses its values")
#: A pair that hangs when a few arrays are dropped also hangs on a temporary, and on a chain.
HANGS_ON_RELEASE = [Follows("timeout", "ownership.pair.drop-order")]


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
    given="that is a temporary",
    cases="placed-allocations",
    bare=Bare(needs=(Ability.OWNS, Ability.READS)),
    pairing=Pairing(every_route=True),
    follows=HANGS_ON_RELEASE,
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
    given="that is deleted after a long chain of round trips",
    cases="one-array",
    vary={"hops": (SHORT_CHAIN, LONG_CHAIN), **ALSO_ISOLATED},
    follows=HANGS_ON_RELEASE,
    execution=Execution(
        long=True, condition=f"released on the usual stack of {USUAL_STACK >> 20} MiB"
    ),
)
def round_trip_chain(
    ctx: CaseContext, producer: Framework, consumer: Framework, case: Native
) -> None:
    """A long chain of round trips is released without overflowing the stack.

    The stack is the usual one of 8 MiB. Two short chains show how much of it each link takes to
    release. If up to 300,000 round trips would overflow it, that many are made and dropped, and
    only a death then counts. The bytes that each round trip retains are recorded.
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
    length = _telling_length(ctx, hop, first, hops) if hops > SHORT_CHAIN else hops
    release = ctx.let("release_the_chain", lift(chain_of)(hop, first, length))
    ctx.do(lift(on_a_stack)(USUAL_STACK, release))
    if hops == SHORT_CHAIN and SHOWN not in case.options:
        ctx.measures["bytes_per_hop"] = ctx.observe(lift(bytes_per_hop)(hop, first, hops))


def _telling_length(ctx: CaseContext, hop: Expr, first: Expr, most: int) -> int:
    """Return a round number of links that should overflow the stack, or few if `most` cannot."""
    if not ctx.observe(lift(forms_a_chain)(hop, first)):
        raise Inapplicable("no round trip keeps the one before it alive")
    if (per_hop := ctx.observe(lift(stack_per_hop)(hop, first, _SAMPLE))) * most < USUAL_STACK:
        return SHORT_CHAIN
    start = time.process_time()
    ctx.observe(lift(chain_of)(hop, first, _SAMPLE))
    seconds_per_hop = (time.process_time() - start) / _SAMPLE
    length = min(most, math.ceil(1.1 * USUAL_STACK / per_hop / 10_000) * 10_000)
    if length * seconds_per_hop > _CHAIN_SECONDS:
        raise Inapplicable("a chain that could overflow the stack would take too long to build")
    if length * ctx.observe(lift(bytes_per_hop)(hop, first, SHORT_CHAIN)) > _CHAIN_BYTES:
        raise Inapplicable("a chain that could overflow the stack would take too much memory")
    return length


@rule(
    "ownership.pair.clean-exit",
    "hazard",
    given="that is still alive at exit",
    cases="one-array",
    execution=Execution(exits=True),
)
def clean_exit(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """A process that ends with live exchanged arrays exits normally."""
    consider(producer, consumer, ["ownership.export.after-shutdown"])
    consumer.receive(producer, make_placed(producer, case), case.dtype)
