"""Hypothesis strategies for cases. Only the generating process imports this module."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from hypothesis import strategies as st

from dlconform.cases.layouts import ALIGNMENT, Shape, packed
from dlconform.cases.model import PRELUDES, Case, Native, Program, Streams, Tensor, View
from dlconform.cases.values import corner_elements, element, pattern_count
from dlconform.dtypes import ARITHMETIC, DTYPES

MAX_ELEMENTS = 240

#: The steps along an axis that each feature allows, besides 1.
_STEPS = {"stepped": (2, 3), "negative-strides": (-1,), "broadcast": (0,)}


# Building and validating a strategy costs more than drawing from it, so all are cached.
_among = cache(st.sampled_from)


@cache
def _permutations(rank: int) -> st.SearchStrategy[list[int]]:
    return st.permutations(range(rank))


@cache
@st.composite
def shapes(draw: st.DrawFn, *, min_rank: int = 1, max_rank: int = 6, min_extent: int = 1) -> Shape:
    shape: list[int] = []
    room = MAX_ELEMENTS
    for left in reversed(range(draw(st.integers(min_rank, max_rank)))):
        longest = min(room // min_extent**left, 17 if left < 2 else 4)
        shape.append(draw(st.integers(min_extent, max(min_extent, longest))))
        room //= shape[-1]
    return tuple(shape)


def plain_cases(kind: type[Case], dtypes: Sequence[str] = ARITHMETIC) -> st.SearchStrategy[Case]:
    return st.builds(kind, st.sampled_from(dtypes), shapes(max_rank=4), legacy=st.booleans())


@cache
@st.composite
def tensors(draw: st.DrawFn, features: frozenset[str]) -> Tensor:
    """Draw tensors that may have these features and have no other."""
    dtype = draw(_among(ARITHMETIC))
    itemsize = DTYPES[dtype].itemsize
    min_rank = 2 if "permuted" in features else 1
    shape = () if "zero-dim" in features else draw(shapes(min_rank=min_rank))
    axes = range(len(shape))
    order = draw(_permutations(len(shape))) if "permuted" in features else axes
    choices = (1, *(step for feature in sorted(features) for step in _STEPS.get(feature, ())))
    strides = packed(shape, order, [draw(_among(choices)) for _ in axes])
    case = Tensor(dtype, shape, legacy=draw(st.booleans()), strides=strides)
    if shape and features & {"size-one-strides", "empty"}:
        axis = draw(_among(axes))
        shape = (*shape[:axis], 0 if "empty" in features else 1, *shape[axis + 1 :])
        strides = strides if features & {"permuted", *_STEPS} else packed(shape)
        strides = (*strides[:axis], draw(st.integers(-9, 99)), *strides[axis + 1 :])
        case = replace(case, shape=shape, strides=strides)
    if "byte-offset" in features:
        unit = itemsize if "misaligned" in features else ALIGNMENT
        case = replace(case, byte_offset=unit * draw(st.integers(1, 20)))
    elif "misaligned" in features:
        case = replace(case, misalignment=itemsize * draw(st.integers(1, 255 // itemsize)))
    if not case.size and not case.byte_offset and draw(st.booleans()):
        case = replace(case, misalignment=0, null=("data",))
    if "null-strides" in features and case.steps == packed(case.shape) and draw(st.booleans()):
        case = replace(case, null=(*case.null, "strides"))
    return case


def tensors_with(trait: str) -> st.SearchStrategy[Tensor]:
    return tensors(frozenset({trait})).filter(lambda case: case.traits == {trait})


def mixed_tensors(features: Sequence[str]) -> st.SearchStrategy[Tensor]:
    return st.frozensets(st.sampled_from(features), min_size=1, max_size=4).flatmap(tensors)


@st.composite
def bit_patterns(draw: st.DrawFn, kind: type[Case], dtypes: tuple[str, ...]) -> Case:
    dtype = draw(_among(dtypes))
    elements = tuple(draw(_elements_of(dtype)))
    return kind(dtype, (len(elements),), elements, draw(st.booleans()))


@cache
def _elements_of(name: str) -> st.SearchStrategy[list[str]]:
    dtype = DTYPES[name]
    arbitrary = st.integers(0, pattern_count(dtype) - 1).map(lambda bits: element(dtype, bits))
    return st.lists(st.sampled_from(corner_elements(dtype)) | arbitrary, min_size=1, max_size=9)


@st.composite
def views(draw: st.DrawFn) -> Native:
    dtype, shape = draw(_among(ARITHMETIC)), draw(shapes(max_rank=4, min_extent=2))
    case = Native(dtype, shape, legacy=draw(st.booleans()))
    for _ in range(draw(st.integers(1, 3))):
        shape = case.viewed(np.empty(case.shape)).shape
        case = replace(case, views=(*case.views, draw(_views_of(shape))))
    return case


@cache
def _subscripts(extent: int) -> st.SearchStrategy[Any]:
    bounds = st.none() | st.integers(0, extent)
    slices = st.tuples(bounds, st.none(), st.sampled_from((None, 2, 3, -1, -2)))
    return slices | st.integers(0, extent - 1) if extent else slices


@cache
def _orders(rank: int) -> st.SearchStrategy[View]:
    return st.tuples(st.just("permute"), _permutations(rank).map(tuple))


@cache
def _views_of(shape: Shape) -> st.SearchStrategy[View]:
    indexes = st.tuples(st.just("index"), st.tuples(*map(_subscripts, shape)))
    wider = st.just(("broadcast", (2, *(extent if extent != 1 else 3 for extent in shape))))
    return indexes | _orders(len(shape)) | wider if shape else wider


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
    lengths = st.integers(1, 64) | st.integers(6, 17).map(lambda power: 2**power + 1)
    return st.builds(
        Streams,
        st.sampled_from(("float32", "int32", "int64", "float64")),
        st.tuples(lengths),
        writer=st.sampled_from(writers),
        reader=st.sampled_from(readers),
        before=st.lists(st.sampled_from(PRELUDES), max_size=4).map(tuple),
    ).filter(lambda case: case.writer != case.reader or case.writer == "side")
