"""Tells which library an object is from, including the objects that are no library's."""

from __future__ import annotations

import array
import mmap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from dlconform.dtypes import NAMES
from dlconform.reference.consumers import host_elements_of, managed_in
from dlconform.reference.structs import capsule_name
from dlconform.watching.diversion import find
from dlconform.watching.library import Library, Part, part_of

_PROTOCOLS = "__dlpack__", "__array__", "__array_interface__", "__cuda_array_interface__"
#: Classes may be made without end, so no more than this many are remembered.
_MOST_CLASSES = 4096


class Bytes(Library):
    """Stands for Python's own buffers."""

    name = "bytes"

    def values(self, x: Any) -> Sequence[np.ndarray]:
        return [np.asarray(memoryview(x))]

    def is_read_only(self, x: Any) -> bool:
        return memoryview(x).readonly

    def keeper(self, x: Any) -> Any:
        return x.obj if isinstance(x, memoryview) else x

    def holds(self, keeper: Any, address: int) -> bool:
        start, _, size = self.parts(keeper)[0]
        return start <= address < start + size


class Capsules(Library):
    """Stands for DLPack capsules that nothing has consumed yet."""

    name = "a capsule"

    def values(self, x: Any) -> Sequence[np.ndarray]:
        if not capsule_name(x).startswith(b"dltensor"):
            raise ValueError("the capsule is used, or holds no tensor")
        return [host_elements_of(managed_in(x).dl_tensor)]

    def parts(self, x: Any) -> Sequence[Part]:
        address, _, size = part_of(self.values(x)[0])
        tensor = managed_in(x).dl_tensor
        return [(address, NAMES[tensor.code, tensor.bits, tensor.lanes], size)]

    def is_read_only(self, x: Any) -> bool:
        return bool(getattr(managed_in(x), "flags", 0) & 1)


class Unlisted(Library):
    """Stands for a library of which nothing is known. To look at its array might load it again."""

    def __init__(self, name: str) -> None:
        self.name = name

    def values(self, x: Any) -> Sequence[np.ndarray]:
        return []


BYTES, CAPSULES = Bytes(), Capsules()


class LibraryByClass(dict[type, Library | None]):
    """Gives the library of an array's class, and None for a class that is no array's."""

    def __init__(self) -> None:
        self._listed: list[tuple[tuple[type, ...], Library]] = [
            ((bytes, bytearray, memoryview, mmap.mmap, array.array), BYTES)
        ]

    def add(self, library: Library) -> tuple[type, ...]:
        """Learn of a library that has been imported, and return the classes of its arrays."""
        classes = tuple(filter(None, map(find, library.arrays)))
        self._listed.insert(0, (classes, library))
        self.clear()
        return classes

    def __missing__(self, kind: type) -> Library | None:
        bases = set(kind.__mro__)
        found = next((each for classes, each in self._listed if bases.intersection(classes)), None)
        if found is None and kind.__name__ == "PyCapsule":
            found = CAPSULES
        elif found is None and any(name in vars(base) for base in bases for name in _PROTOCOLS):
            found = Unlisted(str(kind.__module__).partition(".")[0])
        if len(self) >= _MOST_CLASSES:
            self.clear()
        self[kind] = found
        return found

    def leaves(self, nest: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, Any]]:
        """Yield each array in dicts, lists and tuples, with the keys that lead to it."""
        if self[type(nest)]:
            yield path, nest
        elif isinstance(nest, dict):
            for key, value in dict.items(nest):
                yield from self.leaves(value, (*path, key))
        elif isinstance(nest, tuple) or (type(nest) is list and nest and self._may_nest(nest[0])):
            for index, value in enumerate(nest):
                yield from self.leaves(value, (*path, index))

    def _may_nest(self, first: Any) -> bool:
        """Say whether a list is worth a search. One of plain numbers or strings may be long."""
        while type(first) is list and first:
            first = first[0]
        return not isinstance(first, int | float | str | np.generic)
