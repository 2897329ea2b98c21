"""The dimensions in which cases vary, and the case that lies at each point."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dlconform.arrays.layouts import ALIGNMENT, MALLOC_ALIGNMENT, Shape, packed
from dlconform.cases.limits import Limits
from dlconform.cases.model import PLAIN_DTYPE, Case, Native, Tensor, View
from dlconform.dtypes import DTYPES, NUMERIC

#: The long axis of a medium array passes 2^8, and that of a large one 2^16. Both leave a tail after
#: any number of whole vectors.
_MEDIUM, _LONG = 2**8 + 3, 2**16 + 5
#: A large array has at least this many bytes.
_LARGE_BYTES = 2**21

#: These shapes leave no room for other dimensions to show.
DEGENERATE = ("vector", "zero-dim", "empty")
#: The dimensions that say how the elements lie in memory.
LAYOUT = ("order", "step", "alignment", "byte_offset")


@dataclass(frozen=True)
class Space:
    """Some dimensions, each with its plainest value first, and a function from points to cases."""

    build: Callable[..., Case]
    #: The costly dimensions come first.
    dimensions: Mapping[str, Sequence[Any]]
    #: Whether the adapter's sources of arrays are a further dimension.
    sources: bool = False

    def only(self, **dimensions: Sequence[Any]) -> Space:
        """Give the same space with other values in these dimensions. One value holds it fixed."""
        return replace(self, dimensions={**self.dimensions, **dimensions})

    def within(self, limits: Limits) -> Space:
        """Give the same space with a plainest point that a limited library can hold."""
        fitting = (a for a in ("wide", "vector", "cube") if limits.has_rank(shape_of("small", a)))
        axes = dict.fromkeys((next(fitting, "wide"), *self.dimensions["axes"]))
        dtypes = dict.fromkeys((limits.dtype, *self.dimensions["dtype"]))
        return self.only(axes=[*axes], dtype=[*dtypes])

    def fixing(self, *names: str) -> Space:
        """Give the same space with these dimensions held at their plainest."""
        return self.only(**{name: self.dimensions[name][:1] for name in names})


def shape_of(size: str, axes: str, dtype: str = PLAIN_DTYPE) -> Shape:
    """Choose from a small pool of shapes, since some libraries compile anew for each."""
    rows = max(5, _LARGE_BYTES // (_LONG * DTYPES[dtype].itemsize) + 1)
    short, long = {"small": (2, 3), "medium": (17, _MEDIUM), "large": (rows, _LONG)}[size]
    return {
        "wide": (short, long),
        "tall": (long, short),
        "cube": (2, long, short // 2 + 3),
        "vector": (short * long,),
        "zero-dim": (),
        "empty": (0, long),
    }[axes]


def tensor_at(
    size: str,
    axes: str,
    dtype: str,
    order: str,
    step: int,
    stepped_axis: int,
    alignment: str,
    byte_offset: int,
    form: str,
    other_thread: str,
    options: dict[str, Any],
) -> Tensor:
    """Build the tensor that has this value in each dimension of the space."""
    shape, steps = shape_of(size, axes, dtype), [1] * 3
    if shape:
        steps[stepped_axis % len(shape)] = step
    slowest_first = range(len(shape))[:: -1 if order == "column-major" else 1]
    strides = packed(shape, slowest_first, steps)
    at = {"full": 0, "malloc": MALLOC_ALIGNMENT, "own": DTYPES[dtype].alignment}[alignment]
    return Tensor(
        dtype,
        shape,
        legacy=form == "legacy",
        options=options,
        strides=None if strides == packed(shape) else strides,
        byte_offset=byte_offset,
        misalignment=at,
        null=("strides",) if form == "null-strides" and strides == packed(shape) else (),
        read_only=form == "read-only",
        other_thread=other_thread,
    )


def view_at(
    size: str,
    axes: str,
    dtype: str,
    order: str,
    step: int | str,
    stepped_axis: int,
    read_only: bool,
    legacy: bool,
    other_thread: str,
    options: dict[str, Any],
) -> Native:
    """Build an array, and the views of it that end in a shape from the pool."""
    shape = shape_of(size, axes, dtype)
    base, views = list(shape[::-1] if order == "column-major" else shape), list[View]()
    if shape and step != 1:
        axis = stepped_axis % len(shape)
        extent, view = _strided(tuple(base), axis, step)
        base[axis] = extent
        views.append(view)
    if order == "column-major" and len(shape) > 1:
        views.append(("permute", tuple(reversed(range(len(shape))))))
    return Native(
        dtype,
        tuple(base),
        legacy=legacy,
        options=options,
        views=tuple(views),
        read_only=read_only,
        other_thread=other_thread,
    )


def _strided(shape: Shape, axis: int, step: int | str) -> tuple[int, View]:
    """Return the extent that a base needs along an axis, and the view that gives it `shape`."""
    if step == 0:
        return 1, ("broadcast", shape)
    if isinstance(step, int):
        extent, item = shape[axis] * abs(step), (None, None, step)
    else:
        extent, item = shape[axis] + 2, (1, -1, None)  # type: ignore[assignment]
    return extent, ("index", (*[(None, None, None)] * axis, item))


_COMMON: dict[str, Sequence[Any]] = {
    "size": ("small", "medium", "large"),
    "axes": ("wide", "tall", "cube", *DEGENERATE),
    "dtype": NUMERIC,
    "order": ("row-major", "column-major"),
    "step": (1, 2, -1, 0),
    "stepped_axis": (-1, 0),
}
_WITH_ELEMENTS = ("wide", "tall", "cube", "vector", "zero-dim")

#: Everything that the reference can lend by DLPack.
TENSORS = Space(
    tensor_at,
    {
        **_COMMON,
        "alignment": ("full", "malloc", "own"),
        "byte_offset": (0, ALIGNMENT),
        "form": ("versioned", "legacy", "null-strides", "read-only"),
        "other_thread": ("", "exchanged", "released"),
        "options": ({},),
    },
)
#: Writable tensors that address no element twice.
DISJOINT = TENSORS.only(
    axes=_WITH_ELEMENTS, step=(1, 2, -1), form=("versioned", "legacy", "null-strides")
)
#: Aligned, writable and row-major tensors.
COMPACT = DISJOINT.fixing("order", "step", "stepped_axis", "alignment", "byte_offset").only(
    axes=("wide", "tall", "cube", "vector")
)

#: Everything that a framework can make.
VIEWS = Space(
    view_at,
    {
        **_COMMON,
        "step": (1, 2, -1, 0, "inner"),
        "read_only": (False, True),
        "legacy": (False, True),
        "other_thread": ("", "made", "exchanged", "released"),
        "options": ({},),
    },
    sources=True,
)
#: Writable arrays of its usual kind, with no view taken.
ARRAYS = replace(VIEWS.fixing("order", "step", "stepped_axis", "read_only"), sources=False).only(
    axes=("wide", "tall", "cube", "vector")
)


def brief(space: Space, size: Sequence[str] = ("small", "medium")) -> Space:
    """Narrow a space to one dtype of each width, for a rule that is not about the elements."""
    return space.only(size=size, dtype=("float32", "uint8", "int16", "float64"))
