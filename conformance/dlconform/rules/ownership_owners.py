"""Whether a consumer holds on to the object that really owns the memory."""

from __future__ import annotations

import pickle
from typing import Any, ClassVar

import numpy as np

from dlconform.adapter import ARRAY_METHOD, BUFFER, INTERFACE, Route
from dlconform.cases.model import Tensor
from dlconform.expressions import lift
from dlconform.reference.memory import aligned
from dlconform.rules.controls import plain_import, unless_it_fails_too
from dlconform.rules.definition import Role, rule
from dlconform.rules.ownership_import import no_early_release
from dlconform.rules.protocol_unusual import data_buffer
from dlconform.scenario.capabilities import Capabilities, SkipReason
from dlconform.scenario.context import CaseContext
from dlconform.scenario.faults import use_after_free
from dlconform.scenario.framework import Framework
from dlconform.scenario.reference import Reference
from dlconform.scenario.values import check_elements, values_of

OWNER_DROPPED = use_after_free("owner-dropped", "the import does not hold the owner of its memory")


class Block:
    """Owns a copy of some values. In place of freeing it, it zeroes it, which always shows."""

    freed: ClassVar[list[np.ndarray]] = []

    def __init__(self, values: np.ndarray) -> None:
        self.memory = aligned(values)
        self.__array_interface__ = self.memory.__array_interface__

    def __del__(self) -> None:
        self.memory[...] = 0
        self.freed.append(self.memory)


class NewData:
    """Has an array interface whose `data` is a new buffer each time, as an image's is."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @property
    def __array_interface__(self) -> dict[str, Any]:
        data = np.asarray(Block(self.values)).data.cast("B")
        return {**self.values.__array_interface__, "data": data}


class NewArray:
    """Has an `__array__` that makes a new array each time, as a lazy array's does."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(Block(self.values), dtype)


def sees_the_exporter(capabilities: Capabilities, route: Route) -> SkipReason | None:
    """Require a route that speaks the protocol itself."""
    text = "this route is given a NumPy array, which holds the owner"
    return SkipReason("unsupported", text) if route.form == "ndarray" else None


@rule(
    "ownership.import.sole-owner",
    "hazard",
    cases="common-tensors",
    protocols=(INTERFACE, BUFFER, ARRAY_METHOD),
    needs=(sees_the_exporter,),
    memory="host",
    role=Role(every_call=True),
)
def sole_owner(ctx: CaseContext, reference: Reference, consumer: Framework, case: Tensor) -> None:
    """An import keeps its memory alive where the exporter is not the owner.

    The only owner is then the buffer in an interface's `data`, the array that `__array__` returns,
    or the `obj` of a buffer that the exporter only passes on.
    """
    ctx.set_owner(None, [(consumer.name, no_early_release.id), (consumer.name, data_buffer.id)])
    values, protocol = values_of(case), consumer.protocol.name
    if protocol == BUFFER:
        making = lift(pickle).PickleBuffer(lift(np).asarray(lift(Block)(values)))
    else:
        making = lift(NewData if protocol == INTERFACE else NewArray)(values)
    exporter = ctx.let("producer", making, setup=True)
    imported = consumer.accept(consumer.importing(exporter, case.dtype, case.shape), case.dtype)
    ctx.drop(exporter)
    ctx.collect()
    found = consumer.read(imported).ravel()
    with unless_it_fails_too(ctx, plain_import(reference, consumer, case)):
        check_elements(ctx, "values", found, values.ravel(), OWNER_DROPPED)
