"""The listed cases of the rules on computations, keywords and everyday arrays."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dlconform.arrays.layouts import MALLOC_ALIGNMENT
from dlconform.cases.fixed import ALL, C
from dlconform.cases.model import Native, Tensor
from dlconform.cases.values import corner_elements
from dlconform.dtypes import DTYPES, NUMERIC

#: It is long enough for a vectorised loop, and every float holds its sum, so no order rounds.
_VECTOR = (40,)

AS_MALLOC_GIVES = Native(misalignment=MALLOC_ALIGNMENT)
PLACED_OPERANDS = (AS_MALLOC_GIVES, Native("bool"), Native("bool", misalignment=MALLOC_ALIGNMENT))


def operands() -> Iterator[Tensor]:
    """Yield each dtype at two alignments, and the commonest with corner values and as views."""
    for dtype in NUMERIC:
        yield Tensor(dtype, _VECTOR)
        if dtype != "bool":
            yield Tensor(dtype, _VECTOR, misalignment=MALLOC_ALIGNMENT)
    for dtype in ("float32", "int32", "uint8", "float16"):
        elements = corner_elements(DTYPES[dtype])
        yield Tensor(dtype, (len(elements),), elements)
    for dtype in ("float32", "bool"):
        yield from (Tensor(dtype, strides=strides) for strides in ((1, 2), (6, 2), (0, 1)))


def nonzero_bools() -> list[Tensor]:
    """List bools as a mask of 255s has them, and as a cast from bytes leaves them."""
    rows = (("ff", "00", "ff", "ff"), ("02", "00", "80", "01") * 10)
    return [Tensor("bool", (len(row),), row) for row in rows]


def misaligned_bools() -> list[Tensor]:
    """List bools at the alignment that `malloc` gives, and one byte into a block."""
    return [Tensor("bool", _VECTOR, misalignment=at) for at in (MALLOC_ALIGNMENT, 1)]


def several_rows() -> list[Native]:
    """List arrays that have inner rows. A library may pack eight bools into a byte."""
    return [Native(shape=(4, 2)), Native(shape=(4,)), Native("bool", (11,))]


def common(kind: type[C]) -> list[C]:
    """List matrices and a vector. A library may share only some dtypes, or only one rank."""
    return [kind(), kind(shape=(4,)), kind("uint8"), kind("int64", (4,))]


def shareable() -> list[Tensor]:
    """List tensors that most libraries can share, and each usual reason for which one cannot."""
    plain = [Tensor(), Tensor("int32", (4,)), Tensor("bool", (4,)), Tensor(read_only=True)]
    views = (Tensor(strides=(1, 2)), Tensor(shape=(4,), strides=(2,)))
    return [*plain, *views, Tensor(shape=(4,), misalignment=MALLOC_ALIGNMENT)]


def flagged() -> list[Tensor]:
    """List a matrix, a vector and a transposed matrix, each writable and read-only."""
    layouts = (((2, 3), None), ((4,), None), ((2, 3), (1, 2)))
    return [
        Tensor(shape=shape, strides=strides, read_only=read_only)
        for shape, strides in layouts
        for read_only in (False, True)
    ]


def viewed() -> list[Native]:
    """List plain arrays, a transposed one and one with gaps."""
    views = (("permute", (1, 0)), ("index", (ALL, (None, None, 2))))
    plain = [Native(), Native("int32", (4,)), Native("bool", (4,))]
    return [*plain, *(Native(views=(view,)) for view in views)]


def everyday() -> Iterator[Native]:
    """Yield vectors and matrices of small values, and with an integer that no float holds."""
    wide = tuple(np.int64(each).tobytes().hex() for each in (2**53 + 1, 2, 3, 4, 5, 6))
    for shape in ((6,), (2, 3)):
        yield from (Native(dtype, shape) for dtype in ("float32", "int32", "uint8", "bool"))
        yield Native("int64", shape, wide)
