"""A tensor that the reference offers to a framework."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dlconform.cases.layouts import packed, reach
from dlconform.cases.model import Tensor
from dlconform.expressions import Expr, Lambda, Var, lift
from dlconform.reference.cuda import place_managed
from dlconform.reference.memory import guarded, place, sees_writes
from dlconform.reference.process import settled
from dlconform.scenario.context import CaseContext
from dlconform.scenario.faults import Fault, leak, lost_memory
from dlconform.scenario.framework import Framework
from dlconform.scenario.participants import Producer
from dlconform.scenario.relations import AT_LEAST
from dlconform.scenario.values import NP, counting, values_of

LEAKED = leak("the tensor is never released")
RELEASED_TWICE = lost_memory("double-release", "the tensor is released more than once")


@dataclass(frozen=True, eq=False)
class OfferedTensor:
    """A tensor of the reference's, and the framework to which it is offered."""

    producer: Producer
    consumer: Framework
    case: Tensor
    #: All of the producer's memory, and the NumPy view of it that is the tensor.
    memory: Var
    tensor: Var
    #: The object that has the protocol.
    exporter: Var
    counter: Var | None
    #: The shape that the exporter states.
    shape: tuple[int, ...]

    @property
    def expected(self) -> Expr:
        """The values that the import must show."""
        return self.consumer.shaped(self.tensor)

    def importing(self, **keywords: Any) -> Expr:
        """Give the expression in which the consumer imports the tensor."""
        offer = self.producer.offering(self.exporter, self.consumer.way_in)
        return self.consumer.importing(offer, self.case.dtype, self.shape, **keywords)

    def hand_over(self, refusal: Fault | None = None, **keywords: Any) -> Var:
        """Have the consumer import the tensor. An exception is a refusal, or the fault given."""
        return self.consumer.accept("imported", self.importing(**keywords), refusal)

    def is_seen_by(self, imported: Expr) -> Expr:
        """Give whether a write to the producer's memory shows in `imported`."""
        read = self.consumer.read(imported, self.case.dtype)
        return lift(sees_writes)(self.tensor, Lambda(read))

    def check_released_once(self, *others: Framework) -> None:
        """Check the count of releases, once every variable that held the tensor is dropped."""
        assert self.counter is not None
        ctx, label, outstanding = (
            self.consumer.ctx,
            "exports not released",
            self.counter.outstanding,
        )
        frameworks = {each.name: each for each in (self.consumer, *others) if each.has("make")}
        nudges = (Lambda(each.sample()) for each in frameworks.values())
        ctx.check(
            label, lift(settled)(Lambda(outstanding), ctx.release_timeout, *nudges), 0, LEAKED
        )
        ctx.collect()
        ctx.check(label, outstanding, 0, RELEASED_TWICE, AT_LEAST)


def placing(ctx: CaseContext) -> Expr:
    """Give the function that copies values into the reference's memory.

    On a GPU that is managed memory, which rules can read and write as they do the host's.
    """
    return lift(place if ctx.device.is_host else place_managed)


def lay_out(ctx: CaseContext, case: Tensor, *, sparse: bool = False) -> tuple[Var, Var]:
    """Allocate and fill the memory of a case, and return it with the view that is the tensor."""
    itemsize, dtype = case.type.itemsize, case.type.storage
    before, after = reach(case.shape, case.steps)
    lead = max(before, case.byte_offset // itemsize)
    start = (case.misalignment + case.byte_offset - lead * itemsize) % 256
    placement = [start] if start else []
    if sparse:
        storage = lift(guarded)(lead + after + -(lead + after) % 256)
    elif not lead and case.steps == packed(case.shape):
        tensor = ctx.let("tensor", placing(ctx)(values_of(case), *placement), setup=True)
        return tensor, tensor
    else:
        storage = placing(ctx)(counting(lead + after, dtype), *placement)
    memory = ctx.let("memory", storage, setup=True)
    strides = tuple(stride * itemsize for stride in case.steps)
    view = NP.ndarray(case.shape, dtype, memory, offset=lead * itemsize, strides=strides)
    return memory, ctx.let("tensor", view, setup=True)
