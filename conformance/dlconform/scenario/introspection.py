"""Finds out the capabilities of an adapter, inside a worker."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from dlconform.adapter import OPTIONAL_METHODS, Adapter, Route, implements, marks_of
from dlconform.cases.limits import Limits
from dlconform.cuda_adapter import CudaAdapter
from dlconform.devices import Device
from dlconform.dtypes import DTYPES, NUMERIC, DType
from dlconform.protocols.registry import PROTOCOLS, protocols_on
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.checkup import Checkup, Problem, sample
from dlconform.scenario.naming import names_of

#: The marks of methods that need not work on the usual small array, and that only the host tries.
_CHOOSY = ("computes", "only-reads", "everyday")


class UnusableAdapter(Exception):
    """The adapter failed its check-up."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__("; ".join(map(str, problems)))
        self.problems = problems


def capabilities_of(adapter: Adapter, device: Device, checkup: Checkup) -> Capabilities:
    """Try the adapter out, with no exchange, so that one whose exchanges all crash is tested."""
    modules_loaded, marks = len(sys.modules), marks_of(adapter)
    needs_kernels = _needing_kernels(adapter) if device.simulated else []
    operations: dict[str, list[str]] = {}
    for name, mark in marks:
        if isinstance(mark, str) and name not in needs_kernels:
            operations.setdefault(mark, []).append(name)
    # An adapter for CUDA inherits the sources that make arrays on the host.
    sources = [
        n for n in operations.pop("source", ()) if device.is_host or _is_for_cuda(adapter, n)
    ]
    choosy = {mark: operations.pop(mark, []) for mark in _CHOOSY}
    if adapter.immutable:
        operations.pop("in-place", None)
    methods = [m for m in OPTIONAL_METHODS if implements(adapter, m) and m not in needs_kernels]
    routes = [mark for _, mark in marks if isinstance(mark, Route)]
    routes = [r for r in routes if device.is_host or not r.minor or _is_for_cuda(adapter, r.method)]
    if problems := checkup.problems_of(adapter, methods, routes, operations):
        raise UnusableAdapter(problems)
    array = adapter.make(sample(checkup.limits)) if "make" in methods else None
    left_out = checkup.left_out
    operations = {
        mark: [n for n in names if n not in left_out] for mark, names in operations.items()
    }
    operations["ineffective"] = checkup.ineffective
    dtypes = [name for name, dtype in DTYPES.items() if _knows(adapter, dtype, checkup.limits)]
    if {"make", "read"} <= {*methods}:
        checkup.try_dtypes(adapter, [name for name in dtypes if name in NUMERIC])
    usable = _usable_routes(routes, array, device)
    _require_distinct_names(usable)
    capabilities = Capabilities(
        version=adapter.version(),
        routes=usable,
        methods=tuple(method for method in methods if method not in left_out),
        operations={mark: names for mark, names in operations.items() if names},
        dtypes=dtypes,
        immutable=adapter.immutable,
        array_api_version=_array_api_version(adapter, array),
        fork_safe=adapter.fork_safe,
        modules_loaded=modules_loaded,
        device=device,
        needs_kernels=needs_kernels,
        left_out=left_out,
        settings=adapter.settings(),
        file=str(getattr(adapter.library, "__file__", None) or ""),
        limits=checkup.limits,
        names=names_of(adapter, usable, array),
    )
    for mark, names in choosy.items() if array is not None and device.is_host else ():
        if working := checkup.working_on_some(adapter, names, makes=mark == "everyday"):
            capabilities.operations[mark] = working
    if array is not None and (working := checkup.sources_of(adapter, sources)):
        capabilities.operations["source"] = working
    return capabilities


def _is_for_cuda(adapter: Adapter, method: str) -> bool:
    owner = next(cls for cls in type(adapter).__mro__ if method in vars(cls))
    return issubclass(owner, CudaAdapter)


def _array_api_version(adapter: Adapter, array: Any) -> str:
    """Return the version that the library states, or that its arrays' namespace does."""
    if version := getattr(adapter.library, "__array_api_version__", ""):
        return str(version)
    if not hasattr(array, "__array_namespace__"):
        return ""
    with suppress(Exception):
        return str(array.__array_namespace__().__array_api_version__)
    return "2021.12"  # This first version had no such attribute.


def _needing_kernels(adapter: Adapter) -> list[str]:
    marks = ((name, mark) for name, mark in marks_of(adapter) if isinstance(mark, str))
    names = [name for name, mark in marks if mark not in ("source", *_CHOOSY)]
    if implements(adapter, "compute"):
        names.insert(0, "compute")
    return [
        name for name in dict.fromkeys(names) if name not in getattr(adapter, "kernel_free", ())
    ]


def _usable_routes(marked: list[Route], array: Any, device: Device) -> tuple[Route, ...]:
    """Leave out the standard routes of the protocols that the framework's arrays lack."""
    protocols = [PROTOCOLS[name] for name in protocols_on(device)]
    offered = [each for each in protocols if array is not None and each.is_offered_by(array)]
    lacking = {each.export_method for each in protocols if each not in offered}
    routes = [r for r in marked if r.protocol in protocols_on(device) and r.method not in lacking]
    routes += (route for protocol in offered for route in protocol.own_routes)
    return tuple(route for route in routes if route.side == "import" or array is not None)


def _knows(adapter: Adapter, dtype: DType, limits: Limits) -> bool:
    if adapter.dtypes is not None and dtype.name not in adapter.dtypes:
        return False
    if not implements(adapter, "make"):  # A pure consumer refuses what it does not know.
        return not dtype.exotic
    # With this many, packing 6-bit elements saves a byte.
    values = np.ones(limits.shape_for((8,)), dtype.storage)
    try:
        x = adapter.make_bits(values, dtype.name) if dtype.exotic else adapter.make(values)
        return adapter.dtype(x) == dtype.name
    except BaseException:  # A panic in Rust is no `Exception`.
        return False


def _require_distinct_names(routes: Iterable[Route]) -> None:
    """Refuse two methods for one route, whose results nothing could tell apart."""
    methods: dict[tuple[str, str, str], str] = {}
    for route in routes:
        first = methods.setdefault((route.side, route.protocol, route.name), route.method)
        if first != route.method:
            raise TypeError(
                f"`{first}` and `{route.method}` are both the {route.protocol} route "
                f"{route.name!r}. Give one route another name, or override `{first}`."
            )
