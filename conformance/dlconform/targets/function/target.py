"""A user's function as a target, and how a worker gets hold of it."""

from __future__ import annotations

import importlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from dlconform.adapter import Adapter
from dlconform.dtypes import NUMERIC
from dlconform.protocols.registry import PROTOCOLS
from dlconform.scenario.arguments import FrameworkSupplier, ReferenceSupplier, Supplier
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.checkup import Checkup
from dlconform.scenario.context import CaseContext
from dlconform.scenario.framework import Framework
from dlconform.scenario.function import Contract, Function, FunctionAdapter
from dlconform.workers.boot import KnownPackages
from dlconform.workers.specs import TestSpec
from dlconform.workers.target import Misnamed, Target

#: This is set in a worker that has a function, which must not start a check of its own.
IN_WORKER = "DLCONFORM_CHECKING"


@dataclass(frozen=True)
class FunctionTarget(Target):
    """A function that is either named by `location`, as MODULE:FUNCTION, or pickled."""

    kind = "function"

    location: str
    contract: Contract = field(default_factory=Contract)
    #: The pickled keywords of `FunctionAdapter`.
    pickled: bytes = field(default=b"", repr=False)
    #: MODULE:FUNCTION of the model, if it is named and not pickled.
    like: str = ""
    #: The user's `sys.path`, and the files of the modules that they loaded from elsewhere.
    path: tuple[str, ...] = ()
    modules: tuple[tuple[str, str], ...] = ()

    def load(self) -> FunctionAdapter:
        os.environ[IN_WORKER] = "1"
        importlib.import_module("numpy.random")  # Once in the template, and not in every fork.
        sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        sys.meta_path.insert(0, KnownPackages(dict(self.modules)))
        if self.pickled:
            adapter = FunctionAdapter(contract=self.contract, **pickle.loads(self.pickled))
        else:
            like = find(self.like) if self.like else None
            adapter = FunctionAdapter(find(self.location), self.contract, like)
        _require_arity(adapter.function, self.name, self.contract.arguments)
        if adapter.like is not None:
            _require_arity(adapter.like, "`like`", self.contract.arguments)
        return adapter

    def describe(self, adapter: Adapter, checkup: Checkup) -> Capabilities:
        """Describe it without calling it. It has no routes, so no other rule applies to it."""
        assert isinstance(adapter, FunctionAdapter)
        version = str(getattr(sys.modules.get(adapter.package), "__version__", "(function)"))
        return Capabilities(version, (), (), {}, list(NUMERIC), False, "", True, len(sys.modules))

    def participants(
        self,
        ctx: CaseContext,
        test: TestSpec,
        capabilities: Mapping[str, Capabilities],
        adapters: Mapping[str, Adapter],
    ) -> list[Function]:
        """Join the function with what makes its arguments, in the form that the route names."""
        adapter = adapters[self.name]
        assert isinstance(adapter, FunctionAdapter)
        supplier: Supplier = ReferenceSupplier(ctx, test.route)
        if len(test.frameworks) > 1:
            name, protocol = test.producer, PROTOCOLS[test.protocol]
            way_out = capabilities[name].route("export", protocol.name)
            producer = Framework(ctx, name, adapters[name], capabilities[name], protocol, way_out)
            supplier = FrameworkSupplier(ctx, test.route, producer, self.contract.mutates)
        return [Function(ctx, self.name, adapter, supplier)]


def find(location: str) -> Callable[..., Any]:
    """Import MODULE:FUNCTION, where the second part may have dots."""
    module, _, qualified = location.partition(":")
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise Misnamed(f"there is no module {module}") from None
    for name in qualified.split("."):
        if not hasattr(found, name):
            close = " or ".join(get_close_matches(name, dir(found)))
            raise Misnamed(
                f"{module} has no {qualified}." + (f" Did you mean {close}?" if close else "")
            )
        found = getattr(found, name)
    if not callable(found):
        raise Misnamed(f"{location} is a {type(found).__name__}, which cannot be called")
    function: Callable[..., Any] = found
    return function


def _require_arity(function: Callable[..., Any], name: str, count: int) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # Compiled functions often have none.
        return
    try:
        signature.bind(*[None] * count)
    except TypeError as error:
        arrays = f"{count} array{'s' if count != 1 else ''}" if count else "no arguments"
        advice = "Say how many it takes with `arguments`, and bind" if count else "Bind"
        raise Misnamed(
            f"{name} cannot be called with {arrays}: {error}. "
            f"{advice} other parameters with a lambda or functools.partial."
        ) from None
