"""The families of cases from which rules choose, by name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dlconform.cases import fixed, triples, uses
from dlconform.cases.model import LARGE, STREAM_KINDS, Case, Native, Tensor
from dlconform.cases.spaces import ARRAYS, COMPACT, DISJOINT, TENSORS, VIEWS, Space, brief
from dlconform.dtypes import ARITHMETIC, DTYPES, SUB_BYTE, WHOLE_BYTE


@dataclass(frozen=True)
class Family:
    """A set of cases that rules can name. Some are fixed, and some are generated."""

    description: str
    #: Gives the listed cases, which every profile runs.
    fixed: Callable[[], Iterable[Case]]
    #: Picks a strategy from the `strategies` module, which workers cannot import.
    strategy: Callable[[Any], Any] | None = None
    #: What a case must keep when it is shrunk.
    trait: str | None = None
    #: False where the size is the point of the case.
    shrinks: bool = True
    #: Whether a case spans so much memory that a lawful copy of it exceeds a worker's limit.
    vast: bool = False
    #: The dimensions that every profile runs in all pairs, after the listed cases.
    space: Space | None = None
    #: What the steps of its cases can do, if they are programs.
    verbs: tuple[str, ...] = ()
    #: Which part of a profile's number of generated cases it gets.
    share: float = 1
    #: The listed cases that each of the producer's further sources also makes.
    from_every_source: tuple[Case, ...] = ()


def _layout(trait: str, description: str, listed: Callable[[], Iterable[Case]]) -> Family:
    return Family(description, listed, lambda s: s.tensors_with(trait), trait)


_COMPLEX = ("complex64", "complex128")


def _plain(
    description: str, kind: type[Case], space: Space | None, dtypes: tuple[str, ...] = ARITHMETIC
) -> Family:
    listed = partial(fixed.plain, kind, dtypes)
    return Family(description, listed, lambda s: s.plain_cases(kind, dtypes), space=space)


def _bits(description: str, kind: type[Case], dtypes: tuple[str, ...]) -> Family:
    listed = partial(fixed.bit_patterns, kind, dtypes)
    return Family(description, listed, lambda s: s.bit_patterns(kind, dtypes))


def _fixed(description: str, listed: Callable[..., Iterable[Case]], *args: Any) -> Family:
    return Family(description, partial(listed, *args), shrinks=False)


def _races(description: str, writers: tuple[str, ...], readers: tuple[str, ...]) -> Family:
    listed = partial(fixed.races, writers, readers)
    return Family(f"races {description}", listed, lambda s: s.races(writers, readers))


#: One family for each feature of a layout, named after the feature and its import rule.
LAYOUTS = {
    "compact": Family(
        "row-major tensors, with explicit and with NULL strides",
        fixed.compact,
        lambda s: s.tensors(frozenset({"null-strides"})),
        space=COMPACT,
    ),
    **{
        trait: _layout(trait, description, listed)
        for trait, description, listed in (
            ("size-one-strides", "odd strides on axes of length 1", fixed.size_one_strides),
            ("permuted", "every order of axes to rank 4, and others to rank 6", fixed.permuted),
            ("stepped", "gaps between elements and between rows", fixed.stepped),
            ("negative-strides", "reversed axes", partial(fixed.stepped_by, -1)),
            ("broadcast", "zero and overlapping strides", fixed.broadcast),
            ("byte-offset", "offsets that are multiples of 64 bytes", fixed.byte_offsets),
            ("misaligned", "pointers aligned to the element but not 64 bytes", fixed.misaligned),
            ("zero-dim", "0-d tensors, with and without shape and strides", fixed.zero_dim),
            ("empty", "empty tensors, with any strides, with and without data", fixed.empty),
        )
    },
}

#: The features that DLPack cannot express, and the other protocols can.
BYTEWISE = {
    "unaligned": Family(
        "pointers that lack the alignment of their type",
        fixed.unaligned,
        lambda s: s.unaligned_tensors(),
        "unaligned",
    ),
    "padded": Family(
        "fields of packed records", fixed.padded, lambda s: s.padded_tensors(), "padded"
    ),
}

_KEYWORDS: tuple[dict[str, str], ...] = ({}, fixed.OWN_DEVICE)
_FEW_TENSORS = [Tensor(), Tensor(strides=(1, 2)), Tensor(misalignment=4)]
_FEW_VIEWS = [Native(), Native(views=(("permute", (1, 0)),))]
#: What a pair adds to the one-sided rules is the producer's real objects, so it needs few sizes.
_IN_PAIRS = brief(VIEWS).fixing("legacy", "stepped_axis").only(axes=("wide", "vector", "zero-dim"))
#: Each side has met drawn views and bit patterns alone, so a pair spends its time on combinations.
_MOSTLY_SETTLED = 1 / 4
_BLOCKS = brief(VIEWS, ("medium",)).fixing("dtype", "stepped_axis").only(axes=("wide",))

_ANY_FEATURE = (*list(LAYOUTS)[1:], "null-strides")
_DISJOINT = ("permuted", "stepped", "negative-strides", "byte-offset", "size-one-strides")
_LIFETIME_VERBS = ("pass", "view", "export", "offer", "drop", "drop", "collect", "make")
_WRITE_VERBS = ("pass", "view", "export", "write", "write", "write", "drop", "make")

FAMILIES = {
    # Tensors that the reference lends.
    **LAYOUTS,
    **BYTEWISE,
    "tensors": _plain("aligned row-major tensors", Tensor, COMPACT),
    "copies": Family(
        "tensors of every kind, with and without the `device` keyword",
        lambda: [*fixed.copies(), *triples.with_device(_FEW_TENSORS)],
        lambda s: s.mixed_tensors(_ANY_FEATURE),
        space=TENSORS.only(options=_KEYWORDS),
    ),
    "uncopied": Family(
        "combinations of layout features, with and without the `device` keyword",
        lambda: [
            *fixed.plain(Tensor),
            Tensor(shape=()),
            *fixed.mixed(),
            *triples.with_device(_FEW_TENSORS),
        ],
        lambda s: s.in_any_circumstances(s.mixed_tensors(_ANY_FEATURE)),
        space=TENSORS.only(options=_KEYWORDS),
    ),
    "any-tensor": Family(
        "small and medium tensors in every layout",
        partial(fixed.single, Tensor),
        lambda s: s.mixed_tensors(_DISJOINT),
        space=brief(DISJOINT).fixing("other_thread"),
    ),
    "read-only": Family(
        "read-only tensors in every layout",
        lambda: [Tensor(read_only=True)],
        lambda s: s.read_only(s.mixed_tensors(_ANY_FEATURE)),
        space=TENSORS.only(form=("read-only",)),
    ),
    "one-tensor": _fixed("one small tensor in each kind of capsule", fixed.single, Tensor),
    "plain-tensor": _fixed("one small tensor", lambda: [Tensor()]),
    "plain-vector": _fixed("one short vector", lambda: [Tensor(shape=(4,))]),
    "matrix-and-vector": _fixed(
        "a matrix and a vector, of floats and of bytes",
        lambda: [Tensor(d, shape) for d in ("float32", "uint8") for shape in ((2, 3), (4,))],
    ),
    "wide-elements": _fixed(
        "a matrix and a vector of floats", lambda: [Tensor(), Tensor(shape=(4,))]
    ),
    "real-and-complex": _fixed(
        "a real and a complex vector", lambda: [Tensor(d, (4,)) for d in ("float32", "complex64")]
    ),
    "hard-to-share": _fixed("tensors that a library may have to copy", fixed.hard_to_share),
    "square": _fixed("a square matrix in each kind of capsule", fixed.single, Tensor, (4, 4)),
    "one-vector": _fixed("a short vector in each kind of capsule", fixed.single, Tensor, (4,)),
    "bytes": _fixed("one page of bytes", fixed.single, Tensor, (4096,), "uint8"),
    "mixed": Family(
        "combinations of layout features, ranks 0 to 6",
        lambda: [*fixed.plain(Tensor), *fixed.mixed(), *fixed.empty()[:3]],
        lambda s: s.in_any_circumstances(s.mixed_tensors(_ANY_FEATURE)),
        space=TENSORS,
    ),
    "strided": Family(
        "layouts that address no element twice",
        fixed.strided,
        lambda s: s.mixed_tensors(_DISJOINT),
        space=DISJOINT,
    ),
    "at-guard-page": Family("tensors whose last byte is a page's last", fixed.at_guard_page),
    "high-rank": Family("ranks from 7 to 300", fixed.high_rank, shrinks=False),
    "large": Family(
        "extents, strides and offsets past 2^31 and 2^32", fixed.large, shrinks=False, vast=True
    ),
    "far-elements": Family(
        "a few rows that lie a gigabyte apart", fixed.far_elements, shrinks=False, vast=True
    ),
    "tensor-bits": Family(
        "corner and arbitrary bit patterns of each dtype",
        fixed.lent_bit_patterns,
        lambda s: s.bit_patterns(Tensor, WHOLE_BYTE),
    ),
    "sub-byte-tensors": _fixed(
        "bit patterns of the 4- and 6-bit dtypes", fixed.bit_patterns, Tensor, SUB_BYTE
    ),
    "wide-values": _fixed("values that need the full width of their dtype", fixed.wide_values),
    "operands": Family("each dtype at two alignments, its corner values, and views", uses.operands),
    "nonzero-bools": _fixed("bools whose true bytes are not 1", uses.nonzero_bools),
    "misaligned-bools": _fixed("bools that are not aligned to 64 bytes", uses.misaligned_bools),
    "common-tensors": _fixed("a few tensors of the commonest dtypes", uses.common, Tensor),
    "keyword-tensors": Family("tensors that can be shared, and some that may not", uses.shareable),
    "flagged-tensors": Family("writable and read-only tensors", uses.flagged),
    # Arrays that the framework makes.
    "arrays": _plain("plain arrays", Native, ARRAYS),
    "any-array": Family(
        "small and medium arrays and views from every source",
        partial(fixed.single, Native),
        lambda s: s.views(),
        space=brief(VIEWS).fixing("read_only", "other_thread"),
    ),
    "frozen": Family(
        "arrays and views of every dtype and size, to be made read-only",
        partial(fixed.plain, Native),
        lambda s: s.views(),
        space=replace(VIEWS.fixing("read_only"), sources=False),
    ),
    "writable": Family(
        "arrays and views that address no element twice",
        partial(fixed.plain, Native),
        lambda s: s.views(broadcast=False),
        space=VIEWS.fixing("read_only").only(step=(1, 2, -1, "inner")),
    ),
    "one-array": _fixed("one small array in each kind of capsule", fixed.single, Native),
    "plain-array": _fixed("one small array", lambda: [Native()]),
    "each-layout": _fixed("plain arrays, and one view of each layout", fixed.each_layout),
    "matrices": Family("a matrix and a row", lambda: [*fixed.single(Native), Native(shape=(1, 3))]),
    "complex-arrays": Family(
        "plain complex arrays",
        # Allocators keep small blocks in caches of their own, where they are never poisoned.
        lambda: [*fixed.plain(Native, _COMPLEX), Native("complex64", (17, 259))],
        lambda s: s.plain_cases(Native, _COMPLEX),
    ),
    "complex-array": _fixed(
        "a small and a medium complex array",
        lambda: [Native("complex64", shape) for shape in ((2, 3), (17, 259))],
    ),
    "empty-arrays": Family(
        "empty arrays and views",
        lambda: [c for c in fixed.views() if "empty" in c.traits],
        trait="empty",
    ),
    "views": Family(
        "sliced, stepped, reversed, permuted, broadcast, offset, 0-d and empty views",
        fixed.views,
        lambda s: s.in_any_circumstances(s.views()),
        space=VIEWS,
    ),
    "described-views": Family(
        "small and medium views of every kind, from every source",
        fixed.views,
        lambda s: s.views(),
        space=VIEWS.only(size=("small", "medium")).fixing("other_thread", "legacy"),
    ),
    "copied-views": Family(
        "views of every kind, with and without the `dl_device` keyword",
        lambda: [*fixed.views(), *triples.with_device(_FEW_VIEWS)],
        lambda s: s.in_any_circumstances(s.views()),
        space=VIEWS.only(options=_KEYWORDS),
    ),
    "allocations": Family(
        "arrays from 4 KiB to 4 MiB, and views of arrays from every source",
        fixed.allocations,
        shrinks=False,
        space=_BLOCKS,
    ),
    "megabyte": Family(
        "arrays and views of a megabyte or two, from every source",
        partial(fixed.single, Native, (LARGE,)),
        shrinks=False,
        space=_BLOCKS.only(size=("large",)).fixing("step", "other_thread", "order"),
    ),
    "every-dtype": Family("a plain array of each dtype", partial(fixed.plain, Native, [*DTYPES])),
    "array-bits": _bits("corner and arbitrary bit patterns of each dtype", Native, WHOLE_BYTE),
    "sub-byte": _bits("bit patterns of the 4- and 6-bit dtypes", Native, SUB_BYTE),
    "common-arrays": _fixed("a few arrays of the commonest dtypes", uses.common, Native),
    "keyword-arrays": Family("plain arrays, and views that may not be shared", uses.viewed),
    "several-rows": _fixed("a matrix, a vector and eleven bools", uses.several_rows),
    "everyday-values": _fixed("small values, and an integer that no float holds", uses.everyday),
    # The same in a pair, where they also lie wherever the producer's allocator may put them.
    "placed-arrays": Family(
        "arrays of each dtype and layout, and small and large ones at each alignment",
        fixed.arrays_as_allocated,
        space=_IN_PAIRS.fixing("size", "dtype", "other_thread"),
    ),
    "placed-allocations": Family(
        "arrays of 4 KiB and 1 MiB at each alignment, and arrays from every source",
        partial(fixed.as_allocated, [(1024,), (LARGE,)]),
        shrinks=False,
        space=_BLOCKS.fixing("order", "step", "read_only", "legacy", "other_thread"),
    ),
    "placed-large": _fixed(
        "large arrays, at each alignment and in a wide dtype", fixed.large_as_allocated
    ),
    "placed-array": _fixed("a small array at each alignment", fixed.as_allocated, [(2, 3)]),
    "placed-views": Family(
        "views of every kind, and small and large arrays at each alignment",
        fixed.views_as_allocated,
        lambda s: s.views(),
        space=_IN_PAIRS,
        share=_MOSTLY_SETTLED,
        from_every_source=(uses.AS_MALLOC_GIVES,),
    ),
    "placed-bits": Family(
        "corner and arbitrary bit patterns of each dtype, at two alignments",
        lambda: fixed.also_as_allocated(fixed.bit_patterns(Native, WHOLE_BYTE)),
        lambda s: s.bit_patterns(Native, WHOLE_BYTE),
        share=_MOSTLY_SETTLED,
    ),
    "placed-operands": Family(
        "numbers and bools from every source, at the least alignment that it gives",
        lambda: uses.PLACED_OPERANDS,
        from_every_source=uses.PLACED_OPERANDS,
    ),
    # Programs over several frameworks.
    "lifetimes": Family(
        "programs that pass, view, export, drop and collect",
        fixed.lifetimes,
        lambda s: s.programs(_LIFETIME_VERBS, lambda: list(fixed.lifetimes())),
        verbs=_LIFETIME_VERBS,
    ),
    "writes": Family(
        "programs that pass, view, export, write and drop",
        fixed.writes,
        lambda s: s.programs(_WRITE_VERBS, lambda: list(fixed.writes())),
        verbs=_WRITE_VERBS,
    ),
    # Work on two streams.
    "races": _races("between any two streams, at any size", STREAM_KINDS, STREAM_KINDS),
    "side-reader": _races("from any stream to a side stream", STREAM_KINDS, ("side",)),
    "side-writer": _races("from a side stream to a default one", ("side",), STREAM_KINDS[1:]),
}


def _with_triples(name: str, further: Callable[[], Iterable[Case]]) -> Family:
    family = FAMILIES[name]
    description = f"{family.description}, with any three of rank, strides, offset and capsule"
    return replace(family, description=description, fixed=lambda: [*family.fixed(), *further()])


FAMILIES["tensor-triples"] = _with_triples("mixed", triples.tensors)
FAMILIES["view-triples"] = _with_triples("views", triples.views)
