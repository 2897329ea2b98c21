"""Decides whether a function's answer is right: by `like`, or else by its own on a compact copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from dlconform.cases.model import Case
from dlconform.expressions import Expr, Var, evaluate, together
from dlconform.scenario.answers import (
    Answer,
    Arrays,
    Rounding,
    arrays_of,
    check_answer,
    is_whole,
    parts_of,
)
from dlconform.scenario.arguments import Argument
from dlconform.scenario.exits import Inapplicable, Refused
from dlconform.scenario.faults import Fault, Manner, Symptom
from dlconform.scenario.function import Function
from dlconform.scenario.text import show
from dlconform.scenario.values import NP

#: The measure by which a case says that the function's answers vary.
UNSTEADY = "answers that vary"
NOT_DETERMINISTIC = "it is not deterministic, so its results are not judged"
NO_ANSWER = "`like` gives no answer"

WRONG_RESULT = Fault(
    "wrong-result", "the result is wrong", "must", Symptom.WRONG_VALUES, manner=Manner.WRONG_DATA
)
LOST_WRITE = Fault(
    "lost-write",
    "the input is left as it was, as if the new values had gone to a temporary copy",
    symptom=Symptom.MISSED_WRITE,
)
_REPEATS = 12


def check_call(function: Function, case: Case) -> None:
    """Call the function on the arguments of a case, and check all that it answers."""
    arguments = function.arguments(case)
    values = function.saved(arguments)
    if not (found := function.answer(arguments)):
        raise Inapplicable("it returns nothing that can be compared")
    if function.like is not None and function.contract.mutates:
        found = dict([*found.items()][: len(arguments)])
    oracle = Oracle(function, arguments, len(found))
    expected = oracle.answer(function, values)
    found = (
        _joined(found) if len(expected) == 1 < len(found) and function.like is not None else found
    )
    inputs, ours, theirs = [*map(evaluate, values)], arrays_of(found), arrays_of(expected)
    if Rounding(inputs, whole=True).agree(ours, theirs):
        return
    if not Rounding(inputs).agree(oracle.on(inputs), theirs):
        unsteady(function)  # Or its noise would pass for rounding.
    rounding = Rounding(inputs, oracle.spread(inputs, theirs), oracle.keeps_whole(inputs))
    if rounding.agree(ours, theirs):
        return
    if function.like is None:
        require_steady(function, case, rounding, theirs)
    elif _wraps(ours, theirs, inputs) or any(
        rounding.agree(ours, a) for a in oracle.widened(inputs)
    ):
        return
    unchanged = function.contract.mutates and Rounding(()).agree(ours[: len(inputs)], inputs)
    lost = unchanged and not rounding.agree(inputs, theirs[: len(inputs)])
    if lost and function.converts(case):
        raise Inapplicable("it works on a temporary copy of every array of this dtype")
    check_answer(function.ctx, found, expected, rounding, LOST_WRITE if lost else WRONG_RESULT)


@dataclass(frozen=True)
class Oracle:
    """Gives the right answer for the values of one call, and for others that are like them."""

    function: Function
    arguments: Sequence[Argument]
    #: How many parts the function's answer has.
    parts: int

    def answer(self, function: Function, values: Sequence[Expr]) -> Answer:
        """Give the right answer. A tuple of numbers from `like` may stand for an array."""
        if function.like is None:
            return function.own_answer(values)
        model = _modelled(function, values, self.arguments)
        return (
            _joined(model) if len(model) != self.parts and 1 in (len(model), self.parts) else model
        )

    def on(self, inputs: Arrays) -> list[np.ndarray]:
        """Return the right answer for these inputs, or nothing. No script shows the call."""
        with self.function.aside() as twin, suppress(Inapplicable, Refused):
            return arrays_of(self.answer(twin, [Var("values", each) for each in inputs]))
        return []

    def widened(self, inputs: Arrays) -> Iterator[list[np.ndarray]]:
        """Yield what `like` gives once the inputs are converted, as a binding's often are.

        A narrow type may overflow in `like` and not in the function. A complex input that the user
        has not asked for may lose its imaginary part, as it does in NumPy's own conversions.
        """
        for dtype in ("float64", "float32", "int64", "complex128"):
            keeps = all(np.can_cast(each.dtype, dtype, "same_kind") for each in inputs)
            if keeps or (dtype == "float64" and not self.function.contract.dtypes):
                yield self.on([each.astype(dtype) for each in inputs])

    def keeps_whole(self, inputs: Arrays) -> bool:
        """Say whether smaller inputs give whole numbers, so that a whole answer is no accident."""
        corners = ([each[(slice(n),) * each.ndim + (...,)] for each in inputs] for n in (2, 3, 5))
        allows = self.function.contract.allows
        answers = [self.on(each) for each in corners if allows(each[0].dtype.name, each[0].shape)]
        return any(answers) and all(is_whole(part) for answer in answers for part in answer)

    def spread(self, inputs: Arrays, expected: Arrays) -> list[float]:
        """Measure how far the answer moves when the last bits of the inputs do.

        Rounding inside an ill-conditioned computation moves it as far.
        """
        spread, random = [0.0] * len(expected), np.random.default_rng(0)
        for _ in range(3 if any(each.dtype.kind in "fc" for each in inputs) else 0):
            moved = self.on([_nudged(each, random) for each in inputs])
            for part, (a, b) in enumerate(zip(moved, expected, strict=False)):
                if a.shape == b.shape and b.dtype.kind in "fc":
                    distance = np.abs(a.astype("complex128") - b)
                    farthest = distance.max(initial=0, where=np.isfinite(distance))
                    spread[part] = max(spread[part], float(farthest))
        return spread


def _nudged(array: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if array.dtype.kind not in "fc":
        return array
    noise = np.finfo(array.dtype).eps * random.integers(-1, 2, array.shape)
    return np.asarray(array * (1 + noise), array.dtype)


def _modelled(function: Function, values: Sequence[Expr], arguments: Sequence[Argument]) -> Answer:
    """Give the answer of `like`. Under `mutates`, that is the new values of every argument."""
    ctx, like = function.ctx, function.like
    assert like is not None
    copies = [ctx.let("given", each.copy()) for each in values] if function.contract.mutates else []
    try:
        model = ctx.let("model", like(*(copies or (each.copy() for each in values))))
    except Exception as error:
        raise Inapplicable(f"{NO_ANSWER}: {show(error)}") from None
    parts = parts_of(ctx, model)
    if not function.contract.mutates:
        if not parts:
            raise Inapplicable(f"{NO_ANSWER}: it returns a {type(evaluate(model)).__name__}")
        return parts
    new = list(parts.values()) or list(copies)  # A model that returns nothing works in place.
    if len(new) == 1 < len(values):
        pairs = zip(arguments, values, strict=True)
        changed = [not np.array_equal(evaluate(a.elements), evaluate(v)) for a, v in pairs]
        kept = [np.array_equal(evaluate(new[0]), evaluate(each)) for each in values]
        at = (changed if any(changed) else kept if any(kept) else [True]).index(True)
        new = [*values[:at], *new, *values[at + 1 :]]
    if len(new) != len(values):
        raise Inapplicable(f"{NO_ANSWER}: it returns {len(new)} arrays for {len(values)}")
    stored = (_stored(n, evaluate(a.elements)) for n, a in zip(new, arguments, strict=True))
    return function.new_values(list(stored))


def _stored(new: Expr, array: np.ndarray) -> Expr:
    """Give new values as they would be once assigned to the array."""
    model = np.asarray(evaluate(new))
    new = NP.full(array.shape, new) if not model.ndim and array.ndim else new
    return new if model.dtype == array.dtype else NP.asarray(new).astype(array.dtype.name)


def _joined(answer: Answer) -> Answer:
    return {"result": NP.hstack(together(*(NP.ravel(part) for part in answer.values())))}


def _wraps(found: Arrays, expected: Arrays, inputs: Arrays) -> bool:
    """Say whether the answer is right but for overflow in the input's own integer type."""
    dtype = inputs[0].dtype
    if dtype.kind not in "iub" or any(each.dtype.kind not in "iub" for each in expected):
        return False
    narrowed = [each.astype(dtype) for each in expected]
    return all(each.dtype == dtype for each in found) and Rounding(()).agree(found, narrowed)


def require_steady(function: Function, case: Case, rounding: Rounding, expected: Arrays) -> None:
    """End the case unless a compact copy always gets this answer, and the case never does."""
    repeats = _REPEATS if case.size < 1000 else 2
    with function.aside() as twin:  # It keeps every copy, so that each has another address.
        values = [Var("values", each) for each in rounding.inputs]
        for count in range(repeats):
            if not rounding.agree(arrays_of(twin.own_answer(values)), expected):
                unsteady(function)
            if count < 3 and rounding.agree(arrays_of(twin.answer(twin.arguments(case))), expected):
                unsteady(function)


def unsteady(function: Function) -> NoReturn:
    function.ctx.measures[UNSTEADY] = 1
    raise Inapplicable(NOT_DETERMINISTIC)
