"""The listed cases, which a rule runs before any generated one, smallest first."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, permutations, product
from typing import Any, TypeVar

import numpy as np

from dlconform.arrays.layouts import ALIGNMENT, MALLOC_ALIGNMENT, Shape, packed
from dlconform.cases.model import LARGE, Case, Instruction, Native, Program, Streams, Tensor, View
from dlconform.cases.values import corner_elements
from dlconform.dtypes import ARITHMETIC, DTYPES, WHOLE_BYTE

C = TypeVar("C", bound=Case)

#: Unequal extents, so that swapping two axes changes the shape.
SHAPES: tuple[Shape, ...] = ((2,), (2, 3), (2, 3, 4), (2, 3, 4, 5))

#: So many elements of any dtype fill whole elements of any other.
WHOLE_LENGTH = 16

ALL = (None, None, None)
#: It has the rank of the usual small array, so that only its size sets it apart.
_LARGE_MATRIX = (256, LARGE // 256)
#: The option by which a call also names the device that the array is on already.
OWN_DEVICE = {"device": "own"}


def varied(cases: Iterable[C], dtypes: Sequence[str] = ARITHMETIC) -> list[C]:
    """List the cases, and the first of them again in a legacy capsule and with every dtype."""
    first, *rest = cases
    others = [replace(first, dtype=dtype) for dtype in dtypes if dtype != first.dtype]
    return [first, replace(first, legacy=True), *rest, *others]


def plain(kind: type[C], dtypes: Sequence[str] = ARITHMETIC) -> list[C]:
    """List compact arrays of the usual shapes."""
    return varied((kind(dtypes[0], shape) for shape in (*SHAPES, (1,), (67,))), dtypes)


def single(kind: type[C], shape: Shape = (2, 3), dtype: str = "float32") -> list[C]:
    """List one array, in a versioned capsule and in a legacy one."""
    return [kind(dtype, shape), kind(dtype, shape, legacy=True)]


def bit_patterns(kind: type[C], dtypes: Sequence[str]) -> Iterator[C]:
    """Yield a vector of each dtype that holds its corner values."""
    for dtype, legacy in product(dtypes, (False, True)):
        elements = corner_elements(DTYPES[dtype])
        yield kind(dtype, (len(elements),), elements, legacy)


def lent_bit_patterns() -> Iterator[Tensor]:
    """Yield the corner values of each dtype, repeated until they fill whole elements of any other.

    A consumer that takes the bytes for another dtype would else refuse the narrow ones.
    """
    for case in bit_patterns(Tensor, WHOLE_BYTE):
        elements = tuple(islice(cycle(case.elements), WHOLE_LENGTH))
        yield replace(case, shape=(WHOLE_LENGTH,), elements=elements)


def wide_values() -> Iterator[Tensor]:
    """Yield a finite value that needs the full width, for each type that has a narrower kin."""
    for name, dtype in DTYPES.items():
        if not dtype.exotic and any(map(dtype.narrows_to, DTYPES)):
            value = 0.1 if dtype.code in (2, 5) else (1 << dtype.bits * 5 // 8) + 5
            yield Tensor(name, (1,), (np.array(value, name).tobytes().hex(),))


def compact() -> list[Tensor]:
    """List compact tensors, with their strides given and with NULL in their place."""
    null = [Tensor(shape=shape, null=("strides",)) for shape in SHAPES]
    return [*plain(Tensor), *null, *(replace(case, legacy=True) for case in null)]


def size_one_strides() -> list[Tensor]:
    """List tensors that have odd strides on axes of one element."""

    def cases() -> Iterator[Tensor]:
        for shape in ((1, 3), (1,), (3, 1), (2, 1, 3), (1, 1)):
            for stride in (7, 0, 1, -1, 2**40):
                pairs = zip(shape, packed(shape), strict=True)
                yield Tensor(shape=shape, strides=tuple(stride if n == 1 else s for n, s in pairs))

    return varied(case for case in cases() if case.traits)


def permuted() -> list[Tensor]:
    """List tensors whose axes lie in every order but row-major."""
    return varied(
        Tensor(shape=shape, strides=packed(shape, order))
        for shape in SHAPES
        for order in list(permutations(range(len(shape))))[1:]
    )


def stepped_by(step: int) -> list[Tensor]:
    """List every choice of axes taken at `step`, up to rank 3."""
    return varied(
        Tensor(shape=shape, strides=packed(shape, steps=steps))
        for shape in SHAPES[:3]
        for steps in list(product((1, step), repeat=len(shape)))[1:]
    )


def stepped() -> list[Tensor]:
    """List tensors that have gaps between their elements or their rows."""
    return [*stepped_by(2), Tensor(shape=(2, 3), strides=(4, 1)), Tensor(shape=(67,), strides=(3,))]


def broadcast() -> list[Tensor]:
    """List tensors in which several indices lead to one element."""
    windows = [Tensor(shape=(3, 2), strides=(1, 1)), Tensor(shape=(2, 4), strides=(2, 1))]
    return [*stepped_by(0), *windows]


def byte_offsets() -> list[Tensor]:
    """List tensors that start some way after their data pointer."""
    shapes = ((2,), (), (2, 3))
    return varied(Tensor(shape=s, byte_offset=n) for s in shapes for n in (64, 256, 4096 + 128))


def misaligned() -> Iterator[Tensor]:
    """Yield tensors that start at an address which is not a multiple of 256."""
    for shape, distance in product(((2,), (2, 3), (67,)), (4, 8, 16, 32)):
        yield Tensor(shape=shape, misalignment=distance)
    yield Tensor(shape=(2,), misalignment=4, legacy=True)
    for dtype in ARITHMETIC:
        for distance in dict.fromkeys((DTYPES[dtype].itemsize, DTYPES[dtype].alignment)):
            yield Tensor(dtype, (67,), misalignment=distance)


def unaligned() -> Iterator[Tensor]:
    """Yield tensors that start at one byte, and at half their type's alignment."""
    for dtype, shape in product(ARITHMETIC, ((2,), (67,))):
        alignment = DTYPES[dtype].alignment
        for distance in sorted({1, alignment // 2} if alignment > 1 else ()):
            yield Tensor(dtype, shape, misalignment=distance)


def padded() -> Iterator[Tensor]:
    """Yield the fields of records whose size is no multiple of the field's, and one whose is."""
    for dtype, shape in product(ARITHMETIC, ((2,), (2, 3), (67,))):
        itemsize = DTYPES[dtype].itemsize
        for padding in sorted({1, itemsize // 2, itemsize + 1} if itemsize > 1 else ()):
            yield Tensor(dtype, shape, padding=padding)
    # A library may take only this, which a generated case alone would otherwise show.
    yield Tensor(padding=4)


def zero_dim() -> list[Tensor]:
    """List scalars, with and without pointers to a shape and strides."""
    nulls = ((), ("strides",), ("shape", "strides"))
    return varied(Tensor(shape=(), null=n, legacy=old) for old in (False, True) for n in nulls)


def empty() -> list[Tensor]:
    """List tensors that have no elements, with and without a data pointer."""

    def cases() -> Iterator[Tensor]:
        for shape, null in product(((0,), (0, 3), (2, 0), (2, 0, 3)), (("data",), ())):
            yield Tensor(shape=shape, null=null)
            for stride in (0, 1, 5, -1):
                yield Tensor(shape=shape, strides=(stride,) * len(shape), null=null)
            yield Tensor(shape=shape, null=(*null, "strides"))

    return varied(cases())


def mixed() -> Iterator[Tensor]:
    """Yield each feature alone, and every two or three of them on one small tensor."""
    for order, steps in product(((0, 1), (1, 0)), product((1, 2, -1, 0), repeat=2)):
        for offset, distance in ((0, 0), (64, 0), (0, 4), (16, 0)):
            strides = packed((2, 3), order, steps)
            yield Tensor(strides=strides, byte_offset=offset, misalignment=distance)
    yield Tensor(shape=(2, 3, 4), strides=(1, 0, 2))  # Permuted and broadcast takes three axes.


def strided() -> list[Tensor]:
    """List one tensor with each feature of a layout that addresses no element twice."""
    strides = ((3, 1), (1, 2), (6, 2), (4, 1), (-3, 1), (3, -1))
    features = [*(Tensor(strides=each) for each in strides), Tensor(byte_offset=64)]
    return [*features, Tensor(shape=()), Tensor("int32", (67,)), Tensor(legacy=True)]


def hard_to_share() -> list[Tensor]:
    """List a plain tensor, and one with each feature for which a library may need a copy."""
    strided = (Tensor(strides=each) for each in ((1, 2), (6, 2), (3, -1)))
    wide = (Tensor(dtype) for dtype in ("float64", "bool"))
    return [Tensor(), *strided, Tensor(misalignment=4), Tensor(read_only=True), *wide]


def at_guard_page() -> Iterator[Tensor]:
    """Yield vectors that are aligned so as to end where a page does."""
    for dtype, length in product(("float32", "uint8", "float64"), (1, 3, 16, 17, 64, 67)):
        for step in (1, 2):
            span = ((length - 1) * step + 1) * DTYPES[dtype].itemsize
            yield Tensor(dtype, (length,), strides=(step,), misalignment=-span % 256)


def high_rank() -> list[Tensor]:
    """List tensors whose ranks lie around the limits that libraries have."""
    ranks = (7, 8, 9, 16, 17, 32, 33, 64, 65, 128, 255, 256, 300)
    return [Tensor(shape=(1,) * (rank - 2) + (2, 3)) for rank in ranks]


def large() -> Iterator[Tensor]:
    """Yield tensors with an extent, a stride or an offset that 32 bits cannot hold."""
    for count in (2**31 + 256, 2**32 + 256):
        yield Tensor("uint8", (2,), strides=(count,))
        yield Tensor("uint8", (2,), byte_offset=count)
        yield Tensor("uint8", (0, count))
        yield Tensor("uint8", (count,), strides=(0,))
        yield Tensor("uint8", (count,))


def far_elements() -> Iterator[Tensor]:
    """Yield tensors whose strides fit 32 bits, and whose last rows lie past 2^31 or 2^32 bytes.

    They are few, since some libraries copy all that lies between the first element and the last.
    """
    yield Tensor("uint8", (3,), strides=(2**30 + 64,))
    yield Tensor("float32", (3, 2), strides=(2**28 + 16, 1))
    yield Tensor("uint8", (5,), strides=(2**30 + 64,))


def views() -> list[Native]:
    """List the slices, transposes and other views that a framework is asked to take."""

    def index(shape: Shape, *items: Any) -> Native:
        return Native(shape=shape, views=(("index", items),))

    reverse, every_other, tail = (None, None, -1), (None, None, 2), (1, None, None)
    transpose: View = ("permute", (1, 0))
    return [
        *plain(Native),
        *(Native(shape=shape) for shape in ((), (0,), (2, 0), (1, 3), (3, 1))),
        *(index((3,), item) for item in (tail, every_other, reverse, 1, (0, 0, None))),
        *(index((3, 4), ALL, item) for item in (tail, every_other, reverse, 0, (None, 1, None))),
        *(index((3, 4), item) for item in (tail, every_other, reverse, 1)),
        index((2, 16), tail),
        *(index((5,), item) for item in ((None, 3, None), (1, 4, 2), (3, 0, -2))),
        Native(views=(transpose,)),
        Native(views=(transpose,), legacy=True),
        *(Native(shape=(2, 3, 4), views=(("permute", p),)) for p in permutations(range(3))),
        Native(shape=(3,), views=(("broadcast", (2, 3)),)),
        Native(shape=(2, 1), views=(("broadcast", (2, 3)),)),
        Native(shape=(3, 4), views=(("index", (every_other, tail)), transpose)),
    ]


def as_allocated(sizes: Sequence[Shape] = ((2, 3), _LARGE_MATRIX)) -> Iterator[Native]:
    """Yield plain arrays at each place where malloc can put one. A large block has a header."""
    for shape in sizes:
        step = MALLOC_ALIGNMENT
        places = range(0, ALIGNMENT if math.prod(shape) < LARGE else 2 * step, step)
        yield from (Native(shape=shape, misalignment=at) for at in places)


def also_as_allocated(cases: Iterable[Native]) -> list[Native]:
    """List the cases, and then each again at malloc's least alignment."""
    aligned = list(cases)
    return [*aligned, *(replace(case, misalignment=MALLOC_ALIGNMENT) for case in aligned)]


def _one_of_each_layout() -> list[Native]:
    layouts = {case.layout: case for case in reversed(views())}
    return [case for layout, case in layouts.items() if layout != "compact"]


def each_layout() -> list[Native]:
    """List a real and a complex array, and one view of each layout."""
    return [Native(), Native("complex64"), *_one_of_each_layout()]


def views_as_allocated() -> list[Native]:
    """List the views, a plain array at each place, and a view of each layout at malloc's least."""
    placed = (replace(case, misalignment=MALLOC_ALIGNMENT) for case in _one_of_each_layout())
    return [*views(), *as_allocated(), *placed]


def large_as_allocated() -> list[Native]:
    """List large matrices, at each place where malloc can put one."""
    return [*as_allocated([_LARGE_MATRIX]), Native("float64", _LARGE_MATRIX)]


def arrays_as_allocated() -> list[Native]:
    """List a small array at each place and with each dtype and layout, and the large ones."""
    layouts = (case for case in _one_of_each_layout() if case.layout != "empty")
    return [*as_allocated([(2, 3)]), *plain(Native), *layouts, *large_as_allocated()]


def copies() -> list[Tensor]:
    """List plain tensors, a scalar, and large ones, which a library may copy in the background."""
    large = (Tensor(shape=(4 * LARGE,), misalignment=at) for at in (0, MALLOC_ALIGNMENT))
    return [*plain(Tensor), Tensor(shape=()), *large, Tensor(options=OWN_DEVICE)]


def allocations() -> Iterator[Native]:
    """Yield blocks from each of malloc's regimes, all too large for its per-thread cache."""
    for length in (1024, 2**15, 2**20):
        yield from single(Native, (length,))
    yield Native(shape=(2048,), views=(("index", ((1024, None, None),)),))


def lifetimes() -> Iterator[Program]:
    """Yield every order of dropping the source, the import and one more holder.

    With a framework in the middle there is one array more, and a third drop for it.
    """
    verbs = ("view", "pass", "export", "offer")
    for root, verb, first, second in product(("native", "lent"), verbs, range(3), range(2)):
        drops: tuple[Instruction, ...] = (("drop", first, 0), ("drop", second, 0), ("drop", 0, 0))
        steps = ((verb, 1, 0), drops[0], ("collect", 0, 0), *drops[1:])
        yield Program(shape=(20, 16), steps=steps, options={"root": root})


def writes() -> Iterator[Program]:
    """Yield programs that write on one side and then on the other, directly and through a view."""
    for operation, side in product(range(6), (0, 1)):
        yield Program(steps=(("write", side, operation), ("write", 1 - side, 0)))
        yield Program(steps=(("view", side, operation), ("write", 2, operation)))
    for side in (1, 0):  # The reference writes for a side that cannot.
        yield Program(steps=(("export", side, 0), ("write", 2, 0), ("pass", 1, 0), ("write", 3, 0)))


def races(writers: Sequence[str], readers: Sequence[str]) -> Iterator[Streams]:
    """Yield each pairing of streams: plain, after earlier work, and with a large block."""
    preludes = (("exchange",), ("write",), ("write", "exchange"), ("exchange", "synchronise"))
    for writer, reader in product(writers, readers):
        if writer == reader != "side":
            continue  # One stream cannot race with itself.
        plain = Streams(shape=(4,), writer=writer, reader=reader)
        yield from (plain, replace(plain, shape=(2**19,)))
        yield from (replace(plain, before=before) for before in preludes)
