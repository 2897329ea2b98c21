"""Finds the user's TorchSharp, and binds it to the libtorch that Python's PyTorch has loaded."""

from __future__ import annotations

import ctypes
import os
import shutil
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from dlconform.simulation.cache import cached
from dlconform_frameworks.dotnet import runtime

FOLDER = "DLCONFORM_TORCHSHARP"

_MANAGED, _NATIVE, _LAYER = "TorchSharp.dll", "libLibTorchSharp.so", "TorchSharpLayer.dll"
_SOURCE = Path(__file__).with_name("Layer.cs")


def _users_files() -> tuple[Path, Path]:
    advice = f"Set {FOLDER} to a folder with TorchSharp, such as the output of `dotnet publish`."
    if not (given := os.environ.get(FOLDER)):
        raise ImportError(f"TorchSharp does not come with dlconform. {advice}")
    if not (folder := Path(given).expanduser().absolute()).is_dir():
        raise ImportError(f"there is no folder {folder}. {advice}")
    natives = [*folder.glob(_NATIVE), *folder.glob(f"runtimes/linux-*/native/{_NATIVE}")]
    for name, found in ((_MANAGED, (folder / _MANAGED).is_file()), (_NATIVE, natives)):
        if not found:
            raise ImportError(f"{folder} has no {name}. {advice}")
    return folder / _MANAGED, natives[0]


def _stage(managed: Path, native: Path, folder: Path) -> None:
    """Copy TorchSharp away from the libtorch beside it, since a process can have only one."""
    for path in (*managed.parent.glob("*.dll"), native):
        shutil.copy(path, folder)
    runtime.compile_csharp([_SOURCE], [managed], folder / _LAYER, "exe")
    (folder / "versions").write_text(runtime.run_program(folder / _LAYER))


@cache
def _staged() -> Path:
    managed, native = _users_files()
    inputs = [bytes(runtime.compiler()), *map(Path.read_bytes, (_SOURCE, managed, native))]
    return cached("torchsharp", inputs, partial(_stage, managed, native))


@cache
def checked_version() -> str:
    """Return TorchSharp's version, or raise `ImportError` if it cannot run beside this PyTorch."""
    version, needed = (_staged() / "versions").read_text().split()
    series = ".".join(needed.split(".")[:2])
    if not torch.__version__.startswith(f"{series}."):
        raise ImportError(
            f"TorchSharp {version} needs libtorch {series}, and this PyTorch is "
            f"{torch.__version__}. They must share one libtorch: install torch=={series}.*"
        )
    try:
        ctypes.CDLL(str(_staged() / _NATIVE))
    except OSError as error:
        raise ImportError(f"TorchSharp does not fit this PyTorch's libtorch: {error}") from None
    return version


@cache
def layer() -> Any:
    """Return the class in Layer.cs. From then on, `gc.collect()` collects on both sides."""
    checked_version()
    runtime.load_assembly(_staged() / _MANAGED, "TorchSharp")
    found = runtime.load_assembly(_staged() / _LAYER, "TorchSharpLayer").Layer
    runtime.collect_with_python(found.Collect)
    return found


@cache
def sharp() -> Any:
    """Return TorchSharp's class `torch`."""
    layer()
    return runtime.load_assembly(_staged() / _MANAGED, "TorchSharp").torch
