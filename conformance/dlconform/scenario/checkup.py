"""Tries each method of an adapter on one small array, and says which are wrong."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dlconform.adapter import Adapter, CannotExpress, Route
from dlconform.cuda_adapter import CudaAdapter
from dlconform.protocols.registry import PROTOCOLS
from dlconform.scenario.text import tidy

Check = Callable[[], object]

#: Every rule stands on these methods.
_ESSENTIAL = ("version", "make", "read", "dtype", "shape")
_WRONG_RESULT = "gave the wrong result on a float32 (2, 3) array"


@dataclass(frozen=True)
class Problem:
    """What is wrong with one method of an adapter."""

    method: str
    text: str

    def __str__(self) -> str:
        return f"{self.method}: {self.text}"


def matrix() -> np.ndarray:
    return np.array([[1, 2, 3], [4, 5, 6]], "float32")


@dataclass
class Checkup:
    """Tries each method alone, since one that always raises would later pass for a refusal."""

    #: The optional methods that cannot be used, with why.
    left_out: dict[str, str] = field(default_factory=dict)
    #: A function that is told the name of each optional method before it is tried.
    announce: Callable[[str], None] = lambda method: None
    #: The operations that are marked as in-place, and run, but change nothing.
    ineffective: list[str] = field(default_factory=list)

    def problems_of(
        self,
        adapter: Adapter,
        methods: Sequence[str],
        routes: Sequence[Route],
        operations: Mapping[str, Sequence[str]],
    ) -> list[Problem]:
        """Return what makes the whole adapter unusable, and note the methods to leave out."""
        problems = [*_declaration_problems(methods, routes)]
        checks: dict[str, Check] = {"version": adapter.version}
        if "make" in methods:  # A pure consumer has no array to try them on.
            checks |= _checks(adapter, methods, operations)
        for name in (name for name in _ESSENTIAL if name in checks):
            if not problems and (text := _failure_of(checks[name])):
                problems.append(Problem(name, text))
        for name in checks:
            if not problems and name not in (*_ESSENTIAL, *self.left_out):
                self._try(name, checks[name], name in operations.get("in-place", ()))
        self.announce("")
        return problems

    def _try(self, name: str, check: Check, in_place: bool) -> None:
        self.announce(name)
        text = _failure_of(check)
        if in_place and text is _WRONG_RESULT:
            self.ineffective.append(name)
            text = "it is marked as in-place, but leaves the array as it was"
        if text:
            self.left_out[name] = text


def _declaration_problems(methods: Sequence[str], routes: Sequence[Route]) -> Iterator[Problem]:
    for route in routes:
        if route.protocol not in PROTOCOLS:
            yield Problem(route.method, f"{route.protocol!r} is not one of {', '.join(PROTOCOLS)}")
    imports = any(route.side == "import" for route in routes)
    if imports and "read" not in methods:
        yield Problem("read", "an adapter with an import route must have it")
    if not imports and "make" not in methods:
        yield Problem("make", "an adapter with no import route must have it")


def _failure_of(check: Check) -> str:
    try:
        return "" if check() else _WRONG_RESULT
    except CannotExpress as limit:
        return tidy(f"must work on a float32 (2, 3) array, but says: {limit}")
    except Exception as error:
        return tidy(f"raised {type(error).__name__}: {error}")


def _checks(
    adapter: Adapter, methods: Sequence[str], operations: Mapping[str, Sequence[str]]
) -> dict[str, Check]:
    values, readable = matrix(), "read" in methods

    def fresh() -> Any:
        return adapter.make(matrix())

    def reads(x: Any, expected: np.ndarray) -> bool:
        found = adapter.read(x) if readable else expected
        return isinstance(found, np.ndarray) and bool(found.tolist() == expected.tolist())

    def changes(name: str) -> bool:
        x = fresh()
        getattr(adapter, name)(x)
        return not (readable and reads(x, values))

    def runs(name: str, dtype: str = "float32") -> bool:
        getattr(adapter, name)(adapter.make(values.astype(dtype)))
        return True

    def makes(name: str) -> bool:
        """Try a source on the matrix, and else on a vector, since it may have only those."""
        with suppress(Exception):
            return reads(getattr(adapter, name)(matrix()), values)
        return reads(getattr(adapter, name)(matrix().flatten()), values.flatten())

    def copies() -> bool:
        assert isinstance(adapter, CudaAdapter)
        adapter.stream(1)
        adapter.copy(target := adapter.make(values * 0), fresh())
        return reads(target, values)

    checks: dict[str, Check] = {
        "make": lambda: fresh() is not None,
        "read": lambda: reads(fresh(), values),
        "dtype": lambda: adapter.dtype(fresh()) == "float32",
        "shape": lambda: adapter.shape(fresh()) == (2, 3),
    }
    optional: dict[str, Check] = {
        "compute": lambda: reads(adapter.compute(fresh()), values + 1),
        "wait": lambda: runs("wait"),
        "freeze": lambda: runs("freeze"),
        "index": lambda: reads(adapter.index(fresh(), (slice(1, None),)), values[1:]),
        "permute": lambda: reads(adapter.permute(fresh(), (1, 0)), values.T),
        "broadcast": lambda: reads(adapter.broadcast(fresh(), (1, 2, 3)), values[None]),
    }
    if isinstance(adapter, CudaAdapter):
        optional["copy"] = copies
    checks |= {name: check for name, check in optional.items() if name in methods}
    for mark, names in operations.items():
        for name in names:
            if mark == "in-place":
                checks[name] = partial(changes, name)
            elif mark == "source":
                checks[name] = partial(makes, name)
            else:
                dtype = "complex64" if name in operations.get("lazy", ()) else "float32"
                checks[name] = partial(runs, name, dtype)
    return checks
