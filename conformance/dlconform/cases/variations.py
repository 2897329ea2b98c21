"""The cases that repeat one call with its arrays laid out in other ways."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations, permutations, product

from dlconform.cases import calls
from dlconform.cases.examples import ExampleArray
from dlconform.cases.families import Family
from dlconform.cases.model import ARGUMENT, Case, Placed, Variation

#: The views that NumPy and most frameworks can take. "First" and "last" mean in memory.
STEPPED, WIDELY_STEPPED = "stepped", "stepped by 3"
SKIPPED_ROWS, PADDED_ROWS = "every second row", "rows with gaps between them"
TRANSPOSED, ROTATED = "transposed in memory", "axes rotated in memory"
REVERSED, FIRST_REVERSED, LAST_REVERSED = "reversed", "first axis reversed", "last axis reversed"
OFFSET, BROADCAST = "a later part of a larger array", "broadcast"
#: Where the data starts: one element, 16 bytes or one byte past a 256-byte boundary.
MISALIGNED, MALLOC_ALIGNED = "misaligned", "misaligned by 16 bytes"
UNALIGNED = "misaligned by 1 byte"
#: What only NumPy's arrays and the buffer protocol can state.
SWAPPED, FIELD = "byte-swapped", "a field of a packed record"
ALIGNED_FIELD = "a field of an aligned record"
READ_ONLY = "read-only"
#: What only a DLPack tensor can have.
BYTE_OFFSET, NULL_STRIDES = "with a byte_offset", "with NULL strides"
#: This goes before the name of the adapter's method that gives a lazy view.
LAZY = "a lazy view: "

#: The option that lays an argument in pages which show any write, even one that is undone.
WATCHED = "in watched pages"
#: The option that passes the memory of the argument with this number, from 1, as an output too.
OVERLAPS, AS_A_VIEW = "is the memory of argument", "as another view"
#: The option that passes the same values in another dtype.
RECAST = "as dtype"

Layout = tuple[str, ...]

_BASIC = (STEPPED, TRANSPOSED, REVERSED, SWAPPED)
_COMBINED: tuple[Layout, ...] = (
    *((TRANSPOSED, STEPPED), (TRANSPOSED, PADDED_ROWS), (TRANSPOSED, REVERSED)),
    *((STEPPED, REVERSED), (STEPPED, MISALIGNED), (STEPPED, READ_ONLY), (STEPPED, BYTE_OFFSET)),
    *((SWAPPED, STEPPED), (SWAPPED, TRANSPOSED), (SWAPPED, UNALIGNED)),
    (TRANSPOSED, STEPPED, REVERSED),
)
_FEATURES = {
    **dict.fromkeys((STEPPED, WIDELY_STEPPED, SKIPPED_ROWS, PADDED_ROWS), ("stepped",)),
    **dict.fromkeys((TRANSPOSED, ROTATED), ("permuted",)),
    **dict.fromkeys((REVERSED, FIRST_REVERSED, LAST_REVERSED), ("negative-strides", "misaligned")),
    **dict.fromkeys((OFFSET, MISALIGNED, MALLOC_ALIGNED, UNALIGNED), ("misaligned",)),
    BROADCAST: ("broadcast",),
    BYTE_OFFSET: ("byte-offset", "misaligned"),
    NULL_STRIDES: ("null-strides",),
}
#: With more arrays than this, only the first are varied alone, and all of them together.
_MOST_ALONE = 12


@dataclass(frozen=True)
class Variations:
    """Lists the cases of one call, by one route."""

    #: The call with every array as it is in the example.
    plain: Variation
    arrays: Sequence[ExampleArray]
    #: Whether the route passes DLPack tensors.
    by_dlpack: bool = False
    #: Whether only the commonest layouts are wanted, since the call is slow or one of many.
    brief: bool = False

    def layouts_of(self, at: int) -> list[str]:
        """List the ways in which one array can lie, each of which differs from the example's."""
        return self._layouts[at]

    @cached_property
    def _layouts(self) -> list[list[str]]:
        return [self._possible(at) for at in range(len(self.arrays))]

    def _possible(self, at: int) -> list[str]:
        array = self.arrays[at]
        rank, long = len(array.shape), sum(extent > 1 for extent in array.shape)
        strided = array.is_numeric and not array.library and not self.by_dlpack
        may_be_written = self.plain.scratch or at in self.plain.written
        possible = {
            **dict.fromkeys((STEPPED, REVERSED), rank > 0),
            TRANSPOSED: long > 1,
            SWAPPED: (strided or array.kind in "MmUV") and array.itemsize > 1,
            **dict.fromkeys((WIDELY_STEPPED, OFFSET), long > 0),
            **dict.fromkeys((SKIPPED_ROWS, PADDED_ROWS), rank > 1 and long > 0),
            **dict.fromkeys((FIRST_REVERSED, LAST_REVERSED), long > 1),
            ROTATED: long > 2,
            BROADCAST: array.repeats and not may_be_written,
            **dict.fromkeys((MISALIGNED, MALLOC_ALIGNED), array.is_numeric),
            UNALIGNED: strided and array.itemsize > 1,
            FIELD: strided and long > 0,
            ALIGNED_FIELD: strided and long > 0 and array.kind == "c",
            READ_ONLY: not array.library and not may_be_written,
            **dict.fromkeys((BYTE_OFFSET, NULL_STRIDES), self.by_dlpack and rank > 0),
            **{LAZY + name: array.kind in "fc" for name in array.lazy_views},
        }
        return [name for name, applies in possible.items() if applies and 0 not in array.shape]

    @property
    def _places(self) -> Sequence[int]:
        return self.plain.offered or range(len(self.arrays))

    @property
    def _numeric(self) -> list[int]:
        places = (at for at in self._places if self.arrays[at].is_numeric)
        return [at for at in places if 0 not in self.arrays[at].shape][:_MOST_ALONE]

    def _laid(self, layouts: dict[int, Layout]) -> Variation:
        """Give the call in which these arrays have as much of their layouts as they can."""
        arrays = list(self.plain.arrays)
        for at, layout in layouts.items():
            possible = self.layouts_of(at)
            arrays[at] = arrays[at]._replace(layout=tuple(n for n in layout if n in possible))
        return replace(self.plain, arrays=tuple(arrays))

    def _alone(self, layouts: Iterable[Layout]) -> Iterator[Variation]:
        pairs = product(layouts, self._places[:_MOST_ALONE])
        return (self._laid({at: layout}) for layout, at in pairs)

    def _together(self, layouts: Iterable[Layout]) -> Iterator[Variation]:
        return (self._laid(dict.fromkeys(self._places, layout)) for layout in layouts)

    def _basic(self) -> list[Variation]:
        layouts = [(name,) for name in _BASIC]
        return [self.plain, *self._alone(layouts), *self._together(layouts)]

    def _further(self, cases: Iterable[Variation]) -> list[Variation]:
        """Mark cases that a slow call goes without, so that no later run is held to them."""
        return [] if self.brief else [replace(each, generated=True) for each in cases]

    def every_layout(self) -> list[Variation]:
        """List each layout on each array alone and on all, and then unlike layouts side by side."""
        names = dict.fromkeys(name for at in self._places for name in self.layouts_of(at))
        layouts = [*((name,) for name in names), *_COMBINED]
        mixed = (
            self._laid({first: (one,), second: (other,)})
            for first, second in combinations(self._places[:4], 2)
            for one, other in product(_BASIC[:3], repeat=2)
        )
        legacy = [replace(self.plain, legacy=True)] if self.by_dlpack else []
        further = *self._alone(layouts), *self._together(layouts), *mixed, *legacy
        return [*self._basic(), *self._further(further)]

    def unusual_layouts(self) -> list[Variation]:
        """List what generated cases lack: another byte order, fields of records, lazy views."""
        names = dict.fromkeys(name for at in self._places for name in self.layouts_of(at))
        unusual = (SWAPPED, UNALIGNED, FIELD, ALIGNED_FIELD)
        layouts = [(name,) for name in names if name in unusual or name.startswith(LAZY)]
        return [each for each in (*self._alone(layouts), *self._together(layouts)) if each.traits]

    def watched(self) -> list[Variation]:
        """List each array in pages that show any write."""
        return self._with({WATCHED: "throughout"}, [(), (STEPPED,), (TRANSPOSED,), (SWAPPED,)])

    def writes(self) -> list[Variation]:
        """List the layouts for which a function is likely to have a path of its own."""
        names = PADDED_ROWS, SKIPPED_ROWS, OFFSET, MISALIGNED, UNALIGNED, FIELD
        lazy = (n for at in self._places for n in self.layouts_of(at) if n.startswith(LAZY))
        others = self._alone((name,) for name in (*names, *lazy))
        return [*self._basic(), *self._further([*others, *self.watched()])]

    def _with(self, options: dict[str, str], layouts: Sequence[Layout]) -> list[Variation]:
        return [
            calls.with_options(self._laid({at: layout}), {ARGUMENT: at + 1, **options})
            for layout, at in product(layouts[: 1 if self.brief else None], self._numeric)
        ]

    def at_guard_pages(self) -> list[Variation]:
        """List each array with a guard page just after it, and just before it."""
        after = self._with({calls.GUARD: "after"}, [(), (TRANSPOSED,), (REVERSED,), (STEPPED,)])
        return [*after, *self._with({calls.GUARD: "before"}, [()])]

    def read_only(self) -> list[Variation]:
        """List each array as read-only, by its flag and by its pages too."""
        ways = ({calls.READ_ONLY: how} for how in ("flag", "page protection"))
        cases = (case for way in ways for case in self._with(way, [(), (TRANSPOSED,)]))
        return [c for c in cases if not self.arrays[c.options[ARGUMENT] - 1].library]

    def paths(self) -> list[Variation]:
        """List one case for each path that a function is likely to have."""
        return [self.plain, *self._further(self._together((name,) for name in _BASIC))]

    def as_it_is(self) -> list[Variation]:
        """List the example alone."""
        return [self.plain]

    def overlapping(self) -> list[Variation]:
        """List each output as the very array of an input that is like it, and as a view of that."""
        written, arrays = self.plain.written, self.arrays
        ways: tuple[dict[str, str], ...] = {}, {AS_A_VIEW: "of it"}
        return [
            calls.with_options(self.plain, {ARGUMENT: out + 1, OVERLAPS: at + 1, **way})
            for (out, at), way in product(permutations(self._numeric, 2), ways)
            if out in written and at not in written
            if (arrays[out].dtype, arrays[out].shape) == (arrays[at].dtype, arrays[at].shape)
        ]

    def large_integers(self) -> list[Variation]:
        """List each array of 64-bit integers, compact and stepped."""
        wide = (at for at in self._numeric if self.arrays[at].dtype in ("int64", "uint64"))
        return [
            calls.with_options(self._laid({at: layout}), {ARGUMENT: at + 1})
            for at, layout in product(wide, [(), (STEPPED,)][: 1 if self.brief else 2])
        ]

    def recast(self) -> list[Variation]:
        """List the example, and each of its arrays in the other common dtypes."""
        return [self.plain] + [
            calls.with_options(self.plain, {ARGUMENT: at + 1, RECAST: dtype})
            for at, dtype in product(self._numeric, calls.MAIN_DTYPES[:4])
            if self.arrays[at].dtype in calls.MAIN_DTYPES and dtype != self.arrays[at].dtype
        ]


def features_of(case: Variation) -> set[str]:
    """Name a case's layouts as the rules about frameworks do."""
    return {feature for name in case.traits for feature in _FEATURES.get(name, ())}


def main_feature(layout: str) -> str:
    """Name what is most unusual about a layout, as the rules about frameworks do if they can."""
    return _FEATURES.get(layout, (layout,))[0]


def plain_call(arrays: Sequence[ExampleArray], example: int | None) -> Variation:
    """Give the case in which each array lies as it does in the example."""
    placed = tuple(Placed(each.label, each.dtype, each.shape) for each in arrays)
    return Variation(placed[0].dtype, placed[0].shape, example=example, arrays=placed)


Lister = Callable[[Variations], list[Variation]]

#: For each family of `calls`, the cases that an example gives it.
OF_AN_EXAMPLE: dict[str, Lister] = {
    "call-offers": Variations.as_it_is,
    "call-layouts": Variations.every_layout,
    "call-writes": Variations.writes,
    "call-dtypes": Variations.recast,
    "call-plain": Variations.as_it_is,
    "call-guarded": Variations.at_guard_pages,
    "call-paths": Variations.paths,
    "call-refusals": Variations.paths,
    "call-read-only": Variations.read_only,
}
#: The families that have only such cases, with their descriptions.
_OWN: dict[str, tuple[str, Lister]] = {
    "call-repeats": ("a call, and the same with strided arguments", Variations.paths),
    "call-overlaps": ("each output in the memory of an input", Variations.overlapping),
    "call-integers": ("each array of 64-bit integers", Variations.large_integers),
}
OF_AN_EXAMPLE |= {name: lister for name, (_, lister) in _OWN.items()}
#: The cases that a function gets on top of its generated ones, if it has no example.
WITHOUT_AN_EXAMPLE: dict[str, Lister] = {
    "call-layouts": Variations.unusual_layouts,
    "call-writes": lambda each: [*each.unusual_layouts(), *each.watched()],
    **{name: lister for name, (_, lister) in _OWN.items()},
}


def _for_the_catalogue(lister: Lister) -> list[Case]:
    arrays = [ExampleArray(label, "int64", (6,), "i", 8) for label in "xy"]
    return [*lister(Variations(replace(plain_call(arrays, None), written=(1,)), arrays))]


VARIED_FAMILIES = {
    name: Family(description, partial(_for_the_catalogue, lister))
    for name, (description, lister) in _OWN.items()
}
