"""Decides whether a conversion to another dtype has changed values, beyond ordinary rounding."""

from __future__ import annotations

from functools import cache

import numpy as np

from dlconform.arrays.comparison import unequal
from dlconform.dtypes import NUMERIC

#: The dtypes of integers and of floats.
REAL = {name for name in NUMERIC if np.dtype(name).kind in "iuf"}
#: Rounding has ruined floats if it moves one by this share of the range that they span.
_SHARE = 0.01
#: Floats that agree to within this share of their size are one value, give or take their own noise.
_NOISE = 1e-13


def damage(values: np.ndarray, dtype: str, *, asked: bool) -> str:
    """Say which values the dtype cannot hold. A program that `asked` for it expects rounding."""
    try:
        target = np.dtype(dtype)
    except TypeError:
        return ""
    if values.dtype.kind == target.kind == "c":
        dtype = np.finfo(target).dtype.name
        return damage(values.real, dtype, asked=asked) or damage(values.imag, dtype, asked=asked)
    if not values.size or values.dtype.kind not in "iuf" or target.kind not in "iuf":
        return ""
    if values.dtype.kind == "f" and (target.kind != "f" or target.itemsize >= values.itemsize):
        return ""
    if asked and target.kind != "f" and target.itemsize >= values.itemsize:
        return ""  # Only the sign can change, which is a usual way to treat a hash.
    if surely_fit(values, dtype):
        return ""
    with np.errstate(all="ignore"):
        arrived = values.astype(target)
        changed = _changed(values, arrived, asked)
    if not (count := np.count_nonzero(changed)):
        return ""
    was, now = (each[changed][0].item() for each in (values, arrived))
    return f"{count:,} of {values.size:,} values changed, such as {was} to {now}"


def surely_fit(values: np.ndarray, dtype: str) -> bool:
    """Say, from their extremes alone, that a dtype holds some integers or floats well enough."""
    # These cost a third of what `min` and `max` do for a small array.
    low, high = values.item(values.argmin()), values.item(values.argmax())
    least, most, precision, tiny = _limits(dtype)
    if not (least <= low and high <= most):
        return False
    if isinstance(low, int) or not (size := max(-low, high)):
        return True
    return bool(max(size * precision, tiny) < _SHARE * _scale(low, high))


@cache
def _limits(dtype: str) -> tuple[int, int, float, float]:
    """Give the range in which a dtype has every integer, its precision, and its smallest number."""
    if np.dtype(dtype).kind != "f":
        return np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 0
    limits = np.finfo(dtype)
    return -(2**limits.nmant), 2**limits.nmant, float(limits.eps), float(limits.tiny)


def _scale(low: float, high: float) -> float:
    size = max(-low, high)
    return high - low if high - low > _NOISE * size else size


def _changed(values: np.ndarray, arrived: np.ndarray, asked: bool) -> np.ndarray:
    if arrived.dtype.kind != "f":
        return unequal(arrived, values)
    finite = np.isfinite(values)
    overflowed = np.asarray(finite & ~np.isfinite(arrived))
    if asked or not finite.any():
        return overflowed
    if values.dtype.kind != "f":
        return unequal(arrived, values)
    error = np.abs(arrived - values)
    scale = _scale(values[finite].min(), values[finite].max())
    # Past 2^53 the source has no whole numbers to lose either.
    whole = (error >= 0.5) & (np.abs(values) <= 2**53)
    return np.asarray(overflowed | whole | (error > _SHARE * scale))
