"""Decides whether a conversion to another dtype has changed values, beyond ordinary rounding."""

from __future__ import annotations

from typing import Any

import numpy as np

from dlconform.arrays.comparison import unequal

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
    if _surely_fit(values.min().item(), values.max().item(), target):
        return ""
    with np.errstate(all="ignore"):
        arrived = values.astype(target)
        changed = _changed(values, arrived, asked)
    if not (count := np.count_nonzero(changed)):
        return ""
    was, now = (each[changed][0].item() for each in (values, arrived))
    return f"{count:,} of {values.size:,} values changed, such as {was} to {now}"


def _surely_fit(low: Any, high: Any, target: np.dtype[Any]) -> bool:
    if target.kind != "f":
        return bool(np.iinfo(target).min <= low and high <= np.iinfo(target).max)
    limits, size = np.finfo(target), max(-low, high)
    if not size < 2**limits.nmant:
        return False
    error = max(size * float(limits.eps), float(limits.tiny))
    return isinstance(low, int) or bool(error < _SHARE * _scale(low, high))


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
