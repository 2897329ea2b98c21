"""Tells a change of dtype that keeps every value from one that may lose some."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from dlconform.arrays.comparison import same
from dlconform.cases.model import Case
from dlconform.cases.values import corner_elements
from dlconform.dtypes import NUMERIC, DType
from dlconform.expressions import evaluate
from dlconform.scenario.faults import WRONG_DTYPE, Fault, Symptom
from dlconform.scenario.values import values_of


def dtype_fault(case: Case, dtype: str, read: Callable[[], object]) -> Fault:
    """Return the fault of an array that has become one of `dtype`, whose values `read` gives.

    The case's own values decide nothing alone, since 1, 2 and 3 survive nearly any conversion.
    """
    change = f"{case.dtype} arrives as {dtype}"
    if dtype == case.dtype or not holds_every_value(dtype, case.type):
        return WRONG_DTYPE.because(change)
    if not _reads_as(case, dtype, read):
        return WRONG_DTYPE.because(f"{change}, with other values")
    return Fault("other-dtype", f"{change}, with every value kept", "should", Symptom.OTHER_DTYPE)


def holds_every_value(dtype: str, original: DType) -> bool:
    """Say whether the extremes, subnormals and NaNs of a type survive a conversion to `dtype`."""
    corners = _numbers(original, original.decode(corner_elements(original)))
    if corners is None or dtype not in (*NUMERIC, "object"):
        return False
    with warnings.catch_warnings(action="ignore"):
        return same(corners.astype(dtype), corners)


def is_wider_integer(dtype: str, original: DType) -> bool:
    """Say whether both types are NumPy's integers, and `dtype` holds all of the other's range."""
    both = all(name in NUMERIC and "int" in name for name in (dtype, original.name))
    return both and dtype != original.name and holds_every_value(dtype, original)


def _numbers(dtype: DType, stored: np.ndarray) -> np.ndarray | None:
    """Decode elements. Of the types that NumPy lacks, two are the upper half of one that it has."""
    if not dtype.exotic:
        return stored
    if (whole := {"bfloat16": "float32", "float8_e5m2": "float16"}.get(dtype.name)) is None:
        return None
    return np.asarray(stored.astype(f"uint{2 * dtype.bits}") << dtype.bits).view(whole)


def _reads_as(case: Case, dtype: str, read: Callable[[], object]) -> bool:
    expected = _numbers(case.type, np.ravel(evaluate(values_of(case))))
    try:
        found = np.array(read(), object).ravel()
    except Exception:
        return False
    if case.dtype == "bool" and dtype in ("int8", "uint8"):  # True may be any byte but 0.
        found = found.astype(bool)
    return expected is not None and same(found, expected)
