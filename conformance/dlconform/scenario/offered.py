"""A tensor that the reference offers to a framework."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from dlconform.cases.model import Tensor
from dlconform.expressions import Expr, Lambda, Var, lift
from dlconform.reference.memory import sees_writes
from dlconform.reference.process import settled
from dlconform.scenario.faults import SOURCE_CHANGED, Fault, leak, lost_memory
from dlconform.scenario.framework import Framework
from dlconform.scenario.participants import Producer
from dlconform.scenario.relations import AT_LEAST
from dlconform.scenario.values import check_elements

LEAKED = leak("the tensor is never released")
RELEASED_TWICE = lost_memory("double-release", "double free: the tensor is released more than once")


@dataclass(frozen=True, eq=False)
class OfferedTensor:
    """A tensor of the reference's, and the framework to which it is offered."""

    producer: Producer
    consumer: Framework
    case: Tensor
    #: All of the producer's memory, and the NumPy view of it that is the tensor.
    memory: Expr
    tensor: Var
    #: The object that has the protocol.
    exporter: Var
    counter: Var | None
    #: The shape that the exporter states.
    shape: tuple[int, ...]
    #: Whether the exporter states a type or a rank that no array of the consumer's own may have.
    outlandish: bool = False
    #: The values with which the memory was filled, if they are known.
    contents: Expr | None = None

    @property
    def expected(self) -> Expr:
        """The values that the import must show."""
        return self.consumer.shaped(self.tensor)

    def importing(self, **keywords: Any) -> Expr:
        """Give the expression in which the consumer imports the tensor."""
        offer = self.producer.offering(self.exporter, self.consumer.way_in)
        return self.consumer.importing(offer, self.case.dtype, self.shape, **keywords)

    def hand_over(self, refusal: Fault | None = None, **keywords: Any) -> Var:
        """Have the consumer import the tensor, and wait for it to finish.

        An exception from the import is a refusal, or the fault `refusal` if that is given.
        """
        dtype = None if self.outlandish else self.case.dtype
        imported = self.consumer.accept(self.importing(**keywords), dtype, refusal)
        self.consumer.wait(imported)
        return imported

    def is_seen_by(self, imported: Expr) -> Expr:
        """Give whether a write to the producer's memory shows in `imported`."""
        read = self.consumer.read(imported, self.case.dtype)
        return lift(sees_writes)(self.tensor, Lambda(read))

    def check_unchanged(self) -> None:
        """Check that nothing has written to the producer's memory."""
        if self.contents is not None:
            label, ctx = "values in the producer's memory", self.consumer.ctx
            check_elements(ctx, label, self.memory.ravel(), self.contents.ravel(), SOURCE_CHANGED)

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
