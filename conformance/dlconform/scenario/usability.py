"""Judges an exception that comes from using an import which the framework has accepted."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlconform.adapter import Adapter, implements
from dlconform.dtypes import DTYPES
from dlconform.scenario.faults import Fault, Symptom

#: The adapter's methods that only use an array, each with the words for that use.
USES = {
    "wait": "waited for",
    "dtype": "asked for its dtype",
    "shape": "asked for its shape",
    "read": "read",
    "read_bits": "read",
    "compute": "computed on",
}
#: The marks of the other methods that take one array and make no exchange.
OPERATION_MARKS = ("computes", "only-reads", "in-place", "out-of-place")
_LARGEST_TWIN = 2**22
#: For each trait of a layout, the adapter's method and the argument that give it to a matrix.
_VIEWS = {
    "permuted": ("permute", (1, 0)),
    "stepped": ("index", (slice(None), slice(None, 4, 2))),
    "negative-strides": ("index", (slice(None), slice(None, None, -1))),
    "broadcast": ("broadcast", (2, 4, 6)),
}


def unusable(use: str) -> Fault:
    """Return the fault of an import that raises an exception at this use."""
    summary = f"an import is accepted, but raises an exception when it is {use}"
    return Fault("unusable", summary, symptom=Symptom.UNUSABLE)


@dataclass(frozen=True)
class AcceptedImport:
    """What is needed to build an array of the framework's own that is like an import."""

    dtype: str
    traits: frozenset[str]
    #: Whether the variable holds the result of a computation on the import, which may be lazy.
    computed: bool = False

    def twin_works(self, adapter: Adapter, method: str, imported: Any) -> bool:
        """Say whether `method` works on such arrays, so that only the import is at fault."""
        if not implements(adapter, "make"):
            return True
        try:
            for twin in self._twins(adapter, _shape_of(adapter, imported)):
                getattr(adapter, method)(adapter.compute(twin) if self.computed else twin)
        except BaseException:  # A panic in Rust is no `Exception`.
            return False
        return True

    def try_on_twins(
        self,
        name: str,
        method: str,
        shape: tuple[int, ...],
        adapters: Mapping[str, Adapter],
        announce: Callable[[str], None],
    ) -> None:
        """Run a method on such arrays in a worker, to see whether it dies with no exchange."""
        adapter = adapters[name]
        with suppress(BaseException):
            for twin in self._twins(
                adapter, shape if math.prod(shape) <= _LARGEST_TWIN else (2, 3)
            ):
                announce(method)
                with suppress(BaseException):
                    getattr(adapter, method)(twin)

    def _twins(self, adapter: Adapter, shape: tuple[int, ...]) -> list[Any]:
        """Make a compact array, and a view with each of the traits that the library can give."""
        twins = [self._ones(adapter, shape)]
        for view, argument in (_VIEWS[trait] for trait in self.traits & _VIEWS.keys()):
            with suppress(Exception):
                twins.append(getattr(adapter, view)(self._ones(adapter, (4, 6)), argument))
        return twins

    def _ones(self, adapter: Adapter, shape: tuple[int, ...]) -> Any:
        dtype = DTYPES[self.dtype]
        values = np.ones(shape, dtype.storage)
        return adapter.make_bits(values, dtype.name) if dtype.exotic else adapter.make(values)


def _shape_of(adapter: Adapter, imported: Any) -> tuple[int, ...]:
    try:
        shape = adapter.shape(imported)
    except Exception:
        return 2, 3
    return shape if math.prod(shape) <= _LARGEST_TWIN else (2, 3)
