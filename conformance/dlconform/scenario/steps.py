"""The steps of a rule. Each runs an expression and, in a traced run, first announces it."""

from __future__ import annotations

import gc
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from dlconform.adapter import Adapter, CannotExpress
from dlconform.scenario.endings import Fault, Inapplicable, Refused, Violation
from dlconform.scenario.expressions import Expr, Var, evaluate, lift
from dlconform.scenario.messages import tidy


class Tracer(Protocol):
    def step(self, mode: str, expr: Expr | None = None, **details: Any) -> None: ...


@dataclass(frozen=True)
class Relation:
    """How an actual value must compare with the expected one: in words, in code and in a script."""

    words: str
    holds: Callable[[Any, Any], bool]
    code: str


EQUAL = Relation("", lambda actual, expected: actual == expected, "actual == expected")
ONE_OF = Relation("one of ", lambda actual, expected: actual in expected, "actual in expected")
NONE_OF = Relation("none of ", lambda a, expected: a not in expected, "actual not in expected")
AT_MOST = Relation("at most ", lambda actual, expected: actual <= expected, "actual <= expected")
AT_LEAST = Relation("at least ", lambda actual, expected: actual >= expected, "actual >= expected")
STARTS_WITH = Relation("", str.startswith, "actual.startswith(expected)")


@dataclass
class Scene:
    """One case in progress."""

    tracer: Tracer | None = None
    #: Every variable lives until it is dropped or the case ends, just as in the script.
    variables: dict[str, Var] = field(default_factory=dict)
    #: What the report keeps besides the verdict: "shared" or "copied", and measurements.
    notes: dict[str, Any] = field(default_factory=dict)
    #: What the reference consumer has yet to release.
    holdings: dict[str, Expr] = field(default_factory=dict)
    #: By framework: its current stream, and what puts it back on its default one.
    streams: dict[str, Var] = field(default_factory=dict)
    undo: dict[str, Expr] = field(default_factory=dict)
    #: The simulation's record of the last race.
    timeline: list[dict[str, str]] = field(default_factory=list)


_scene = Scene()


@contextmanager
def scene(tracer: Tracer | None = None) -> Iterator[Scene]:
    global _scene
    _scene = Scene(tracer)
    try:
        yield _scene
    finally:
        for undo in _scene.undo.values():
            evaluate(undo)
        for variable in reversed(_scene.variables.values()):
            variable._slot.clear()
        _scene = Scene()


def current() -> Scene:
    return _scene


def patience() -> float:
    """Seconds to wait for a late release. The run that confirms a finding waits far longer."""
    return 2.0 if _scene.tracer else 0.05


def _announce(mode: str, expr: Expr | None = None, **details: Any) -> None:
    if _scene.tracer:
        _scene.tracer.step(mode, expr, **details)


def _declare(name: str) -> Var:
    unique, count = name, 1
    while unique in _scene.variables:
        count += 1
        unique = f"{name}{count}"
    variable = _scene.variables[unique] = Var(unique)
    return variable


def let(name: str, expr: Expr, *, setup: bool = False) -> Var:
    """Bind a variable. With `setup` nothing is under test yet, so a crash accuses nobody."""
    variable = _declare(name)
    _announce("setup" if setup else "do", expr, target=variable._name)
    variable._slot.append(evaluate(expr))
    return variable


def do(expr: Expr) -> None:
    _announce("do", expr)
    evaluate(expr)


def observe(expr: Expr) -> Any:
    """The value of an expression, for the rule's own use. Scripts leave the step out."""
    _announce("observe", expr)
    return evaluate(expr)


def drop(*variables: Var) -> None:
    _announce("drop", target=", ".join(variable._name for variable in variables))
    for variable in variables:
        variable._slot.clear()


def collect() -> None:
    do(lift(gc).collect())


def attempt(name: str | None, expr: Expr, refusal: Fault | None = None) -> Var:
    """Make a call under test. Only an exception out of such a call is a refusal."""
    variable = _declare(name or "_")
    _announce("attempt", expr, target=variable._name if name else None)
    message = _refusal_of(lambda: variable._slot.append(evaluate(expr)))
    if message is None:
        return variable
    _announce("refused")
    raise Refused(message) if refusal is None else Violation(refusal, "no exception", message)


def tolerate(expr: Expr) -> bool:
    """Do something that the framework is free to refuse, and say whether it was done."""
    _announce("tolerate", expr)
    return _refusal_of(lambda: evaluate(expr)) is None


def _refusal_of(action: Callable[[], object]) -> str | None:
    # Only the text leaves this function: a live traceback would keep the capsule alive.
    try:
        action()
    except Exception as error:
        if isinstance(error, CannotExpress) or _is_adapter_bug(error):
            raise
        return tidy(f"{type(error).__name__}: {error}")
    return None


def _is_adapter_bug(error: Exception) -> bool:
    """Whether a name was not found by the adapter's own code."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        traceback = traceback.tb_next
    if not traceback or not isinstance(traceback.tb_frame.f_locals.get("self"), Adapter):
        return False
    if isinstance(error, AttributeError):
        return isinstance(error.obj, Adapter | types.ModuleType)
    return isinstance(error, NameError | ImportError)


def check(what: str, actual: Expr, expected: Any, fault: Fault, relation: Relation = EQUAL) -> None:
    """End the case with `fault` unless `actual` is as expected."""
    details = {"what": what, "words": relation.words, "holds": relation.code}
    _announce("check", actual, expected=expected, **details)
    found, wanted = evaluate(actual), evaluate(expected)
    if not relation.holds(found, wanted):
        raise Violation(
            fault, f"{what}: {relation.words}{_show(wanted)}", f"{what}: {_show(found)}"
        )


def assume(actual: Expr, expected: Any, otherwise: str) -> None:
    """End the case as inapplicable unless `actual` is as expected."""
    _announce("assume", actual, expected=expected, what=otherwise)
    if evaluate(actual) != evaluate(expected):
        raise Inapplicable(otherwise)


def note(**notes: Any) -> None:
    _scene.notes.update(notes)


def blame(owner: str | None, *suspects: tuple[str, str]) -> None:
    """Say whose fault it is if a pair goes wrong from here on, or None if nobody can tell.

    `suspects` are (framework, one-sided rule) whose findings would explain it.
    """
    _announce("blame", owner=owner, suspects=suspects)


def _show(value: Any) -> str:
    return tidy(value if isinstance(value, str) else repr(value))
