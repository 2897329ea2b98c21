"""A user's function as a target, and how a worker gets hold of it."""

from __future__ import annotations

import importlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from typing import Any

from dlconform.scenario.function import Contract, FunctionAdapter
from dlconform.targets import Target

#: This is set in a worker that has a function, which must not start a check of its own.
IN_WORKER = "DLCONFORM_CHECKING"


class WrongFunction(Exception):
    """What the user named does not exist, or cannot be called as they said."""


@dataclass(frozen=True)
class FunctionTarget(Target):
    """A function that is either named by `location`, as MODULE:FUNCTION, or pickled."""

    contract: Contract = field(default_factory=Contract)
    #: The pickled keywords of `FunctionAdapter`.
    pickled: bytes = field(default=b"", repr=False)
    #: MODULE:FUNCTION of the model, if it is named and not pickled.
    like: str = ""
    #: The user's `sys.path`, and the files of the modules that they loaded from elsewhere.
    path: tuple[str, ...] = ()
    files: tuple[tuple[str, str], ...] = ()

    def load(self) -> FunctionAdapter:
        os.environ[IN_WORKER] = "1"
        importlib.import_module("numpy.random")  # Once in the template, and not in every fork.
        sys.path[:] = dict.fromkeys([*self.path, *sys.path])
        sys.meta_path.insert(0, _KnownFiles(dict(self.files)))
        if self.pickled:
            adapter = FunctionAdapter(contract=self.contract, **pickle.loads(self.pickled))
        else:
            like = find(self.like) if self.like else None
            adapter = FunctionAdapter(find(self.location), self.contract, like)
        _require_arity(adapter.function, self.name, self.contract.arguments)
        if adapter.like is not None:
            _require_arity(adapter.like, "`like`", self.contract.arguments)
        return adapter


class _KnownFiles:
    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return spec_from_file_location(name, self._files[name]) if name in self._files else None


def find(location: str) -> Callable[..., Any]:
    """Import MODULE:FUNCTION, where the second part may have dots."""
    module, _, qualified = location.partition(":")
    try:
        found: Any = importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        raise WrongFunction(f"there is no module {module}") from None
    for name in qualified.split("."):
        if not hasattr(found, name):
            close = " or ".join(get_close_matches(name, dir(found)))
            raise WrongFunction(
                f"{module} has no {qualified}." + f" Did you mean {close}?" * bool(close)
            )
        found = getattr(found, name)
    if not callable(found):
        raise WrongFunction(f"{location} is a {type(found).__name__}, which cannot be called")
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
        arrays = f"{count} array{'s' * (count != 1)}" if count else "no arguments"
        advice = "Say how many it takes with `arguments`, and bind" if count else "Bind"
        raise WrongFunction(
            f"{name} cannot be called with {arrays}: {error}. "
            f"{advice} other parameters with a lambda or functools.partial."
        ) from None
