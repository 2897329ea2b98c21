"""Whether exchanges on many threads at once disturb each other."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

from dlconform.adapter import DLPACK
from dlconform.cases.model import Case, Native, Tensor
from dlconform.expressions import Expr, Lambda, Var, lift
from dlconform.reference.memory import condition, same_values
from dlconform.reference.threads import at_once, count_wrong, end_at_once, finished, release
from dlconform.rules.candidates import SEVERAL_IMPORTS
from dlconform.rules.definition import Execution, consumes, rule
from dlconform.rules.ownership_export import FREED, allocate, builds_on_lifetime
from dlconform.scenario.context import CaseContext
from dlconform.scenario.faults import Fault
from dlconform.scenario.framework import Framework
from dlconform.scenario.reference import Reference
from dlconform.scenario.relations import COUNT

#: Each of two arrays is exchanged by this many threads, and by each of them this many times.
THREADS, TIMES = 3, 20
CONDITION = f"on {2 * THREADS} threads at once"
MIXED_UP = Fault("mixed-up", "exchanges on several threads get each other's data or description")

AnyCase = TypeVar("AnyCase", bound=Case)


def _two_shapes(case: AnyCase) -> list[AnyCase]:
    return [case, replace(case, shape=tuple(extent + 1 for extent in case.shape))]


def _on_threads(actions: list[Expr]) -> Expr:
    return lift(at_once)(*map(Lambda, actions), threads=THREADS, times=TIMES)


@rule(
    "ownership.export.concurrent",
    "hazard",
    given="from many threads at once",
    cases="one-array",
    protocols=(DLPACK,),
    memory="host",
    execution=Execution(condition=CONDITION),
)
def exports(ctx: CaseContext, producer: Framework, reference: Reference, case: Native) -> None:
    """Many threads can export the same arrays at once, and release the exports at once.

    The arrays are made on one thread, and nothing changes them. Races show best on free-threaded
    Python.
    """
    sources, values = zip(*(allocate(ctx, producer, c) for c in _two_shapes(case)), strict=True)
    kept = [reference.take(producer, source, case) for source in sources]
    for export, expected in zip(kept, values, strict=True):
        ctx.assume(
            lift(condition)(export.array, expected),
            "intact",
            "one export is wrong alone",
            control=True,
        )
    opening = [reference.importing(producer.export(each, legacy=case.legacy)) for each in sources]
    taken = ctx.attempt("exports", _on_threads(opening))
    one = Var("one")
    wrong = lift(count_wrong)(taken, Lambda(one.array(), one), *values)
    ctx.check("wrong exports", wrong, 0, MIXED_UP, COUNT)
    builds_on_lifetime(producer)
    ctx.drop(*sources)
    ctx.do(lift(end_at_once)(taken, lift(release)))
    producer.churn(case)
    for export, expected in zip(kept, values, strict=True):
        export.check_intact(expected, FREED)


@rule(
    "ownership.import.concurrent",
    "hazard",
    given="from many threads at once",
    cases="one-tensor",
    protocols=(DLPACK,),
    needs=(consumes,),
    memory="host",
    execution=Execution(condition=CONDITION),
)
def imports(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """Many threads can import at once and drop their imports at once. Each is released once.

    The imports are read on one thread. Races show best on free-threaded Python.
    """
    one_thread = "ownership.import.releases-once", SEVERAL_IMPORTS
    ctx.set_owner(None, [(consumer.name, each) for each in one_thread])
    offers = [reference.lend(consumer, each, counted=True) for each in _two_shapes(case)]
    for offered in offers:
        alone = offered.hand_over()
        right = lift(same_values)(consumer.read(alone), offered.expected)
        ctx.assume(right, True, "one import is wrong alone", control=True)
        ctx.drop(alone)
    importing = [offered.importing() for offered in offers]
    if consumer.has("wait"):
        importing = [lift(finished)(each, lift(consumer.adapter.wait)) for each in importing]
    imported = ctx.attempt("imports", _on_threads(importing))
    read, expected = lift(consumer.adapter.read), (offered.expected for offered in offers)
    ctx.check("wrong imports", lift(count_wrong)(imported, read, *expected), 0, MIXED_UP, COUNT)
    ctx.do(lift(end_at_once)(imported))
    for offered in offers:
        ctx.drop(offered.exporter)
        offered.check_released_once()
