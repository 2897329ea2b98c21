"""Whether two frameworks share memory, or copy it, as the call that a user writes asks."""

from __future__ import annotations

import numpy as np

from dlconform.cases.model import Native, Program
from dlconform.expressions import Var, evaluate
from dlconform.rules.aliasing import (
    COPIED_ON_WRITE,
    IMPORT_COPY,
    MISSED_WRITE,
    SHARED_ANYWAY,
    check_copied_at_once,
    copied_anyway,
)
from dlconform.rules.candidates import (
    DTYPES,
    MISALIGNED,
    PLAIN_EXPORT,
    consider,
    consider_all,
    layout_rules,
)
from dlconform.rules.definition import Follows, Pairing, mutable_arrays, rule
from dlconform.scenario.consumed import ConsumedExport
from dlconform.scenario.context import CaseContext
from dlconform.scenario.exits import Inapplicable
from dlconform.scenario.faults import Fault
from dlconform.scenario.framework import Framework
from dlconform.scenario.placement import make_placed
from dlconform.scenario.programs import ProgramInterpreter
from dlconform.scenario.reference import Reference, inspect
from dlconform.scenario.values import viewed_values
from dlconform.system.facilities import THREAD_SCHEDULING


def shared_export(producer: Framework, source: Var) -> ConsumedExport:
    """Take an export through which the source's own memory can be written."""
    taken = Reference.facing(producer).take(producer, source)
    producer.ctx.assume(
        taken.is_seen_by(producer, source), True, "the export is a copy", control=True
    )
    return taken


@rule("aliasing.pair.write-through", "should", cases="writes", pairing=Pairing(frameworks=(2, 3)))
def write_through(ctx: CaseContext, *frameworks: Framework, case: Program) -> None:
    """Once shared, writes stay visible both ways, through any in-place operations and views.

    A copy on write is a warning. Any other write that is missed is a hazard.
    """
    consider_all(frameworks, "aliasing.export.in-place", "aliasing.import.in-place")
    program = ProgramInterpreter(frameworks, case, MISSED_WRITE, COPIED_ON_WRITE)
    if not np.may_share_memory(program.arrays[0].model, program.arrays[-1].model):
        raise Inapplicable("the exchange makes a copy")
    program.run()
    if not program.writes:
        raise Inapplicable("neither side can write to the shared memory")


def receive_with_copy(
    producer: Framework, consumer: Framework, case: Native, copy: bool
) -> tuple[Var, Var]:
    """Make the array of the case and import it with `copy=`. Return the source and the import."""
    consumer.require_keyword("copy")
    exporting, importing = (f"aliasing.{s}.copy-{copy}".lower() for s in ("export", "import"))
    source, values = make_placed(producer, case), viewed_values(case)
    layouts = inspect(producer, source, lambda taken: layout_rules(taken, evaluate(values)))
    suspects = [importing, *(layouts or ()), DTYPES]
    consider(producer, consumer, [exporting, PLAIN_EXPORT], suspects, consumer if layouts else None)
    imported = consumer.receive(producer, source, case.dtype, copy=copy)
    consumer.check_values(imported, consumer.shaped(values))
    producer.check_unchanged(source, case)
    return source, imported


@rule(
    "aliasing.pair.copy-true",
    "must",
    *IMPORT_COPY,
    cases="placed-arrays",
    pairing=Pairing(every_route=True),
)
def copy_true(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """With `copy=True` the import has memory of its own by the time that the call returns."""
    source, imported = receive_with_copy(producer, consumer, case, copy=True)
    taken = shared_export(producer, source)
    ctx.check("shared", taken.is_seen_by(consumer, imported), False, SHARED_ANYWAY)
    if not producer.capabilities.immutable:
        copying = consumer.receiving(producer, source, case.dtype, copy=True)
        check_copied_at_once(consumer, taken.array, copying, case)


@rule(
    "aliasing.pair.copy-false",
    "must",
    *IMPORT_COPY,
    cases="placed-arrays",
    pairing=Pairing(every_route=True),
)
def copy_false(ctx: CaseContext, producer: Framework, consumer: Framework, case: Native) -> None:
    """With `copy=False` the import shares the source's memory, or the call raises."""
    source, imported = receive_with_copy(producer, consumer, case, copy=False)
    shared = shared_export(producer, source).is_seen_by(consumer, imported)
    ctx.check("shared", shared, True, copied_anyway(consumer, imported, case))


@rule(
    "aliasing.pair.copied-at-once",
    "hazard",
    cases="placed-large",
    needs=(mutable_arrays,),
    memory="host",
    pairing=Pairing(every_route=True),
    follows=[Follows("late-copy", "aliasing.import.copy-true")],
)
def copied_at_once(
    ctx: CaseContext, producer: Framework, consumer: Framework, case: Native
) -> None:
    """An import that copies by default has the values that the source had at the call.

    If the copy is made in the background, the source's next values end up in it now and then.
    """
    ctx.require(THREAD_SCHEDULING)
    consider(producer, consumer, [PLAIN_EXPORT], [MISALIGNED, DTYPES], consumer)
    source = make_placed(producer, case)
    imported = consumer.receive(producer, source, case.dtype)
    taken = shared_export(producer, source)
    if ctx.observe(shared := taken.is_seen_by(consumer, imported)):
        return
    ctx.assume(shared, False, "the memory is shared")  # This is for the script.
    summary = (
        "the call returns before its copy is made, so a later write to the source ends up in it"
    )
    copying = consumer.receiving(producer, source, case.dtype)
    check_copied_at_once(consumer, taken.array, copying, case, Fault("late-copy", summary))
