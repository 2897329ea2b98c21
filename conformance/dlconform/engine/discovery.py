"""Turns names into targets and globs into rules, without importing any framework."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement

from dlconform.rules.catalogue import RULES
from dlconform.rules.definition import Rule
from dlconform.targets import ENTRY_POINT_GROUP, Target
from dlconform.workers.cell import REFERENCE
from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.model import BOTH

GENERIC = "array-api"


def adapters() -> dict[str, metadata.EntryPoint]:
    points = metadata.entry_points(group=ENTRY_POINT_GROUP)
    return {point.name: point for point in sorted(points, key=lambda point: point.name)}


def installed() -> list[Target]:
    return [
        Target(name, point.value)
        for name, point in adapters().items()
        if name != GENERIC and install_command(point) is None
    ]


def resolve(words: Sequence[str]) -> list[Target]:
    """The targets that these words name, each once."""
    targets: dict[str, Target] = {}
    for word in words:
        target = _resolve(word)
        if targets.setdefault(target.name, target) != target or target.name in (REFERENCE, BOTH):
            raise BadInput(f"the name {target.name!r} is taken. Rename the file of {word!r}.")
    return list(targets.values())


def _resolve(word: str) -> Target:
    if word.lower().endswith(".py"):
        path = Path(word).expanduser()
        if not path.is_file():
            raise BadInput(f"there is no adapter file {word}")
        return Target(path.stem, str(path.absolute()))
    known = {name.lower(): point for name, point in adapters().items()}
    name, colon, module = word.partition(":")
    point = known.get(name.lower())
    if point is None or (colon and point.name != GENERIC):
        names = [f"{name}:{module or 'MODULE'}" if name == GENERIC else name for name in known]
        raise BadInput(f"unknown target {word!r}. {nearest(word, names)}")
    if point.name == GENERIC:
        if not all(part.isidentifier() for part in module.split(".")):
            raise BadInput(f"{word!r} names no module. Write {GENERIC}:MODULE.")
        package = module.partition(".")[0]
        if not (_spec(package) or PathFinder.find_spec(package, [str(Path.cwd())])):
            raise BadInput(f"{package} is not installed. Install it with: pip install {package}")
        return Target(f"{GENERIC}:{module}", point.value, module)
    if command := install_command(point):
        raise BadInput(f"{point.name} is not installed. Install it with: {command}")
    return Target(point.name, point.value)


def install_command(point: metadata.EntryPoint) -> str | None:
    """None if all that the adapter's module imports at its top level is there."""
    missing = next((name for name in _imports_of(point.module) if _spec(name) is None), None)
    if missing is None:
        return None
    requirements = map(Requirement, (point.dist and point.dist.requires) or ())
    extra = [
        r.name for r in requirements if r.marker and f'extra == "{point.name}"' in str(r.marker)
    ]
    return f"pip install {' '.join(extra) or missing.partition('.')[0]}"


def _imports_of(module: str) -> Iterator[str]:
    spec = _spec(module)
    try:
        tree = ast.parse(Path((spec and spec.origin) or "").read_bytes())
    except (OSError, SyntaxError, ValueError):
        return  # The worker will report what is wrong with it.
    for node in tree.body:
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


def select_rules(globs: Sequence[str]) -> list[Rule]:
    """`layout` and `layout.import` select all that lies under them, as `layout.*` does."""
    chosen: set[str] = set()
    for glob in globs or ["*"]:
        patterns = glob.strip().lower(), f"{glob.strip().lower()}.*"
        matches = {id for id in RULES if any(fnmatchcase(id, pattern) for pattern in patterns)}
        if not matches:
            raise BadInput(f"no rule matches {glob!r}. {_nearest_rules(glob)}")
        chosen |= matches
    return [rule for id, rule in RULES.items() if id in chosen]


def find_rule(id: str) -> Rule:
    if id.lower() not in RULES:
        raise BadInput(f"unknown rule {id!r}. {_nearest_rules(id)}")
    return RULES[id.lower()]


def _nearest_rules(word: str) -> str:
    bare = re.sub(r"[*?]", "", word).strip(".").lower()
    containing = [id for id in RULES if bare and bare in id]
    if containing:
        return f"Did you mean {' or '.join(containing[:3])}?"
    prefixes = {f"{id.rsplit('.', cut)[0]}.*" for id in RULES for cut in (1, 2)}
    return nearest(word, [*RULES, *sorted(prefixes)])
