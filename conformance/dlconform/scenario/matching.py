"""Compares two answers of a function, part by part."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dlconform.arrays.comparison import EXACT, NUMBERS, Tolerance, unequal, widened
from dlconform.expressions import Expr, evaluate, lift, together
from dlconform.scenario.answers import Answer, Container, Part, Unread, leaves, parts_of
from dlconform.scenario.context import CaseContext
from dlconform.scenario.faults import Fault
from dlconform.scenario.relations import Relation
from dlconform.scenario.values import NP

_MOST_SHOWN = 24


class PartPair(NamedTuple):
    """A part of an answer, and the part of the right answer that it must equal."""

    found: Part
    expected: Part


#: A function that gives the tolerance for a pair of numeric parts of one shape.
Rounding = Callable[[PartPair], Tolerance]


def exactly(pair: PartPair) -> Tolerance:
    """Allow no rounding at all."""
    return EXACT


@dataclass(eq=False)
class Unlike(Exception):
    """Two answers differ in their keys, lengths or shapes, at these two places."""

    found: Part | Container
    expected: Part | Container


def pairs_of(found: Answer, expected: Answer) -> list[PartPair]:
    """Match the parts by their keys, or by position where one side is a sequence."""
    return list(_paired(found, expected))


def _paired(found: Answer, expected: Answer) -> Iterator[PartPair]:
    if isinstance(found, Unread) or isinstance(expected, Unread):
        return
    found, expected = _as_wanted(found, expected), _as_wanted(expected, found)
    if isinstance(found, Container) and isinstance(expected, Container):
        ours, theirs = found.members, expected.members
        if ours.keys() == theirs.keys():
            others = [theirs[key] for key in ours]
        elif (found.ordered or expected.ordered) and _can_line_up(ours, theirs):
            others = list(theirs.values())
        else:
            raise Unlike(found, expected)
        for member, other in zip(ours.values(), others, strict=True):
            yield from _paired(member, other)
        return
    if isinstance(found, Container) or isinstance(expected, Container):
        if any(isinstance(each, Unread) for side in (found, expected) for each in leaves(side)):
            return
        if not all(map(parts_of, (found, expected))):
            if all(map(_is_empty, (found, expected))):
                return
            raise Unlike(found, expected)
        if len({_extents(found), _extents(expected)} - {None}) > 1:
            raise Unlike(found, expected)
        found, expected = _joined(found), _joined(expected)
    shape = expected.array.shape
    if found.array.shape != shape:
        # One number, or none, is the same answer in any rank.
        if not found.array.size == expected.array.size <= 1:
            raise Unlike(found, expected)
        found = replace(found, array=found.array.reshape(shape))
    yield PartPair(found, expected)


def _as_wanted(answer: Part | Container, other: Part | Container) -> Part | Container:
    """Give an array with labels as a plain one, unless the other side has names too."""
    named = isinstance(other, Container) and all(isinstance(key, str) for key in other.members)
    return (isinstance(answer, Container) and not named and answer.whole) or answer


def _can_line_up(ours: Mapping[object, Answer], theirs: Mapping[object, Answer]) -> bool:
    """Say whether members can be matched by position without parting two of one name."""
    if len(ours) != len(theirs):
        return False
    pairs = zip(ours, theirs, strict=True)
    return not any(isinstance(key, str) and key != at and key in theirs for key, at in pairs)


def _extents(answer: Answer) -> tuple[int, ...] | None:
    """Give the shape that it has as one array, without lone axes. It has none if it is ragged."""
    if not isinstance(answer, Container):
        return tuple(n for n in answer.array.shape if n != 1) if isinstance(answer, Part) else None
    rows, count = {*map(_extents, answer.members.values())}, len(answer.members)
    if len(rows) != 1 or (row := rows.pop()) is None:
        return None
    return row if count == 1 else (count, *row)


def _is_empty(answer: Part | Container) -> bool:
    return answer.ordered if isinstance(answer, Container) else not answer.array.size


def _joined(answer: Part | Container) -> Part:
    """Lay all the values end to end, so that a tuple of numbers may stand for an array."""
    parts = parts_of(answer)
    rows = [NP.ravel(part.expr) for part in parts]
    expr = rows[0] if len(rows) == 1 else NP.hstack(together(*rows))
    array = np.hstack([part.array.ravel() for part in parts])
    return Part(answer.label, expr, array, isinstance(answer, Part) and answer.typed)


def is_numeric(pair: PartPair) -> bool:
    """Say whether both parts hold numbers."""
    return {part.array.dtype.kind for part in pair} <= NUMBERS


def wrong_elements(pair: PartPair, rounding: Rounding) -> np.ndarray:
    """Mark the elements that differ by more than rounding can explain."""
    found, expected = pair.found.array, pair.expected.array
    differs = unequal(found, expected)
    if not differs.any() or not is_numeric(pair):
        return differs
    return unequal(found, expected, rounding(pair))


def agree(found: Answer | None, expected: Answer | None, rounding: Rounding) -> bool:
    """Say whether two answers are the same. `None` stands for a call that gave none."""
    if found is None or expected is None:
        return False
    try:
        return not any(wrong_elements(each, rounding).any() for each in _paired(found, expected))
    except Unlike:
        return False


def check_answer(
    ctx: CaseContext, found: Answer, expected: Answer, rounding: Rounding, fault: Fault
) -> None:
    """Check each part of an answer. Of a large array, a script shows the first wrong element."""
    try:
        pairs = pairs_of(found, expected)
    except Unlike as unlike:
        what, ours, theirs = _outlines(unlike.found, unlike.expected)
        return _fail(ctx, f"{what} of {unlike.found.label}", ours, theirs, fault)
    for pair in pairs:
        if (wrong := wrong_elements(pair, rounding)).any():
            _fail_on_values(ctx, pair, wrong, rounding(pair) if is_numeric(pair) else None, fault)
    return None


def _outlines(*sides: Part | Container) -> tuple[str, Expr, Expr]:
    """Name what sets two places apart, and give it for each."""
    values = [evaluate(side.expr) for side in sides]
    if all(isinstance(side, Part) for side in sides):
        what, outline = "shape", NP.shape
    elif all(isinstance(value, Mapping) for value in values):
        what, outline = "keys", lift(set)
    elif all(isinstance(value, Sized) for value in values) and _lengths_differ(*values):
        what, outline = "length", lift(len)
    else:
        what, outline = "value", lift(repr)
    return what, outline(sides[0].expr), outline(sides[1].expr)


def _lengths_differ(*values: Sized) -> bool:
    return all(getattr(each, "ndim", 1) for each in values) and len({*map(len, values)}) > 1


def _fail_on_values(
    ctx: CaseContext, pair: PartPair, wrong: np.ndarray, tolerance: Tolerance | None, fault: Fault
) -> None:
    label, ours, theirs = pair.found.label, pair.found.expr, pair.expected.expr
    index = tuple(int(each) for each in np.unravel_index(wrong.argmax(), wrong.shape))
    allowed, alone = 0.0, wrong.size > _MOST_SHOWN
    if tolerance is not None and not tolerance.is_unbounded:
        distances = np.broadcast_to(tolerance.distance, wrong.shape)
        found, expected = (widened(np.asarray(part.array[index])) for part in pair)
        # A script has one tolerance for all that it shows.
        alone = alone or (wrong.size > 1 and bool(abs(found - expected) <= 2 * distances.max()))
        allowed = float(distances[index] if alone else distances.max())
    if alone:
        label, ours, theirs = f"{label}, at {list(index)}", ours[index], theirs[index]
    inexact = tolerance is not None and any(part.array.dtype.kind in "fc" for part in pair)
    code = f"np.allclose(actual, expected, 0, {allowed:.3g}, equal_nan=True)"
    _fail(ctx, label, _plain(ours), _plain(theirs), fault, code if allowed or inexact else "")


def _fail(
    ctx: CaseContext, label: str, found: Expr, expected: Expr, fault: Fault, code: str = ""
) -> None:
    known_to_differ = Relation("", lambda *_: False, code or "actual == expected")
    ctx.check(label, found, expected, fault, known_to_differ)


def _plain(part: Expr) -> Expr:
    return part.tolist() if isinstance(evaluate(part), np.ndarray | np.generic) else part
