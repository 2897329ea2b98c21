"""Finds out what an adapter and its framework offer."""

from __future__ import annotations

import ctypes
import sys
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dlconform.adapter import (
    CPU,
    CUDA_SIM,
    TABLE,
    Adapter,
    Route,
    implements,
    marks_of,
    protocols_on,
)
from dlconform.dtypes import DTYPES, DType
from dlconform.scenario.checkup import matrix, problems_of

TABLE_IMPORT = Route("import", TABLE, "table", "", "capsule")


@dataclass(frozen=True)
class Survey:
    version: str
    routes: tuple[Route, ...]
    #: Method names by their mark: "in-place", "moves-storage" and so on.
    operations: dict[str, list[str]]
    dtypes: list[str]
    #: Whether any of its arrays are read-only or immutable.
    has_read_only: bool
    immutable: bool
    claims_array_api: bool
    fork_safe: bool
    #: The number of modules that it loads: a measure of its import time that never varies.
    weight: int
    problems: list[str]
    device: str = CPU
    #: Whether it can be told to copy on a given stream.
    queues_work: bool = False
    #: The methods that cannot be used, because the simulation runs no kernels.
    left_out: list[str] = field(default_factory=list)

    def routes_for(self, side: str, protocol: str) -> list[Route]:
        return [route for route in self.routes if (route.side, route.protocol) == (side, protocol)]

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "routes": [*map(vars, self.routes)]}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Survey:
        routes = (Route(**{**each, "keywords": tuple(each["keywords"])}) for each in data["routes"])
        return cls(**{**data, "routes": tuple(routes)})


def survey(adapter: Adapter, device: str = CPU) -> Survey:
    """Touches no exchange, so that a library whose every exchange crashes is still tested."""
    weight, marks = len(sys.modules), marks_of(adapter)
    operations: dict[str, list[str]] = {}
    left_out = _needing_kernels(adapter) if device == CUDA_SIM else []
    for name, mark in marks:
        if isinstance(mark, str) and name not in left_out:
            operations.setdefault(mark, []).append(name)
    if adapter.immutable:
        operations.pop("in-place", None)
    routes = [mark for _, mark in marks if isinstance(mark, Route)]
    problems = problems_of(adapter, routes, operations, left_out)
    sample = None if problems else adapter.make(matrix())
    routes = [route for route in routes if route.protocol in protocols_on(device)]
    routes = [route for route in routes if _is_offered(route, sample)]
    if any(route.protocol == TABLE for route in routes):
        routes.append(TABLE_IMPORT)
    return Survey(
        version="unknown" if problems else adapter.version(),
        routes=tuple(routes),
        operations=operations,
        dtypes=[name for name, dtype in DTYPES.items() if _knows(adapter, dtype)],
        has_read_only=adapter.immutable or implements(adapter, "freeze"),
        immutable=adapter.immutable,
        claims_array_api=hasattr(sample, "__array_namespace__"),
        fork_safe=adapter.fork_safe,
        weight=weight,
        problems=problems,
        device=device,
        queues_work=implements(adapter, "copy"),
        left_out=left_out,
    )


def _needing_kernels(adapter: Adapter) -> list[str]:
    names = [name for name, mark in marks_of(adapter) if isinstance(mark, str)]
    names = ["compute"] * implements(adapter, "compute") + names
    return [
        name for name in dict.fromkeys(names) if name not in getattr(adapter, "kernel_free", ())
    ]


def _is_offered(route: Route, sample: Any) -> bool:
    attribute = {
        "export_dlpack": "__dlpack__",
        "export_table": "__dlpack_c_exchange_api__",
        "export_interface": "__array_interface__",
        "export_cuda_interface": "__cuda_array_interface__",
    }.get(route.method)
    if attribute:
        return hasattr(type(sample), attribute) or hasattr(sample, attribute)
    if route.method == "export_buffer":
        return bool(ctypes.pythonapi["PyObject_CheckBuffer"](ctypes.py_object(sample)))
    return True


def _knows(adapter: Adapter, dtype: DType) -> bool:
    values = np.ones(8, dtype.carrier)  # Enough that packing 6-bit elements saves a byte.
    try:
        x = adapter.make_bits(values, dtype.name) if dtype.exotic else adapter.make(values)
        return adapter.dtype(x) == dtype.name
    except Exception:
        return False
