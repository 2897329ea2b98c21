"""What an interpreter has installed, found out without importing any framework.

As a program it takes a group of entry points and our own adapters in it, and prints its answer.
"""

from __future__ import annotations

import ast
import json
import platform
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

_STABLE = "abi3"


def abi() -> str:
    """Name the ABI for which our extension is built here."""
    free_threaded = sysconfig.get_config_var("Py_GIL_DISABLED")
    return str(sysconfig.get_config_var("SOABI")) if free_threaded else _STABLE


def inventory(group: str, built_in: dict[str, str], modules: list[str]) -> dict[str, Any]:
    """List the location of each adapter, and which `modules` are installed."""
    points = metadata.entry_points(group=group)
    locations = {point.name: point.value for point in points} | built_in
    return {
        "python": platform.python_version() + ("t" if abi() != _STABLE else ""),
        "abi": abi(),
        "suffix": sysconfig.get_config_var("EXT_SUFFIX"),
        "include": sysconfig.get_path("include"),
        "adapters": dict(sorted(locations.items())),
        "modules": [name for name in modules if _spec(name)],
    }


def state_of(location: str) -> tuple[str | None, bool]:
    """Give an adapter's first missing import, and whether it is tested only if it is named."""
    module = location.partition(":")[0]
    return _missing(module), _waits(module)


def _missing(module: str) -> str | None:
    for name in _imports_of(module):
        if _spec(name) is None:
            return name
        # One of our adapters may stand on another.
        if name.startswith("dlconform_frameworks.") and (below := _missing(name)):
            return below
    return None


def _waits(module: str) -> bool:
    """Say whether an adapter's module asks to be tested only if it is named."""
    assignments = (node for node in _statements(module) if isinstance(node, ast.Assign))
    return "ONLY_IF_NAMED = True" in map(ast.unparse, assignments)


@cache
def _statements(module: str) -> list[ast.stmt]:
    spec = _spec(module)
    try:
        return ast.parse(Path((spec and spec.origin) or "").read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return []  # The worker will report what is wrong with it.


def _imports_of(module: str) -> Iterator[str]:
    for node in _statements(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module


def _spec(module: str) -> ModuleSpec | None:
    """Find a module and run none of its packages.

    Below a namespace package such as `nvidia` the path tells all. An ordinary package may
    conjure submodules as it is imported, so there the package stands in for a missing one.
    """
    first, *rest = module.split(".")
    spec = sys.modules[first].__spec__ if first in sys.modules else find_spec(first)
    for part in rest:
        if spec is None:
            break
        below = PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
        if below is None and spec.origin:
            break
        spec = below
    return spec


if __name__ == "__main__":
    found = inventory(*json.loads(sys.argv[1]))
    # Another question would cost another process, so the state of each adapter goes along.
    found["states"] = {each: state_of(each) for each in found["adapters"].values()}
    print("\n" + json.dumps(found))
