"""Writes the code that makes each array for which a run records an answer, in a worker."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from dlconform.adapter import Adapter, implements, marks_of
from dlconform.arrays.layouts import ALIGNMENT
from dlconform.diagnosis.exports import DESCRIBING, open_export
from dlconform.diagnosis.model import ARRAY_METHOD
from dlconform.diagnosis.recipes import Recipe
from dlconform.dtypes import DTYPES, NUMERIC
from dlconform.reference.memory import first_at
from dlconform.system.isolation import Isolation

#: The ordinary array is tried in each of these.
_EVERY_DTYPE = (*NUMERIC, "bfloat16", "float8_e4m3fn", "float8_e5m2")
#: Any other is tried in the first two of these that it can have.
_FEW_DTYPES = "float32", "int64", "uint8"
#: Shapes come in twos. A fix must work for the second too, so that it suits no shape alone.
_VECTORS, _MATRICES = ((6,), (9,)), ((3, 2), (5, 3))

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class _Form:
    name: str
    #: The first of these that the producer can make is taken.
    shapes: tuple[Shapes, ...] = (_VECTORS, _MATRICES)
    #: The adapter's method that it needs, and the expression that derives it from `x`.
    needs: str = ""
    derive: str = ""
    #: The adapter's method that makes `x`.
    maker: str = "make"


_FORMS = (
    _Form("compact"),
    _Form("two-dim", (_MATRICES,)),
    _Form("read-only", needs="freeze"),
    _Form("offset", needs="index", derive="x[1:]"),
    _Form("stepped", needs="index", derive="x[::2]"),
    _Form("negative-strides", needs="index", derive="x[::-1]"),
    _Form("permuted", (_MATRICES,), "permute", "adapter.permute(x, (1, 0))"),
    _Form("broadcast", (_VECTORS,), "broadcast", "adapter.broadcast(x, (2, *x.shape))"),
    _Form("zero-dim", (((),),)),
    _Form("empty", (((0,),), ((0, 3),))),
)


@dataclass(frozen=True)
class Sample:
    """One array that a producer can make."""

    form: str
    dtype: str
    is_everyday: bool
    #: Source that defines `make()`, for each shape. The answer is about the first.
    sources: list[str]
    #: For each shape, how far past a 64-byte boundary it was seen to start: at worst, and at best.
    offsets: list[list[int]]


def samples_of(
    adapter: Adapter, isolation: Isolation, ranks: Collection[int] | None
) -> list[Sample]:
    """List the arrays that the producer can make, by making each. `ranks` limits their shapes."""
    limits = [each for each in (ranks, adapter.ranks) if each is not None]
    everyday = [_Form(name, maker=name) for name, mark in marks_of(adapter) if mark == "everyday"]
    samples: list[Sample] = []
    for form in (*_FORMS, *everyday):
        if not form.needs or implements(adapter, form.needs):
            is_ordinary = form is _FORMS[0]
            shapes = tuple(s for s in form.shapes if all(len(s[0]) in each for each in limits))
            dtypes = _EVERY_DTYPE if is_ordinary else _FEW_DTYPES
            made = _made(adapter, isolation, replace(form, shapes=shapes), dtypes)
            samples += made if is_ordinary else islice(made, 2)
    return samples


def _made(
    adapter: Adapter, isolation: Isolation, form: _Form, dtypes: tuple[str, ...]
) -> Iterator[Sample]:
    for dtype in dtypes:
        for shapes in form.shapes:
            if sources := isolation.attempt(partial(_sources, adapter, form, dtype, shapes)):
                offsets = [isolation.attempt(partial(_offsets, each)) or [] for each in sources]
                yield Sample(form.name, dtype, form.maker != "make", sources, offsets)
                break


def _sources(adapter: Adapter, form: _Form, dtype: str, shapes: Shapes) -> list[str]:
    """Write the code for each shape. Give none if the library makes something else of it."""
    sources = [_recipe(form, dtype, shape).source(adapter) for shape in shapes]
    plain = _recipe(_FORMS[0], dtype, shapes[0]).source(adapter)
    x, *_ = (maker(each)() for each in (plain, *sources))
    return sources if (adapter.dtype(x), adapter.shape(x)) == (dtype, shapes[0]) else []


def _recipe(form: _Form, dtype: str, shape: tuple[int, ...]) -> Recipe:
    made = f"adapter.{form.maker}(values)"
    if DTYPES[dtype].exotic:
        made = f"adapter.make_bits(values, {dtype!r})"
    start = Recipe((f"values = {_values(dtype, shape)}",), made, signature="make()")
    if form.needs == "freeze":
        return start.then(f"x = {made}", "adapter.freeze(x)", call="x")
    return start.then(f"x = {made}", call=form.derive) if form.derive else start


def _values(dtype: str, shape: tuple[int, ...]) -> str:
    """Write values that no narrower dtype holds, and integers that no float of their width does."""
    count, storage = f"np.arange(1, {int(np.prod(shape)) + 1})", DTYPES[dtype].storage
    if DTYPES[dtype].exotic:  # These bit patterns are ordinary numbers in each such type.
        numbers = f"({count} + {0x3C << DTYPES[dtype].bits - 8}).astype({storage!r})"
    elif np.dtype(dtype).kind in "iu":
        numbers = f"(np.iinfo({dtype!r}).max - {count}.astype({dtype!r}))"
    else:
        formula = {"b": "% 3 == 0", "c": "* (1 + 2j) / 7"}.get(np.dtype(dtype).kind, "/ 7")
        numbers = f"({count} {formula}).astype({dtype!r})"
    return numbers if len(shape) == 1 else f"{numbers}.reshape({shape})"


def maker(source: str, offset: int | None = None) -> Callable[[], Any]:
    """Return the function that this source defines. With `offset`, its arrays start there."""
    names: dict[str, Any] = {}
    exec(source, names)
    make: Callable[[], Any] = names["make"]
    return make if offset is None else partial(first_at, offset, make, _address)


def _offsets(source: str) -> list[int]:
    make, kept, seen = maker(source), list[object](), set()
    for count in range(32):
        kept += np.empty(1024 + 8 * count, "uint8"), (x := make())
        seen.add(_address(x) % ALIGNMENT)
    by_alignment = {math.gcd(offset, ALIGNMENT): offset for offset in seen}
    return list(dict.fromkeys(by_alignment[pick(by_alignment)] for pick in (min, max)))


def _address(x: Any) -> int:
    """Return where the array's own memory starts. Raise if each export is a new copy."""
    for protocol in (*DESCRIBING, ARRAY_METHOD):
        with suppress(Exception):
            one, other = open_export(x, protocol), open_export(x, protocol)
            if one.export.address == other.export.address:
                return one.export.address
    raise LookupError("the array exports no memory of its own")
