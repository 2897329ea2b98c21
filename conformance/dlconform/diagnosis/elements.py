"""The values of an array, in a form that can be compared whatever library they came from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dlconform.arrays.comparison import unequal
from dlconform.dtypes import DTYPES
from dlconform.scenario.text import tidy

#: An array of more bytes than this is never copied by us, and is compared on a sample.
HUGE = 2**29
_SAMPLE = 2**20


@dataclass(frozen=True)
class Elements:
    """The values of an array, with the name of their dtype."""

    dtype: str
    #: A type that NumPy lacks is held as its bit patterns.
    array: np.ndarray
    #: How many elements are masked or null. No protocol can say that.
    missing: int = 0
    #: Whether another dtype will do if it holds every value, as it does for a column with a null.
    any_dtype: bool = False
    #: The protocols by which they were read, if any. They are no check on those.
    through: tuple[str, ...] = ()
    #: What the adapter of their library raised, if they had to be read in another way.
    adapter_error: str = ""

    @classmethod
    def of(cls, array: np.ndarray, dtype: str = "") -> Elements:
        """Take an array's values. `dtype` counts only if it is one that NumPy lacks."""
        dtype = dtype if is_exotic(dtype) else array.dtype.name
        return cls(dtype, array.view(DTYPES[dtype].storage) if is_exotic(dtype) else array)

    @property
    def is_sampled(self) -> bool:
        """Whether there are so many that only a sample is compared."""
        return self.array.nbytes > HUGE

    def first(self) -> bytes:
        """Return the bytes of the first element, or none if the array is empty."""
        return self.array[(slice(1),) * self.array.ndim + (...,)].tobytes()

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
        found, wanted = (sample(each) if own.is_sampled else each for each in pair)
        wrong = unequal(found, wanted)
        if not (count := np.count_nonzero(wrong)):
            return ""
        at = np.unravel_index(wrong.argmax(), wrong.shape)
        example = f"{tidy(str(found[at]), 40)} in place of {tidy(str(wanted[at]), 40)}"
        values = "sampled values" if own.is_sampled else "values"
        return f"{count} of {wrong.size} {values} differ, the first being {example}"


def is_exotic(dtype: str) -> bool:
    """Say whether DLPack has this dtype and NumPy lacks it."""
    return dtype in DTYPES and DTYPES[dtype].exotic


def sample(array: np.ndarray) -> np.ndarray:
    """Pick about a million elements from all over the array, with the first and the last."""
    if array.size <= _SAMPLE:
        return array
    array = array.squeeze()
    # An even spacing could miss every other column.
    at = np.random.default_rng(0).integers(array.size, size=_SAMPLE)
    at[:2] = 0, array.size - 1
    return array[np.unravel_index(np.sort(at), array.shape)]


def without_subnormals(sums: np.ndarray) -> np.ndarray:
    """Flush tiny imaginary parts to zero, as a library's arithmetic may. Adding 1 leaves them."""
    if sums.dtype.kind != "c":
        return sums
    flushed = sums.copy()
    flushed.imag[np.abs(sums.imag) < np.finfo(sums.dtype).smallest_normal] = 0
    return flushed
