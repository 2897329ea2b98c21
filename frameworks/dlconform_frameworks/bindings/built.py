"""The extensions. Each is an attribute, built on first use against the installed tool."""

from __future__ import annotations

import sys
import sysconfig
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

from dlconform.simulation import tools
from dlconform.simulation.cache import cached

_HERE = Path(__file__).parent
_SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
_CXX = ("-std=c++17", "-fvisibility=hidden", "-fno-strict-aliasing")


def _nanobind(tool: Any, folder: Path) -> list[str]:
    root = Path(tool.include_dir()).parent
    sources = [each for each in root.glob("src/*.cpp") if each.name == "nb_combined.cpp"]
    has_array_api = "array_api" in (root / "include/nanobind/ndarray.h").read_text("utf-8")
    return [
        *tools.compiler("C++", "CXX", "c++"),
        *(*_CXX, f"-DHAS_ARRAY_API={has_array_api:d}"),
        *(f"-I{root / each}" for each in ("include", "ext/robin_map/include")),
        *map(str, [_HERE / "with_nanobind.cpp", *(sources or root.glob("src/*.cpp"))]),
    ]


def _pybind11(tool: Any, folder: Path) -> list[str]:
    source = str(_HERE / "with_pybind11.cpp")
    return [*tools.compiler("C++", "CXX", "c++"), *_CXX, f"-I{tool.get_include()}", source]


def _cython(tool: Any, folder: Path) -> list[str]:
    source = str(folder / "with_cython.c")
    command = [sys.executable, "-m", "cython", "-3", str(_HERE / "with_cython.pyx"), "-o", source]
    tools.run("translate the extension", command)
    return [*tools.compiler("C", "CC", "cc"), source]


#: For each tool's module, what gives the compiler's command.
_COMMANDS: dict[str, Callable[[Any, Path], list[str]]] = {
    "nanobind": _nanobind,
    "pybind11": _pybind11,
    "cython": _cython,
}


def _build(name: str, folder: Path) -> None:
    flags = ["-shared", "-fPIC", "-O0", "-DNDEBUG", "-w", "-I", sysconfig.get_path("include")]
    flags += ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
    command = [*_COMMANDS[name](import_module(name), folder), *flags]
    tools.run(f"build an extension with {name}", [*command, "-o", folder / f"built{_SUFFIX}"])


def __getattr__(name: str) -> ModuleType:
    if name not in _COMMANDS:
        raise AttributeError(name)
    return load_extension(name)


@cache
def load_extension(name: str) -> ModuleType:
    """Import the extension that uses this binding tool, and build it if the cache lacks it."""
    tool = import_module(name)
    sources = [each.read_bytes() for each in (_HERE / "held.h", *_HERE.glob(f"with_{name}.*"))]
    inputs = [*sources, f"{tool.__version__} {tool.__file__} {_SUFFIX}".encode()]
    path = cached(name, inputs, partial(_build, name)) / f"built{_SUFFIX}"
    spec = util.spec_from_file_location(f"with_{name}", path)
    assert spec and spec.loader
    extension = util.module_from_spec(spec)
    spec.loader.exec_module(extension)
    return extension
