"""Lays the reference's tensors out in memory."""

from __future__ import annotations

from dlconform.cases.layouts import packed, reach
from dlconform.cases.model import Tensor
from dlconform.expressions import Expr, Var, lift
from dlconform.reference.cuda import place_managed
from dlconform.reference.memory import aligned, guarded, place
from dlconform.scenario.context import CaseContext
from dlconform.scenario.values import NP, counting, values_of


def placed(ctx: CaseContext, values: Expr, start: int = 0) -> Expr:
    """Give `values` in the reference's memory, `start` bytes past a 256-byte boundary.

    On a GPU that is managed memory, which rules can read and write as they do the host's.
    """
    if not ctx.setup.aligned:
        return values
    on_host = place if ctx.setup.guard_pages else aligned
    return lift(on_host if ctx.device.is_host else place_managed)(values, *[start] * bool(start))


def lay_out(ctx: CaseContext, case: Tensor, *, sparse: bool = False) -> tuple[Expr, Var]:
    """Allocate and fill the memory of a case, and return it with the view that is the tensor."""
    itemsize, dtype = case.type.itemsize, case.type.storage
    before, after = reach(case.shape, case.steps)
    lead = max(before, case.byte_offset // itemsize)
    start = (case.misalignment + case.byte_offset - lead * itemsize) % 256
    if sparse:
        storage = lift(guarded)(lead + after + -(lead + after) % 256)
    elif not lead and case.steps == packed(case.shape):
        tensor = ctx.let("tensor", placed(ctx, values_of(case), start), setup=True)
        return tensor, tensor
    else:
        storage = placed(ctx, counting(lead + after, dtype), start)
    is_slice = len(case.shape) == 1 and case.size > 1 and case.steps[0] and lead == before
    if is_slice and not ctx.setup.aligned and not sparse:  # A script can say it as a user would.
        tensor = ctx.let("tensor", storage[:: case.steps[0]], setup=True)
        return tensor.base, tensor
    memory = ctx.let("memory", storage, setup=True)
    strides = tuple(stride * itemsize for stride in case.steps)
    view = NP.ndarray(case.shape, dtype, memory, offset=lead * itemsize, strides=strides)
    return memory, ctx.let("tensor", view, setup=True)
