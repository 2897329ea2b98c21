"""Hypothesis strategies for cases. Only the generating process imports this module."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from dlconform.arrays.layouts import ALIGNMENT, Shape, packed, reach
from dlconform.cases.model import PRELUDES, Case, Native, Program, Streams, Tensor, View
from dlconform.cases.values import corner_elements, element, pattern_count
from dlconform.dtypes import ARITHMETIC, DTYPES, NUMERIC

#: Most shapes have at most this many elements. The rest have one long axis besides.
MAX_ELEMENTS = 240
MAX_RANK = 6
_LONGEST, _MOST_ELEMENTS = 2**17, 2**19

#: The steps along an axis that each feature allows, besides 1.
_STEPS = {"stepped": (2, 3), "negative-strides": (-1,), "broadcast": (0,)}
_STRIDED = ("permuted", "stepped", "negative-strides")


#: The dtypes and shapes that all tensors share, unless it is empty. A library may compile anew for
#: each, which costs as much as a hundred cases. Strides, offsets and alignment still vary freely.
POOL: list[Case] = []

# Building and validating a strategy costs more than drawing from it, so all are cached.
_among = cache(st.sampled_from)


@cache
def _permutations(rank: int) -> st.SearchStrategy[list[int]]:
    return st.permutations(range(rank))


@cache
@st.composite
def shapes(
    draw: st.DrawFn, *, min_rank: int = 1, max_rank: int = MAX_RANK, min_extent: int = 1
) -> Shape:
    """Draw shapes of at most `MAX_ELEMENTS` elements."""
    shape: list[int] = []
    room = MAX_ELEMENTS
    for left in reversed(range(draw(st.integers(min_rank, max_rank)))):
        longest = min(room // min_extent**left, 17 if left < 2 else 4)
        shape.append(draw(st.integers(min_extent, max(min_extent, longest))))
        room //= shape[-1]
    if draw(_among((False,) * 7 + (True,))):
        axis = draw(st.integers(0, len(shape) - 1))
        others = math.prod(shape) // shape[axis]
        shape[axis] = draw(_long_extents(min(_LONGEST, _MOST_ELEMENTS // others)))
    return tuple(shape)


@cache
def _long_extents(limit: int) -> st.SearchStrategy[int]:
    """Draw an extent beside a power of two, where thresholds and narrow integers lie."""
    powers = range(5, limit.bit_length())
    return st.sampled_from([2**power + beside for power in powers for beside in (-1, 0, 1, 3)])


@cache
def blanks(
    dtypes: tuple[str, ...] = NUMERIC, min_rank: int = 1, max_rank: int = MAX_RANK
) -> st.SearchStrategy[Case]:
    """Draw a dtype and a shape, from the pool if it has any that fit."""
    fitting = [c for c in POOL if c.dtype in dtypes and min_rank <= len(c.shape) <= max_rank]
    free = st.builds(Case, _among(dtypes), shapes(min_rank=min_rank, max_rank=max_rank))
    return st.sampled_from(fitting) if fitting else free


def plain_cases(kind: type[Case], dtypes: tuple[str, ...] = ARITHMETIC) -> st.SearchStrategy[Case]:
    """Draw compact arrays in these dtypes."""
    # Only what the reference lends is computed on, so a framework's own arrays need no pool.
    free = st.builds(Case, _among(dtypes), shapes(max_rank=4))
    drawn = blanks(dtypes, max_rank=4) if kind is Tensor else free
    return st.builds(lambda c, old: kind(c.dtype, c.shape, legacy=old), drawn, st.booleans())


@cache
@st.composite
def tensors(draw: st.DrawFn, features: frozenset[str]) -> Tensor:
    """Draw tensors that may have these features and have no other."""
    blank = draw(blanks(min_rank=2 if "permuted" in features else 1))
    dtype, shape = blank.dtype, () if "zero-dim" in features else blank.shape
    itemsize, unit = DTYPES[dtype].itemsize, DTYPES[dtype].alignment
    axes = range(len(shape))
    order = draw(_permutations(len(shape))) if "permuted" in features else axes
    choices = (1, *(step for feature in sorted(features) for step in _STEPS.get(feature, ())))
    steps = [draw(_among(choices)) for _ in axes]
    while math.prod(shape) * math.prod(max(1, step) for step in steps) > 4 * _MOST_ELEMENTS:
        steps[steps.index(max(steps))] = 1
    strides = packed(shape, order, steps)
    case = Tensor(dtype, shape, legacy=draw(st.booleans()), strides=strides)
    if shape and features & {"size-one-strides", "empty"}:
        axis = draw(_among(axes))
        shape = (*shape[:axis], 0 if "empty" in features else 1, *shape[axis + 1 :])
        strides = strides if features & {"permuted", *_STEPS} else packed(shape)
        strides = (*strides[:axis], draw(st.integers(-9, 99)), *strides[axis + 1 :])
        case = replace(case, shape=shape, strides=strides)
    if "byte-offset" in features:
        step = itemsize if "misaligned" in features else ALIGNMENT
        case = replace(case, byte_offset=step * draw(st.integers(1, 20)))
    elif "misaligned" in features:
        case = replace(case, misalignment=unit * draw(st.integers(1, 255 // unit)))
    if not case.size and not case.byte_offset and draw(st.booleans()):
        case = replace(case, misalignment=0, null=("data",))
    if "null-strides" in features and case.steps == packed(case.shape) and draw(st.booleans()):
        case = replace(case, null=(*case.null, "strides"))
    return case


def tensors_with(trait: str) -> st.SearchStrategy[Tensor]:
    """Draw tensors that have this trait and no other."""
    return tensors(frozenset({trait})).filter(lambda case: case.traits == {trait})


def mixed_tensors(features: Sequence[str]) -> st.SearchStrategy[Tensor]:
    """Draw tensors that combine up to four of these features."""
    return st.frozensets(st.sampled_from(features), min_size=1, max_size=4).flatmap(tensors)


def unaligned_tensors() -> st.SearchStrategy[Tensor]:
    """Draw strided tensors whose address does not suit their dtype."""
    moved = st.builds(replace, mixed_tensors(_STRIDED), misalignment=st.integers(1, 255))
    return moved.filter(lambda case: "unaligned" in case.traits)


def padded_tensors() -> st.SearchStrategy[Tensor]:
    """Draw strided tensors with a few bytes of padding after each element.

    Each spans two elements at least. A library that refuses all padding would pass on a single one.
    """
    spread = mixed_tensors(_STRIDED).filter(lambda case: sum(reach(case.shape, case.steps)) > 1)
    return st.builds(replace, spread, padding=st.integers(1, 17))


def read_only(cases: st.SearchStrategy[Case]) -> st.SearchStrategy[Case]:
    """Make each case read-only, which takes a versioned capsule."""
    return cases.map(lambda case: replace(case, read_only=True, legacy=False))


def in_any_circumstances(cases: st.SearchStrategy[Case]) -> st.SearchStrategy[Case]:
    """Draw the cases read-only too, and with a step on another thread."""
    stages = st.sampled_from(("", "", "exchanged", "released"))
    return st.builds(replace, cases | read_only(cases), other_thread=stages)


@st.composite
def bit_patterns(draw: st.DrawFn, kind: type[Case], dtypes: tuple[str, ...]) -> Case:
    """Draw vectors whose elements are given bit for bit."""
    dtype = draw(_among(dtypes))
    elements = tuple(draw(_elements_of(dtype)))
    return kind(dtype, (len(elements),), elements, draw(st.booleans()))


@cache
def _elements_of(name: str) -> st.SearchStrategy[list[str]]:
    dtype = DTYPES[name]
    arbitrary = st.integers(0, pattern_count(dtype) - 1).map(lambda bits: element(dtype, bits))
    return st.lists(st.sampled_from(corner_elements(dtype)) | arbitrary, min_size=1, max_size=9)


@st.composite
def views(draw: st.DrawFn, *, broadcast: bool = True) -> Native:
    """Draw a framework's own arrays, each with one to three views taken in turn."""
    dtype, shape = draw(_among(NUMERIC)), draw(shapes(max_rank=4, min_extent=2))
    case = Native(dtype, shape, legacy=draw(st.booleans()))
    for _ in range(draw(st.integers(1, 3))):
        shape = case.viewed(np.empty(case.shape, "uint8")).shape
        widens = broadcast and math.prod(shape) * 3 ** shape.count(1) <= _MOST_ELEMENTS
        if shape or widens:
            case = replace(case, views=(*case.views, draw(_views_of(shape, widens))))
    return case


def _index(drawn: Any) -> View:
    items = drawn if isinstance(drawn, tuple) else (drawn,)
    return "index", tuple(i if isinstance(i, int) else (i.start, i.stop, i.step) for i in items)


@lru_cache(1024)
def _views_of(shape: Shape, broadcast: bool) -> st.SearchStrategy[View]:
    wider = st.just(("broadcast", (2, *(extent if extent != 1 else 3 for extent in shape))))
    if not shape:
        return wider
    indexes = npst.basic_indices(shape, allow_ellipsis=False).map(_index)
    orders = st.tuples(st.just("permute"), _permutations(len(shape)).map(tuple))
    return indexes | orders | wider if broadcast else indexes | orders


def programs(
    verbs: Sequence[str], start: Callable[[], Sequence[Program]]
) -> st.SearchStrategy[Case]:
    """Draw instructions for the arrays that the fixed programs start from."""
    steps = st.tuples(st.sampled_from(verbs), st.integers(0, 5), st.integers(0, 5))
    return st.builds(
        lambda case, steps: replace(case, steps=tuple(steps)),
        st.sampled_from(start()),
        st.lists(steps, min_size=2, max_size=12),
    )


def races(writers: Sequence[str], readers: Sequence[str]) -> st.SearchStrategy[Streams]:
    """Draw exchanges between a stream that writes and one that reads."""
    lengths = st.integers(1, 64) | st.integers(6, 17).map(lambda power: 2**power + 1)
    return st.builds(
        Streams,
        st.sampled_from(("float32", "int32", "int64", "float64")),
        st.tuples(lengths),
        writer=st.sampled_from(writers),
        reader=st.sampled_from(readers),
        before=st.lists(st.sampled_from(PRELUDES), max_size=4).map(tuple),
    ).filter(lambda case: case.writer != case.reader or case.writer == "side")
