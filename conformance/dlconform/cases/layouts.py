"""The arithmetic of strided layouts. Strides are in elements."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

Shape = tuple[int, ...]

#: No library is known to ask for more, so data on this boundary counts as aligned.
ALIGNMENT = 64
#: What malloc promises, and so all that an ordinary NumPy array is aligned to.
MALLOC_ALIGNMENT = 16


def packed(shape: Shape, order: Sequence[int] = (), steps: Sequence[int] = ()) -> Shape:
    """Compute strides for axes laid out in `order`, slowest first, and each taken at its step.

    The defaults give row-major. A negative step reverses its axis and 0 broadcasts it.
    """
    strides, span = [0] * len(shape), 1
    for axis in reversed(order or range(len(shape))):
        step = steps[axis] if steps else 1
        strides[axis] = span * step
        span *= max(1, shape[axis] * abs(step))
    return tuple(strides)


def reach(shape: Shape, strides: Shape) -> tuple[int, int]:
    """Count how many elements of memory lie before the first element, and how many from it on."""
    if 0 in shape:
        return 0, 0
    ends = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return -sum(end for end in ends if end < 0), 1 + sum(end for end in ends if end > 0)


def traits_of(shape: Shape, strides: Shape) -> set[str]:
    """Name the ways in which a layout is not row-major, named after their `layout.import` rules."""
    if not shape:
        return {"zero-dim"}
    if 0 in shape:
        return {"empty"}
    long_axes = [axis for axis in zip(strides, shape, strict=True) if axis[1] > 1]
    moving = [(abs(stride), extent) for stride, extent in long_axes if stride]
    traits = {
        "negative-strides": any(stride < 0 for stride, _ in long_axes),
        "broadcast": len(moving) < len(long_axes),
        "permuted": any(a[0] < b[0] for a, b in pairwise(moving)),
        "stepped": False,
    }
    span = 1
    for stride, extent in sorted(moving):
        traits["stepped"] |= stride > span
        traits["broadcast"] |= stride < span
        span += stride * (extent - 1)
    found = {trait for trait, present in traits.items() if present}
    return found or (set() if strides == packed(shape) else {"size-one-strides"})
