"""The values of an array, in a form that can be compared whatever library they came from."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from dlconform.dtypes import DTYPES
from dlconform.scenario.text import tidy

#: An array of more bytes than this is never copied by us, and is compared on a sample.
HUGE = 2**29
_SAMPLE = 2**20


@dataclass(frozen=True)
class Elements:
    dtype: str
    #: A type that NumPy lacks is held as its bit patterns.
    array: np.ndarray
    #: How many elements are masked or null. No protocol can say that.
    missing: int = 0

    @classmethod
    def of(cls, array: np.ndarray, dtype: str = "", missing: int = 0) -> Elements:
        dtype = dtype if is_exotic(dtype) else array.dtype.name
        return cls(dtype, array.view(DTYPES[dtype].storage) if is_exotic(dtype) else array, missing)

    def first(self) -> bytes:
        return self.array.flat[:1].tobytes()

    def numbers(self) -> np.ndarray:
        """Give the values themselves, where bit patterns can be decoded."""
        if self.dtype == "bfloat16":
            return np.asarray(self.array.astype("uint32") << 16).view("float32")
        return self.array

    def difference(self, own: Elements) -> str:
        """Say how these differ from an array's own values, in all but the dtype."""
        if self.array.shape != own.array.shape:
            return f"the shape is {self.array.shape}, not {own.array.shape}"
        if own.missing != self.missing:
            return f"masked or null elements ({own.missing}) show as ordinary values"
        pair = (each.array if self.dtype == own.dtype else each.numbers() for each in (self, own))
        found, wanted = (sample(each) if own.array.nbytes > HUGE else each for each in pair)
        unequal = _unequal(found, wanted)
        if not (count := np.count_nonzero(unequal)):
            return ""
        at = np.unravel_index(unequal.argmax(), unequal.shape)
        example = f"{tidy(str(found[at]), 40)} in place of {tidy(str(wanted[at]), 40)}"
        return f"{count} of {unequal.size} values differ, the first being {example}"


def is_exotic(dtype: str) -> bool:
    return dtype in DTYPES and DTYPES[dtype].exotic


def sample(array: np.ndarray) -> np.ndarray:
    """Pick about a million elements at most, among them both ends of every axis."""
    counts = list(array.shape)
    while math.prod(counts) > _SAMPLE:
        counts[counts.index(max(counts))] = (max(counts) + 1) // 2
    if array.size <= _SAMPLE:
        return array
    picks = (np.linspace(0, n - 1, k, dtype=int) for n, k in zip(array.shape, counts, strict=True))
    return array[np.ix_(*picks)]


def without_subnormals(sums: np.ndarray) -> np.ndarray:
    """Flush tiny imaginary parts to zero, as a library's arithmetic may. Adding 1 leaves them."""
    if sums.dtype.kind != "c":
        return sums
    flushed = sums.copy()
    flushed.imag[np.abs(sums.imag) < np.finfo(sums.dtype).smallest_normal] = 0
    return flushed


def _unequal(found: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    kinds = {found.dtype.kind, wanted.dtype.kind}
    if kinds <= {*"biufc"} or kinds in ({"M"}, {"m"}):
        unequal = np.asarray(found != wanted)
        if unequal.any():  # A NaN is unequal to itself.
            unequal &= (found == found) | (wanted == wanted)
        if wanted.dtype.kind in "iu" and found.dtype.kind in "fc":  # NumPy compared them rounded.
            with np.errstate(invalid="ignore"):
                unequal |= found.real.astype(wanted.dtype) != wanted
        return unequal
    if found.dtype.hasobject or wanted.dtype.hasobject:
        pairs = zip(found.ravel().tolist(), wanted.ravel().tolist(), strict=True)
        return np.array([not _alike(*pair) for pair in pairs], bool).reshape(found.shape)
    if found.dtype.names and found.dtype.names == wanted.dtype.names:  # Padding does not count.
        fields = (_unequal(found[name], wanted[name]) for name in found.dtype.names)
        whole = [each.any(axis=tuple(range(found.ndim, each.ndim))) for each in fields]
        return np.asarray(np.any(whole, axis=0))
    if "V" in kinds and found.itemsize == wanted.itemsize:
        found, wanted = (each.view(f"V{each.itemsize}") for each in (found, wanted))
    elif len(kinds) > 1 or "V" in kinds:
        return np.ones(found.shape, bool)
    return np.asarray(found != wanted)


def _alike(one: object, other: object) -> bool:
    return one is other or bool(np.all(one == other)) or (one != one and other != other)
