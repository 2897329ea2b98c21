"""Reads what a function returns, and compares two answers with allowance for rounding."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dlconform.expressions import Expr, evaluate, lift
from dlconform.reference.consumers import host_elements_of, managed_in
from dlconform.reference.structs import capsule_name
from dlconform.scenario.context import CaseContext
from dlconform.scenario.faults import Fault
from dlconform.scenario.relations import Relation
from dlconform.scenario.values import NP

#: The parts of an answer, each of which NumPy can read, by the words for each.
Answer = Mapping[str, Expr]
Arrays = Sequence[np.ndarray]

_MOST_PARTS, _MOST_SHOWN = 16, 24


def is_capsule(value: object) -> bool:
    return type(value).__name__ == "PyCapsule" and (capsule_name(value) or b"")[:8] == b"dltensor"


def parts_of(ctx: CaseContext, result: Expr, label: str = "result") -> dict[str, Expr]:
    """Give the numbers, strings and arrays in a result. An array is given as a view of itself."""
    value = evaluate(result)
    if isinstance(value, bytes):
        return {label: NP.frombuffer(result, "uint8")}
    if isinstance(value, numbers.Number | str | np.generic):
        return {label: result}
    parts: dict[str, Expr] = {}
    for suffix, member in _members(result, value):
        parts |= parts_of(ctx, member, label + suffix)
    for reading in () if parts or value is None else _readings(result, value):
        with suppress(Exception):
            if np.asarray(ctx.observe(reading)).dtype.kind not in "OV":
                return {label: reading}
    return parts


def _members(result: Expr, value: Any) -> Iterator[tuple[str, Expr]]:
    if isinstance(value, dict):
        yield from ((f"[{key!r}]", result[key]) for key in value if isinstance(key, str | int))
    elif dataclasses.is_dataclass(value):
        yield from ((f".{f.name}", getattr(result, f.name)) for f in dataclasses.fields(value))
    elif isinstance(value, tuple | list) and len(value) <= _MOST_PARTS:
        plain = isinstance(value, list) and all(isinstance(v, numbers.Number | list) for v in value)
        yield from ((f"[{at}]", result[at]) for at in range(0 if plain else len(value)))


def _readings(result: Expr, value: Any) -> Iterator[Expr]:
    if is_capsule(value):
        yield lift(host_elements_of)(lift(managed_in)(result).dl_tensor)
    else:
        yield result if type(value) is np.ndarray else NP.asarray(result)
        yield NP.from_dlpack(result)
        yield NP.asarray(result.detach())  # An array that records gradients refuses both.


def arrays_of(answer: Answer) -> list[np.ndarray]:
    """Copy the parts of an answer."""
    return [np.array(evaluate(part)) for part in answer.values()]


@dataclass(frozen=True)
class Rounding:
    """How far two answers to the same inputs may differ, if each sums in an order of its own."""

    inputs: Sequence[np.ndarray]
    #: How far each part of the answer was seen to move when the inputs moved by their last bits.
    spread: Sequence[float] = ()
    #: Whether the function gives whole numbers for whole numbers. Sums of small ones are exact.
    whole: bool = False

    def slack(self, found: np.ndarray, expected: np.ndarray, part: int = 0) -> float:
        inexact = [each.dtype for each in (found, expected) if each.dtype.kind in "fc"]
        if not inexact or not expected.size:
            return self.spread[part] * 8 if self.spread else 0
        # A function is free to compute in float32, whatever it is given and returns.
        dtypes = [*inexact, *(each.dtype for each in self.inputs if each.dtype.kind in "fc")]
        epsilon = max(float(np.finfo(dtype).eps) for dtype in (*dtypes, np.dtype("float32")))
        terms = max((each.size for each in self.inputs), default=expected.size)
        sizes = np.abs(np.concatenate([found.ravel(), expected.ravel()]).astype("complex128"))
        if self.whole and is_whole(found) and is_whole(expected) and sizes.max() * epsilon < 1 / 8:
            slack = 0.0
        elif terms * epsilon > 1 / 2:  # A plain running sum has lost all its digits by now.
            return np.inf
        else:
            wanted = sizes[found.size :]
            largest = wanted.max(initial=0, where=np.isfinite(wanted))
            cancelled = sum(np.abs(each.astype("complex128")).sum() for each in self.inputs)
            slack = epsilon * ((terms + 16) * largest + 4 * cancelled / expected.size)
        return float(slack + (self.spread[part] * 8 if self.spread else 0))

    def agree(self, found: Sequence[np.ndarray], expected: Sequence[np.ndarray]) -> bool:
        pairs = enumerate(zip(found, expected, strict=False))
        return len(found) == len(expected) and all(
            same_shape(a, b) and not self.wrong(a, b, part).any() for part, (a, b) in pairs
        )

    def wrong(self, found: np.ndarray, expected: np.ndarray, part: int = 0) -> np.ndarray:
        """Mark the elements that differ by more than rounding can explain."""
        found = found.reshape(expected.shape)
        if not {found.dtype.kind, expected.dtype.kind} <= set("biufc"):
            return np.asarray(found.astype(str) != expected.astype(str))
        differs = np.asarray(found != expected)
        slack = self.slack(found, expected, part) if differs.any() else 0
        if slack == np.inf:
            return np.zeros_like(differs)
        if slack == 0:
            return np.asarray(differs & ~(np.isnan(found) & np.isnan(expected)))
        ours, theirs = (each.astype("complex128") for each in (found, expected))
        return np.asarray(differs & ~np.isclose(ours, theirs, 0, slack, equal_nan=True))


def is_whole(array: np.ndarray) -> bool:
    return array.dtype.kind not in "fc" or bool((array == np.round(array)).all())


def same_shape(found: np.ndarray, expected: np.ndarray) -> bool:
    """Compare shapes. One number, or none, is the same answer in any rank."""
    return found.shape == expected.shape or found.size == expected.size <= 1


def check_answer(
    ctx: CaseContext, found: Answer, expected: Answer, rounding: Rounding, fault: Fault
) -> None:
    """Check each part of an answer. Of a large array, a script shows the first wrong element."""
    ctx.check("parts of the result", lift(len(found)), len(expected), fault)
    for part, ((label, ours), theirs) in enumerate(
        zip(found.items(), expected.values(), strict=True)
    ):
        a, b = np.asarray(evaluate(ours)), np.asarray(evaluate(theirs))
        if not same_shape(a, b):
            ctx.check(f"shape of {label}", NP.shape(ours), NP.shape(theirs), fault)
        if not (wrong := rounding.wrong(a, b, part)).any():
            continue
        if b.size > _MOST_SHOWN:
            index = tuple(int(each) for each in np.argwhere(wrong)[0])
            label, ours, theirs = f"{label}, at {list(index)}", ours[index], theirs[index]
        numeric = {a.dtype.kind, b.dtype.kind} <= set("biufc")
        slack = rounding.slack(a.reshape(b.shape), b, part) if numeric else 0
        code = f"np.allclose(actual, expected, 0, {slack:.3g}, equal_nan=True)"
        exact = not slack and not {a.dtype.kind, b.dtype.kind} & set("fc")
        known_to_differ = Relation("", lambda *_: False, "actual == expected" if exact else code)
        ctx.check(label, _plain(ours), _plain(theirs), fault, known_to_differ)


def _plain(part: Expr) -> Expr:
    return part.tolist() if isinstance(evaluate(part), np.ndarray | np.generic) else part
