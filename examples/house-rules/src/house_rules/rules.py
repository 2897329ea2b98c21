"""A promise that this project makes, beyond what the specifications ask."""

from dlconform.cases.model import Native
from dlconform.rules.definition import rule
from dlconform.scenario.context import CaseContext
from dlconform.scenario.faults import Fault
from dlconform.scenario.framework import Framework
from dlconform.scenario.reference import Reference


@rule("aliasing.export.always-shared", "should", cases="arrays")
def always_shared(
    ctx: CaseContext, producer: Framework, reference: Reference, case: Native
) -> None:
    """The third export of an array shares its memory, if the first does."""
    source = producer.make(case)
    first = reference.take(producer, source, case)
    ctx.assume(first.is_seen_by(producer, source), True, "the first export is a copy")
    reference.take(producer, source, case)
    third = reference.take(producer, source, case)
    fault = Fault("copied", "a later export is a copy")
    ctx.check("shared", third.is_seen_by(producer, source), True, fault)
