"""Turns names into targets, without importing any framework."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from dlconform.adapter import CPU, CUDA
from dlconform.engine.selection import find_rule as find_rule
from dlconform.engine.selection import select_rules as select_rules
from dlconform.targets import Target, entry_point_group
from dlconform.workers import interpreter
from dlconform.workers.cell import REFERENCE
from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.model import BOTH

GENERIC = "array-api"


@dataclass(frozen=True)
class Place:
    """Where workers run, which decides what adapters there are."""

    python: str = sys.executable
    device: str = CPU

    @classmethod
    def of(cls, python: str | Path | None, device: str = CPU) -> Place:
        """From what a user wrote. Refuses an interpreter in which no worker could run."""
        return cls(interpreter.locate(python), device)

    @cached_property
    def _inventory(self) -> dict[str, Any]:
        group = entry_point_group(self.device)
        ours = metadata.distribution("dlconform").entry_points.select(group=group)
        return interpreter.ask(self.python, group, {p.name: p.value for p in ours}, [])

    @property
    def python_version(self) -> str:
        return str(self._inventory["python"])

    @property
    def adapters(self) -> dict[str, str]:
        """The location of each, by name, whether or not its framework is installed."""
        return {name: location for name, (location, _) in self._inventory["adapters"].items()}

    def install_command(self, name: str) -> str | None:
        """None if all that the adapter's module imports at its top level is there."""
        missing = self._inventory["adapters"][name][1]
        if missing is None:
            return None
        requirements = map(Requirement, metadata.requires("dlconform") or ())
        extra = [_spelled(r) for r in requirements if f'extra == "{name}"' in str(r.marker)]
        return f"{self.pip} install {' '.join(extra) or missing.partition('.')[0]}"

    @property
    def pip(self) -> str:
        return "pip" if self.python == sys.executable else f"{shlex.quote(self.python)} -m pip"

    def has(self, package: str) -> bool:
        installed = interpreter.ask(self.python, "", {}, [package])["modules"]
        return bool(installed or PathFinder.find_spec(package, [str(Path.cwd())]))


def _spelled(requirement: Requirement) -> str:
    extras = ",".join(sorted(requirement.extras))
    return shlex.quote(requirement.name + (extras and f"[{extras}]"))


def installed(place: Place | None = None) -> list[Target]:
    place = place or Place()
    return [
        Target(name, location, device=place.device)
        for name, location in place.adapters.items()
        if name != GENERIC and place.install_command(name) is None
    ]


def resolve(words: Sequence[str], place: Place | None = None) -> list[Target]:
    """The targets that these words name, each once."""
    place = place or Place()
    targets: dict[str, Target] = {}
    for word in words:
        target = _resolve(word, place)
        if targets.setdefault(target.name, target) != target or target.name in (REFERENCE, BOTH):
            raise BadInput(f"the name {target.name!r} is taken. Rename the file of {word!r}.")
    return list(targets.values())


def _resolve(word: str, place: Place) -> Target:
    if word.lower().endswith(".py"):
        path = Path(word).expanduser()
        if not path.is_file():
            raise BadInput(f"there is no adapter file {word}")
        return Target(path.stem, str(path.absolute()), device=place.device)
    given, colon, module = word.partition(":")
    name = next((name for name in place.adapters if name.lower() == given.lower()), None)
    if name is None or (colon and name != GENERIC):
        raise BadInput(_unknown(word, place))
    if name != GENERIC:
        if command := place.install_command(name):
            raise BadInput(f"{name} is not installed. Install it with: {command}")
        return Target(name, place.adapters[name], device=place.device)
    if not all(part.isidentifier() for part in module.split(".")):
        raise BadInput(f"{word!r} names no module. Write {GENERIC}:MODULE.")
    if not place.has(package := module.partition(".")[0]):
        # What a package index has under the module's name may be anybody's.
        raise BadInput(f"{place.python} has no module {package}. Install its package there.")
    return Target(f"{GENERIC}:{module}", place.adapters[name], module)


def _unknown(word: str, place: Place) -> str:
    given, _, module = word.lower().partition(":")
    other = Place(place.python, CUDA if place.device == CPU else CPU)
    if given in other.adapters and given not in place.adapters:
        devices = "cuda or cuda-sim" if other.device == CUDA else CPU
        return f"{given} has no adapter for the device {place.device}. Use --device {devices}."
    names = [f"{name}:{module or 'MODULE'}" if name == GENERIC else name for name in place.adapters]
    return f"unknown target {word!r}. {nearest(word, names)}"
