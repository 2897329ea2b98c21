"""How a worker turns the name of a framework into its adapter."""

from __future__ import annotations

import importlib
import sys
from dataclasses import dataclass
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from dlconform.adapter import Adapter
from dlconform.cuda_adapter import CudaAdapter
from dlconform.workers.target import Target


@dataclass(frozen=True)
class FrameworkTarget(Target):
    """An adapter, by where its class is."""

    kind = "framework"

    #: "module:Class" from an entry point, or the path of a file.
    location: str
    #: The MODULE of `array-api:MODULE`, for the adapter's constructor.
    argument: str | None = None

    @property
    def files(self) -> list[Path]:
        return [Path(self.location)] if self.location.lower().endswith(".py") else []

    def load(self) -> Any:
        if self.files:
            return _adapter_in(Path(self.location), not self.device.is_host)()
        module, _, name = self.location.partition(":")
        adapter = getattr(importlib.import_module(module), name)
        if self.argument is None:
            return adapter()
        sys.path.append(str(Path.cwd()))  # Last, so that it shadows nothing else.
        _import_from_working_folder(self.argument.partition(".")[0])
        return adapter(self.argument)


def _import_from_working_folder(package: str) -> None:
    """Prefer the package in the working folder to an installed one, unless it is not built."""
    spec = PathFinder.find_spec(package, [str(Path.cwd())])
    if spec is None or spec.loader is None or package in sys.modules:
        return
    try:
        spec.loader.exec_module(sys.modules.setdefault(package, module_from_spec(spec)))
    except ImportError:
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]


def _adapter_in(path: Path, cuda: bool) -> Any:
    """Load the adapter class from a file.

    A file may have an adapter for the CPU, one for CUDA, or both.
    """
    sys.path.append(str(path.parent))
    # Not under its own name: an adapter is often named after the library that it imports.
    name = "dlconform_adapter_" + path.stem.replace(".", "_")
    spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    found = [
        value
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Adapter) and value.__module__ == spec.name
    ]
    found = [adapter for adapter in found if issubclass(adapter, CudaAdapter) == cuda]
    if len(found) != 1:
        base = "CudaAdapter" if cuda else "Adapter"
        raise TypeError(f"{path.name} must define one subclass of {base}, and has {len(found)}")
    return found[0]
