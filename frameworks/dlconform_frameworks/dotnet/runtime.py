"""Compiles the C# files beside this one, and loads them into this process through pythonnet."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import shutil
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import Any

import pythonnet

from dlconform.simulation.cache import cached

_ASSEMBLY = "TensorOwner.dll"
_SOURCES = sorted(Path(__file__).parent.glob("*.cs"))
_SETTINGS = {
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",  # It then needs no ICU.
    "DOTNET_EnableDiagnostics": "0",  # Or each killed worker would leave pipes in /tmp.
}


def sdk_root() -> Path:
    program = shutil.which("dotnet")
    # The last is where conda-forge's SDK lies in this interpreter's environment.
    default = Path(program).resolve().parent if program else Path(sys.prefix, "lib", "dotnet")
    return Path(os.environ.get("DOTNET_ROOT") or default)


def _newest(pattern: str) -> Path:
    found = sorted(sdk_root().glob(pattern), key=lambda path: (len(str(path)), path))
    if not found:
        raise ImportError(f"there is no .NET SDK in {sdk_root()}. Set DOTNET_ROOT to its folder.")
    return found[-1]


@cache
def assembly() -> Path:
    """Build the C# code.

    The compiler is called directly, since `dotnet build` would want to reach NuGet.
    """
    compiler = _newest("sdk/*/Roslyn/bincore/csc.dll")
    references = [*_newest("packs/Microsoft.NETCore.App.Ref/*/ref/net*").glob("*.dll")]
    references.append(Path(pythonnet.__file__).parent / "runtime" / "Python.Runtime.dll")
    inputs = [bytes(compiler), *(path.read_bytes() for path in (*_SOURCES, references[-1]))]
    return cached("dotnet", inputs, partial(_compile, compiler, references)) / _ASSEMBLY


def _compile(compiler: Path, references: list[Path], folder: Path) -> None:
    options = ["-nologo", "-target:library", "-unsafe", "-optimize", f'-out:"{folder / _ASSEMBLY}"']
    options += (f'-reference:"{path}"' for path in references)
    ran = subprocess.run(
        [sdk_root() / "dotnet", compiler, *options, *_SOURCES],
        env={**_SETTINGS, **os.environ},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if ran.returncode:
        raise ImportError(f"the C# compiler failed: {ran.stdout}{ran.stderr}")


@cache
def namespace() -> Any:
    """Return the C# classes. The runtime starts at the first call, since it cannot be forked."""
    os.environ.update({**_SETTINGS, **os.environ})
    pythonnet.load("coreclr", dotnet_root=str(sdk_root()))
    # Unloading collects over and over, which beside PyTorch takes so long as to pass for a hang.
    atexit.register(gc.freeze)
    importlib.import_module("clr").AddReference(str(assembly()))
    return importlib.import_module("TensorOwner")


def system() -> Any:
    namespace()
    return importlib.import_module("System")


@cache
def collect_with_python() -> None:
    """Have `gc.collect()` also collect on the .NET side and run its finalisers, from now on."""
    collect = namespace().Collector.Collect

    def after(phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == 2:
            collect()

    gc.callbacks.append(after)
    atexit.register(gc.callbacks.remove, after)  # Before pythonnet unloads.
