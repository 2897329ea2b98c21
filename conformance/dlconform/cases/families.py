"""The families of cases from which rules choose, by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from dlconform.cases import sweeps
from dlconform.cases.model import STREAM_KINDS, Case, Native, Tensor
from dlconform.dtypes import ARITHMETIC, DTYPES, SUB_BYTE, WHOLE_BYTE


@dataclass(frozen=True)
class Family:
    description: str
    sweep: Callable[[], Iterable[Case]]
    #: Picks a strategy from the `strategies` module, which workers cannot import.
    strategy: Callable[[Any], Any] | None = None
    #: What a case must keep when it is shrunk.
    trait: str | None = None
    #: False where the size is the point of the case.
    shrinks: bool = True


def _layout(trait: str, description: str, sweep: Callable[[], Iterable[Case]]) -> Family:
    return Family(description, sweep, lambda s: s.tensors_with(trait), trait)


def _plain(description: str, kind: type[Case], dtypes: tuple[str, ...] = ARITHMETIC) -> Family:
    return Family(
        description, partial(sweeps.plain, kind, dtypes), lambda s: s.plain_cases(kind, dtypes)
    )


def _bits(description: str, kind: type[Case], dtypes: tuple[str, ...]) -> Family:
    sweep = partial(sweeps.bit_patterns, kind, dtypes)
    return Family(description, sweep, lambda s: s.bit_patterns(kind, dtypes))


def _fixed(description: str, sweep: Callable[..., Iterable[Case]], *args: Any) -> Family:
    return Family(description, partial(sweep, *args), shrinks=False)


def _races(description: str, writers: tuple[str, ...], readers: tuple[str, ...]) -> Family:
    sweep = partial(sweeps.races, writers, readers)
    return Family(f"races {description}", sweep, lambda s: s.races(writers, readers))


#: One family for each feature of a layout, named after the feature and its import rule.
LAYOUTS = {
    "compact": Family(
        "row-major tensors, with explicit and with NULL strides",
        sweeps.compact,
        lambda s: s.tensors(frozenset({"null-strides"})),
    ),
    **{
        trait: _layout(trait, description, sweep)
        for trait, description, sweep in (
            ("size-one-strides", "odd strides on axes of length 1", sweeps.size_one_strides),
            ("permuted", "every order of axes to rank 4, and others to rank 6", sweeps.permuted),
            ("stepped", "gaps between elements and between rows", sweeps.stepped),
            ("negative-strides", "reversed axes", partial(sweeps.stepped_by, -1)),
            ("broadcast", "zero and overlapping strides", sweeps.broadcast),
            ("byte-offset", "offsets that are multiples of 64 bytes", sweeps.byte_offsets),
            ("misaligned", "pointers aligned to the element but not 64 bytes", sweeps.misaligned),
            ("zero-dim", "0-d tensors, with and without shape and strides", sweeps.zero_dim),
            ("empty", "empty tensors, with any strides, with and without data", sweeps.empty),
        )
    },
}

_ANY_FEATURE = (*list(LAYOUTS)[1:], "null-strides")
_DISJOINT = ("permuted", "stepped", "negative-strides", "byte-offset", "size-one-strides")
_LIFETIME_VERBS = ("pass", "view", "export", "offer", "drop", "drop", "collect")
_WRITE_VERBS = ("pass", "view", "export", "write", "write", "write", "drop")

FAMILIES = {
    # Tensors that the reference lends.
    **LAYOUTS,
    "tensors": _plain("aligned row-major tensors", Tensor),
    "one-tensor": _fixed("one small tensor in each kind of capsule", sweeps.single, Tensor),
    "one-vector": _fixed("a short vector in each kind of capsule", sweeps.single, Tensor, (4,)),
    "bytes": _fixed("one page of bytes", sweeps.single, Tensor, (4096,), "uint8"),
    "mixed": Family(
        "combinations of layout features, ranks 0 to 6",
        lambda: [*sweeps.plain(Tensor), *sweeps.mixed(), *sweeps.empty()[:3]],
        lambda s: s.mixed_tensors(_ANY_FEATURE),
    ),
    "strided": Family(
        "layouts that address no element twice",
        sweeps.strided,
        lambda s: s.mixed_tensors(_DISJOINT),
    ),
    "at-guard-page": Family("tensors whose last byte is a page's last", sweeps.at_guard_page),
    "high-rank": Family("ranks from 7 to 300", sweeps.high_rank, shrinks=False),
    "large": _fixed("extents, strides and offsets past 2^31 and 2^32", sweeps.large),
    "tensor-bits": _bits("corner and arbitrary bit patterns of each dtype", Tensor, WHOLE_BYTE),
    "wide-values": _fixed("values that need the full width of their dtype", sweeps.wide_values),
    # Arrays that the framework makes.
    "arrays": _plain("plain arrays", Native),
    "one-array": _fixed("one small array in each kind of capsule", sweeps.single, Native),
    "matrices": Family(
        "a matrix and a row", lambda: [*sweeps.single(Native), Native(shape=(1, 3))]
    ),
    "complex-arrays": _plain("plain complex arrays", Native, ("complex64", "complex128")),
    "empty-arrays": Family(
        "empty arrays and views",
        lambda: [c for c in sweeps.views() if "empty" in c.traits],
        trait="empty",
    ),
    "views": Family(
        "sliced, stepped, reversed, permuted, broadcast, offset, 0-d and empty views",
        sweeps.views,
        lambda s: s.views(),
    ),
    "allocations": _fixed("arrays from 4 KiB to 4 MiB", sweeps.allocations),
    "megabyte": _fixed("an array of 1 MiB", sweeps.single, Native, (2**18,)),
    "every-dtype": Family("a plain array of each dtype", partial(sweeps.plain, Native, [*DTYPES])),
    "array-bits": _bits("corner and arbitrary bit patterns of each dtype", Native, WHOLE_BYTE),
    "sub-byte": _bits("bit patterns of the 4- and 6-bit dtypes", Native, SUB_BYTE),
    # Programs over several frameworks.
    "lifetimes": Family(
        "programs that pass, view, export, drop and collect",
        sweeps.lifetimes,
        lambda s: s.programs(_LIFETIME_VERBS, lambda: list(sweeps.lifetimes())),
    ),
    "writes": Family(
        "programs that pass, view, export, write and drop",
        sweeps.writes,
        lambda s: s.programs(_WRITE_VERBS, lambda: list(sweeps.writes())),
    ),
    # Work on two streams.
    "races": _races("between any two streams, at any size", STREAM_KINDS, STREAM_KINDS),
    "side-reader": _races("from any stream to a side stream", STREAM_KINDS, ("side",)),
    "side-writer": _races("from a side stream to a default one", ("side",), STREAM_KINDS[1:]),
}
