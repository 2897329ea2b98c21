"""Tries each method of an adapter on one small array, and says which are wrong."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dlconform.adapter import PROTOCOLS, Adapter, CannotExpress, Route, implements
from dlconform.cuda_adapter import CudaAdapter
from dlconform.scenario.messages import tidy


def matrix() -> np.ndarray:
    return np.array([[1, 2, 3], [4, 5, 6]], "float32")


def problems_of(
    adapter: Adapter, routes: list[Route], operations: dict[str, list[str]], left_out: list[str]
) -> list[str]:
    """An operation that always raises would pass for a refusal, so each is tried on its own."""
    values = matrix()

    def fresh() -> Any:
        return adapter.make(matrix())

    def reads(x: Any, expected: np.ndarray) -> bool:
        found = adapter.read(x)
        return isinstance(found, np.ndarray) and bool(found.tolist() == expected.tolist())

    def changes(name: str) -> bool:
        x = fresh()
        getattr(adapter, name)(x)
        return not reads(x, values)

    def runs(name: str, dtype: str = "float32") -> bool:
        getattr(adapter, name)(adapter.make(values.astype(dtype)))
        return True

    def copies() -> bool:
        assert isinstance(adapter, CudaAdapter)
        adapter.stream(1)
        adapter.copy(target := adapter.make(values * 0), fresh())
        return reads(target, values)

    checks: dict[str, Callable[[], object]] = {
        "version": adapter.version,
        "make": lambda: fresh() is not None,
        "read": lambda: reads(fresh(), values),
        "dtype": lambda: adapter.dtype(fresh()) == "float32",
        "shape": lambda: adapter.shape(fresh()) == (2, 3),
    }
    optional: dict[str, Callable[[], object]] = {
        "compute": lambda: reads(adapter.compute(fresh()), values + 1),
        "wait": lambda: runs("wait"),
        "freeze": lambda: runs("freeze"),
        "index": lambda: reads(adapter.index(fresh(), (slice(1, None),)), values[1:]),
        "permute": lambda: reads(adapter.permute(fresh(), (1, 0)), values.T),
        "broadcast": lambda: reads(adapter.broadcast(fresh(), (1, 2, 3)), values[None]),
    }
    if isinstance(adapter, CudaAdapter):
        optional["copy"] = copies
    usable = [name for name in optional if implements(adapter, name) and name not in left_out]
    checks |= {name: optional[name] for name in usable}
    for mark, names in operations.items():
        for name in names:
            if mark == "in-place":
                checks[name] = partial(changes, name)
            else:
                dtype = "complex64" if name in operations.get("lazy", ()) else "float32"
                checks[name] = partial(runs, name, dtype)

    problems = [
        f"{route.method}: {route.protocol!r} is not one of {', '.join(PROTOCOLS)}"
        for route in routes
        if route.protocol not in PROTOCOLS
    ]
    for name, check in checks.items():
        try:
            if not check():
                problems.append(f"{name}: gave the wrong result on a float32 (2, 3) array")
        except CannotExpress as limit:
            problems.append(tidy(f"{name}: must work on a float32 (2, 3) array, but says: {limit}"))
        except Exception as error:
            problems.append(tidy(f"{name}: raised {type(error).__name__}: {error}"))
        if problems and name in ("make", "read"):
            break  # Everything else stands on these two.
    return problems
