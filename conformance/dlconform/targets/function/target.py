"""A user's function as a target, and how a worker gets hold of it."""

from __future__ import annotations

import importlib
import inspect
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dlconform.adapter import SCRATCH, Adapter
from dlconform.cases.model import Case, Variation
from dlconform.dtypes import NUMERIC
from dlconform.protocols.registry import PROTOCOLS
from dlconform.scenario.arguments import FrameworkSupplier, ReferenceSupplier, Supplier
from dlconform.scenario.capabilities import Capabilities
from dlconform.scenario.checkup import Checkup
from dlconform.scenario.context import CaseContext
from dlconform.scenario.example import ExampleFunction, generated_example
from dlconform.scenario.framework import Framework
from dlconform.scenario.function import Contract, Function, FunctionAdapter
from dlconform.system.confinement import confined, cut_off_from_what_opens, restrict_to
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
    #: The files of its recorded calls. Nobody has said what such a function does, or that it is
    #: safe to call.
    recorded: tuple[str, ...] = ()
    #: The frameworks whose arrays its examples have.
    libraries: tuple[Target, ...] = ()

    @property
    def parent(self) -> Target | None:
        module = self.location.partition(":")[0]
        return (
            Imports(f"the import of {module}", module, self.path, self.modules)
            if self.recorded
            else None
        )

    def load(self) -> FunctionAdapter:
        _prepare(self.path, self.modules)
        libraries = {each.name: each.load() for each in self.libraries}
        if self.recorded:
            examples = [pickle.loads(Path(file).read_bytes()) for file in self.recorded]
            with cut_off_from_what_opens():
                found = find(self.location)
            function = _in_scratch_folder(found)
            return FunctionAdapter(function, examples=examples, libraries=libraries)
        if self.pickled:
            adapter = FunctionAdapter(contract=self.contract, **pickle.loads(self.pickled))
        else:
            like = find(self.like) if self.like else None
            adapter = FunctionAdapter(find(self.location), self.contract, like)
        if adapter.examples:
            return replace(adapter, libraries=libraries)
        _require_arity(adapter.function, self.name, self.contract.arguments)
        if adapter.like is not None:
            _require_arity(adapter.like, "`like`", self.contract.arguments)
        return adapter

    def describe(self, adapter: Adapter, checkup: Checkup) -> Capabilities:
        """Describe it without calling it. It has no routes, so no other rule applies to it."""
        assert isinstance(adapter, FunctionAdapter)
        version = str(getattr(sys.modules.get(adapter.package), "__version__", "(function)"))
        return Capabilities(version, (), (), {}, list(NUMERIC), False, "", True, len(sys.modules))

    def script_names(self, adapter: Adapter) -> dict[str, object]:
        return {name: getattr(adapter, name) for name in ("function", "like", "equals")}

    def participants(
        self,
        ctx: CaseContext,
        test: TestSpec,
        case: Case,
        capabilities: Mapping[str, Capabilities],
        adapters: Mapping[str, Adapter],
    ) -> list[Function]:
        """Join the function with what makes its arguments, in the form that the route names."""
        adapter = adapters[self.name]
        assert isinstance(adapter, FunctionAdapter)
        supplier: Supplier = ReferenceSupplier(ctx, test.route)
        if isinstance(case, Variation):
            return [self._with_example(ctx, test, case, adapters)]
        if len(test.frameworks) > 1:
            name, protocol = test.producer, PROTOCOLS[test.protocol]
            way_out = capabilities[name].route("export", protocol.name)
            producer = Framework(ctx, name, adapters[name], capabilities[name], protocol, way_out)
            supplier = FrameworkSupplier(ctx, test.route, producer, self.contract.mutates)
        return [Function(ctx, self.name, adapter, supplier)]

    def _with_example(
        self, ctx: CaseContext, test: TestSpec, case: Variation, adapters: Mapping[str, Adapter]
    ) -> ExampleFunction:
        adapter, inferred = adapters[self.name], bool(self.recorded)
        assert isinstance(adapter, FunctionAdapter)
        if case.example is None:
            example, adapter = generated_example(case), replace(adapter, like=None)
        else:
            example = adapter.examples[case.example]
        if inferred:
            adapter = replace(adapter, contract=Contract(mutates=bool(case.written)))
        producer = test.producer if len(test.frameworks) > 1 else ""
        libraries = {**adapter.libraries, **({producer: adapters[producer]} if producer else {})}
        supplier = ReferenceSupplier(ctx, test.route)
        return ExampleFunction(
            ctx, self.name, adapter, supplier, case, example, libraries, producer, inferred
        )


@dataclass(frozen=True)
class Imports(Target):
    """A module that is imported once, for the workers of all its functions."""

    kind = FunctionTarget.kind

    module: str
    path: tuple[str, ...]
    modules: tuple[tuple[str, str], ...]

    def load(self) -> Adapter:
        _prepare(self.path, self.modules)
        with cut_off_from_what_opens():
            importlib.import_module(self.module)
        return Adapter()


def _prepare(path: Sequence[str], modules: Sequence[tuple[str, str]]) -> None:
    os.environ[IN_WORKER] = "1"
    importlib.import_module("numpy.random")  # Once in the template, and not in every fork.
    sys.path[:] = dict.fromkeys([*path, *sys.path])
    sys.meta_path.insert(0, KnownPackages(dict(modules)))


def _in_scratch_folder(function: Callable[..., Any]) -> Callable[..., Any]:
    """Move to a new folder, and give a function that is refused whatever reaches outside."""
    folder = os.environ["TMPDIR"] = tempfile.tempdir = tempfile.mkdtemp(dir=os.environ[SCRATCH])
    os.chdir(folder)
    restrict_to([folder, "/dev"])

    def call(*args: Any, **kwargs: Any) -> Any:
        with confined():
            return function(*args, **kwargs)

    call.__module__ = getattr(function, "__module__", None) or __name__
    return call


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
