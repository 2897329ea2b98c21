"""Compiles C# with the .NET SDK, and loads it into this process through pythonnet."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pythonnet

from dlconform.simulation.cache import cached

#: How the life of a .NET tensor ends: by `Dispose`, with its dispose scope, or by finalisation.
Lifetime = Literal["dispose", "scope", "finalizer"]

_ASSEMBLY = "TensorOwner.dll"
_SOURCES = sorted(Path(__file__).parent.glob("*.cs"))
_SETTINGS = {
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",  # It then needs no ICU.
    "DOTNET_EnableDiagnostics": "0",  # Or each killed worker would leave pipes in /tmp.
}
#: Compiling hot methods again in the background takes memory, which would pass for a leak.
_STEADY = {"DOTNET_TieredCompilation": "0"}


def sdk_root() -> Path:
    """Return the folder of the .NET SDK."""
    program = shutil.which("dotnet")
    # The last is where conda-forge's SDK lies in this interpreter's environment.
    default = Path(program).resolve().parent if program else Path(sys.prefix, "lib", "dotnet")
    return Path(os.environ.get("DOTNET_ROOT") or default)


def _newest(pattern: str) -> Path:
    found = sorted(sdk_root().glob(pattern), key=lambda path: (len(str(path)), path))
    if not found:
        raise ImportError(f"there is no .NET SDK in {sdk_root()}. Set DOTNET_ROOT to its folder.")
    return found[-1]


def compiler() -> Path:
    """Return the path of the newest C# compiler."""
    return _newest("sdk/*/Roslyn/bincore/csc.dll")


def run_program(program: Path, *arguments: str | Path) -> str:
    """Run an assembly on the SDK's own runtime, and return what it prints."""
    configuration = compiler().with_suffix(".runtimeconfig.json")
    ran = subprocess.run(
        [sdk_root() / "dotnet", "exec", "--runtimeconfig", configuration, program, *arguments],
        env={**_SETTINGS, **os.environ},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if ran.returncode:
        raise ImportError(f"{program.name} failed: {ran.stdout}{ran.stderr}")
    return ran.stdout


def compile_csharp(
    sources: Sequence[Path], references: Sequence[Path], output: Path, kind: str = "library"
) -> None:
    """Call the compiler directly, since `dotnet build` would want to reach NuGet."""
    framework = _newest("packs/Microsoft.NETCore.App.Ref/*/ref/net*").glob("*.dll")
    options = ["-nologo", f"-target:{kind}", "-unsafe", "-optimize", f'-out:"{output}"']
    options += (f'-reference:"{path}"' for path in (*framework, *references))
    run_program(compiler(), *options, *sources)


@cache
def assembly() -> Path:
    """Build the tensor owner from the C# files beside this one."""
    bridge = Path(pythonnet.__file__).parent / "runtime" / "Python.Runtime.dll"
    inputs = [bytes(compiler()), *(path.read_bytes() for path in (*_SOURCES, bridge))]
    built = cached("dotnet", inputs, lambda to: compile_csharp(_SOURCES, [bridge], to / _ASSEMBLY))
    return built / _ASSEMBLY


@cache
def _start() -> None:
    os.environ.update({**_SETTINGS, **_STEADY, **os.environ})
    # pythonnet's search for a runtime reads this, and ignores its own argument `dotnet_root`.
    os.environ["DOTNET_ROOT"] = str(sdk_root())
    pythonnet.load("coreclr")
    # pythonnet unloads by waiting for finalisers while it holds the GIL, which they may need. That
    # hang would be charged to the target. A .NET program runs no finalisers at exit either.
    atexit.unregister(pythonnet.unload)
    atexit.register(pythonnet._RUNTIME.shutdown)  # Any later, it would print a traceback.


@cache
def load_assembly(path: Path, name: str) -> Any:
    """Return a namespace. The runtime starts at the first call, since it cannot be forked."""
    _start()
    importlib.import_module("clr").AddReference(str(path))
    return importlib.import_module(name)


def namespace() -> Any:
    """Return the classes of the tensor owner."""
    return load_assembly(assembly(), "TensorOwner")


def system() -> Any:
    """Start the runtime, and return its namespace System."""
    _start()
    return importlib.import_module("System")


def collect_with_python(collect: Callable[[], None]) -> None:
    """Have `gc.collect()` also collect on the .NET side and run its finalisers, from now on."""

    def after(phase: str, info: dict[str, int]) -> None:
        if phase == "stop" and info["generation"] == 2:
            collect()

    gc.callbacks.append(after)
    atexit.register(gc.callbacks.remove, after)  # Or finalisers would run as Python exits.
