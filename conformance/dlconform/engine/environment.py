"""The interpreter and the device of the workers, and the adapters that they have."""

from __future__ import annotations

import shlex
import sys
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from dlconform.backends.registry import BACKENDS
from dlconform.devices import CPU, HOST, Device
from dlconform.workers import interpreter
from dlconform.workers.inventory import state_of

GENERIC = "array-api"


@dataclass(frozen=True)
class Environment:
    """Where workers run, which decides what adapters there are."""

    python: str = sys.executable
    device: Device = HOST

    @classmethod
    def of(cls, python: str | Path | None, device: str = CPU) -> Environment:
        """Build it from what a user wrote, refusing an interpreter in which no worker could run."""
        return cls(interpreter.locate(python), BACKENDS[device].device)

    @cached_property
    def _inventory(self) -> dict[str, Any]:
        group = "dlconform.frameworks" if self.device.is_host else "dlconform.frameworks.cuda"
        ours = metadata.distribution("dlconform").entry_points.select(group=group)
        return interpreter.ask(self.python, group, {p.name: p.value for p in ours}, [])

    @property
    def python_version(self) -> str:
        """The version of the workers' interpreter, which need not be the supervisor's."""
        return str(self._inventory["python"])

    @property
    def adapters(self) -> dict[str, str]:
        """The location of each, by name, whether or not its framework is installed."""
        return dict(self._inventory["adapters"])

    def _state_of(self, name: str) -> tuple[str | None, bool]:
        location, is_ours = self.adapters[name], self.python == sys.executable
        return state_of(location) if is_ours else self._inventory["states"][location]

    def is_default(self, name: str) -> bool:
        """Say whether an adapter is tested when no target is named."""
        missing, only_if_named = self._state_of(name)
        return name != GENERIC and missing is None and not only_if_named

    def install_command(self, name: str) -> str | None:
        """Return the command that installs what an adapter imports, or None if all is there."""
        missing, _ = self._state_of(name)
        if missing is None:
            return None
        requirements = [*map(Requirement, metadata.requires("dlconform") or ())]
        extra: list[str] = []
        for key in (f"{name}-{self.device.kind}", name):  # A build for the device comes first.
            extra = extra or [_spelled(r) for r in requirements if f'== "{key}"' in str(r.marker)]
        return f"{self.pip} install {' '.join(extra) or missing.partition('.')[0]}"

    @property
    def pip(self) -> str:
        """The command that runs pip there, for a hint to the user."""
        return "pip" if self.python == sys.executable else f"{shlex.quote(self.python)} -m pip"

    def has(self, package: str) -> bool:
        """Say whether a package is installed there, or lies in the current folder."""
        installed = interpreter.ask(self.python, "", {}, [package])["modules"]
        return bool(installed or PathFinder.find_spec(package, [str(Path.cwd())]))


def _spelled(requirement: Requirement) -> str:
    extras = ",".join(sorted(requirement.extras))
    return shlex.quote(requirement.name + (extras and f"[{extras}]"))
