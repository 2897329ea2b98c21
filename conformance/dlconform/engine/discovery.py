"""Turns names into targets, without importing any framework."""

from __future__ import annotations

import os
import re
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

from dlconform.devices import CPU, CUDA, HOST, Device
from dlconform.hooks.inspection import hooks_of
from dlconform.targets import Target, entry_point_group
from dlconform.workers import interpreter
from dlconform_reports.errors import BadInput, nearest
from dlconform_reports.model import BOTH, REFERENCE

GENERIC = "array-api"
#: What goes before the path of a shared library, and the adapter that all of those have.
C_PREFIX, _C_ADAPTER = "c:", "dlconform_frameworks.c_library:CLibrary"
_LIBRARY_SUFFIX = re.compile(r"(\.so(\.\d+)*|\.dylib)$")


@dataclass(frozen=True)
class Environment:
    """Where workers run, which decides what adapters there are."""

    python: str = sys.executable
    device: Device = HOST

    @classmethod
    def of(cls, python: str | Path | None, device: str = CPU) -> Environment:
        """Build it from what a user wrote, refusing an interpreter in which no worker could run."""
        return cls(interpreter.locate(python), Device.named(device))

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

    def is_default(self, name: str) -> bool:
        """Say whether an adapter is tested when no target is named."""
        unasked = name != GENERIC and name not in self._inventory["named"]
        return unasked and self.install_command(name) is None

    def install_command(self, name: str) -> str | None:
        """Return the command that installs what an adapter imports, or None if all is there."""
        missing = self._inventory["adapters"][name][1]
        if missing is None:
            return None
        requirements = [*map(Requirement, metadata.requires("dlconform") or ())]
        extra: list[str] = []
        for key in (f"{name}-{self.device.kind}", name):  # A build for the device comes first.
            extra = extra or [_spelled(r) for r in requirements if f'== "{key}"' in str(r.marker)]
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


def installed(environment: Environment | None = None) -> list[Target]:
    environment = environment or Environment()
    return [
        Target(name, location, device=environment.device)
        for name, location in environment.adapters.items()
        if environment.is_default(name)
    ]


def resolve(words: Sequence[str], environment: Environment | None = None) -> list[Target]:
    """List the targets that these words name, each once."""
    environment = environment or Environment()
    targets: dict[str, Target] = {}
    for word in words:
        target = _resolve(word, environment)
        if targets.setdefault(target.name, target) != target or target.name in (REFERENCE, BOTH):
            raise BadInput(f"the name {target.name!r} is taken. Rename the file of {word!r}.")
    return list(targets.values())


def _resolve(word: str, environment: Environment) -> Target:
    if is_c_library(word):
        return _c_library(word[len(C_PREFIX) :], environment)
    if word.lower().endswith(".py"):
        path = Path(word).expanduser()
        if not path.is_file():
            raise BadInput(f"there is no adapter file {word}")
        return Target(path.stem, str(path.absolute()), device=environment.device)
    given, colon, module = word.partition(":")
    name = next((name for name in environment.adapters if name.lower() == given.lower()), None)
    if name is None or (colon and name != GENERIC):
        raise BadInput(_unknown(word, environment))
    if name != GENERIC:
        if command := environment.install_command(name):
            raise BadInput(f"{name} is not installed. Install it with: {command}")
        return Target(name, environment.adapters[name], device=environment.device)
    if not all(part.isidentifier() for part in module.split(".")):
        raise BadInput(f"{word!r} names no module. Write {GENERIC}:MODULE.")
    if not environment.has(package := module.partition(".")[0]):
        # What a package index has under the module's name may be anybody's.
        raise BadInput(f"{environment.python} has no module {package}. Install its package there.")
    return Target(f"{GENERIC}:{module}", environment.adapters[name], module)


def is_c_library(word: str) -> bool:
    return word.lower().startswith(C_PREFIX)


def _c_library(written: str, environment: Environment) -> Target:
    """Name a library after its file, so that its findings are the same wherever it is built."""
    if not written:
        raise BadInput(f"{C_PREFIX!r} names no library. Write {C_PREFIX}PATH.")
    if not environment.device.is_host:
        raise BadInput(f"{C_PREFIX}{written} can be tested only with --device {CPU}")
    path = Path(os.path.expanduser(written))  # noqa: PTH111  This leaves an unknown user as it is.
    hooks = hooks_of(path, environment.python)
    name = C_PREFIX + _LIBRARY_SUFFIX.sub("", path.name)
    return Target(name, _C_ADAPTER, str(path.absolute()), hooks=hooks)


def _unknown(word: str, environment: Environment) -> str:
    if _LIBRARY_SUFFIX.search(word):
        return f"unknown target {word!r}. For a shared library, write {C_PREFIX}{word}."
    given, _, module = word.lower().partition(":")
    other = Environment(environment.python, Device(CUDA) if environment.device.is_host else HOST)
    if given in other.adapters and given not in environment.adapters:
        devices = CPU if other.device.is_host else "cuda or cuda-sim"
        here = environment.device.name
        return f"{given} has no adapter for the device {here}. Use --device {devices}."
    names = [
        f"{name}:{module or 'MODULE'}" if name == GENERIC else name for name in environment.adapters
    ]
    return f"unknown target {word!r}. {nearest(word, names)}"
