"""A user's function as the destination of a diagnosis. It is an adapter with one route."""

from __future__ import annotations

import inspect
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from dlconform.adapter import BUFFER, DLPACK, INTERFACE, Adapter, imports, in_place
from dlconform.diagnosis.exports import offers
from dlconform.diagnosis.model import ARRAY_METHOD, NoArray
from dlconform.workers.target import Target
from dlconform_reports.errors import BadInput

#: The code of a fix has its own use for these names.
_TAKEN = {"x", "np", "types", "convert", "block", "aligned", "interface"}


class CallableAdapter(Adapter):
    """Passes an array to a function, and reads what that returns, of whichever library it is."""

    library = np

    def __init__(self, function: Callable[[Any], Any], home: Adapter | None) -> None:
        self.function = function
        self.module, self.name = name_of(function)
        self._home = home = home or Adapter()
        self.fork_safe, self.full_width = home.fork_safe, home.full_width

    def settings(self) -> dict[str, str]:
        return self._home.settings()

    @imports(DLPACK, "the function", takes="any-object")
    @imports(INTERFACE, "the function", takes="any-object")
    @imports(BUFFER, "the function", takes="any-object")
    def make(self, x: Any) -> Any:
        return self.function(x)

    def read(self, x: Any) -> np.ndarray:
        if not any(offers(x, each) for each in (ARRAY_METHOD, INTERFACE, BUFFER)):
            raise TypeError("it has only DLPack") if offers(x, DLPACK) else NoArray()
        for settle in ("detach", "resolve_conj", "resolve_neg"):
            x = getattr(x, settle)() if hasattr(type(x), settle) else x
        return np.asarray(x).copy()

    def compute(self, x: Any) -> Any:
        return x + 1

    @in_place
    def add(self, x: Any) -> None:
        x += 1

    @in_place
    def set_item(self, x: Any) -> None:
        x[...] = 7


@dataclass(frozen=True, eq=False)
class CallableConsumer(Target):
    """Holds the function, or in a new interpreter its pickle, which only `load` opens."""

    function: Callable[[Any], Any] | bytes
    #: The adapter of the library that it belongs to or uses, which knows that library's settings.
    home: Target | None
    pack: Callable[[object], bytes] | None = None

    def load(self) -> Adapter:
        function, home = self.function, None
        with suppress(Exception):
            home = self.home.load() if self.home else None
        return CallableAdapter(
            pickle.loads(function) if isinstance(function, bytes) else function, home
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if not (packed := self.pack(self.function) if self.pack else self.function):
            raise BadInput(f"{self.name} must be tried in a new process, and cannot be pickled")
        return type(self), (self.name, packed, self.home)


def name_of(function: Any) -> tuple[str, str]:
    """Give the module that code must import to call a function, if any, and what it then writes."""
    name, parts = getattr(function, "__name__", ""), _module_of(function).split(".")
    for module in (".".join(parts[: count + 1]) for count in range(len(parts))):
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
            return module, f"{module}.{name}"
    is_plain = name.isidentifier() and name not in _TAKEN and not inspect.ismethod(function)
    return "", name if is_plain else "to"


def modules_of(function: Any) -> list[str]:
    """Name the module of a function, and those of the globals that its code mentions."""
    mentioned: list[Any] = []
    with suppress(TypeError, ValueError):
        found = inspect.getclosurevars(function)
        mentioned += *found.globals.values(), *found.nonlocals.values()
    return [_module_of(each) for each in (getattr(function, "func", function), *mentioned)]


def _module_of(value: Any) -> str:
    is_module = isinstance(value, ModuleType)
    return str(value.__name__ if is_module else getattr(value, "__module__", ""))
