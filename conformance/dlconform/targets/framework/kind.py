"""Turns the name of a framework, a module or an adapter file into a target."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from dlconform.backends.registry import BACKENDS
from dlconform.devices import CUDA, HOST, Device
from dlconform.engine.environment import GENERIC, Environment
from dlconform.engine.kinds import TargetKind
from dlconform.targets.framework.target import FrameworkTarget
from dlconform.workers.target import Target
from dlconform_reports.errors import BadInput, nearest


class Frameworks(TargetKind):
    """Takes every word that no other kind does, and imports no framework to judge it."""

    name = FrameworkTarget.kind

    def parse(self, word: str, environment: Environment) -> Target:
        device = environment.device
        if word.lower().endswith(".py"):
            if not (path := Path(word).expanduser()).is_file():
                raise BadInput(f"there is no adapter file {word}")
            return FrameworkTarget(path.stem, str(path.absolute()), device=device)
        given, colon, module = word.partition(":")
        name = next((name for name in environment.adapters if name.lower() == given.lower()), None)
        if name is None or (colon and name != GENERIC):
            raise BadInput(_unknown(word, environment))
        if name != GENERIC:
            if command := environment.install_command(name):
                raise BadInput(f"{name} is not installed. Install it with: {command}")
            return FrameworkTarget(name, environment.adapters[name], device=device)
        if not all(part.isidentifier() for part in module.split(".")):
            raise BadInput(f"{word!r} names no module. Write {GENERIC}:MODULE.")
        if not environment.has(package := module.partition(".")[0]):
            # What a package index has under the module's name may be anybody's.
            advice = "Install its package there."
            raise BadInput(f"{environment.python} has no module {package}. {advice}")
        location = environment.adapters[name]
        return FrameworkTarget(f"{GENERIC}:{module}", location, module, device=device)

    def anchored(self, word: str, anchor: Callable[[str], str]) -> str | None:
        return anchor(word) if word.lower().endswith(".py") else None

    def installed(self, environment: Environment) -> list[Target]:
        return [
            FrameworkTarget(name, location, device=environment.device)
            for name, location in environment.adapters.items()
            if environment.is_default(name)
        ]


def _unknown(word: str, environment: Environment) -> str:
    given, _, module = word.lower().partition(":")
    other = Environment(environment.python, Device(CUDA) if environment.device.is_host else HOST)
    if given in other.adapters and given not in environment.adapters:
        devices = " or ".join(n for n, each in BACKENDS.items() if each.kind == other.device.kind)
        here = environment.device.name
        return f"{given} has no adapter for the device {here}. Use --device {devices}."
    names = [
        f"{name}:{module or 'MODULE'}" if name == GENERIC else name for name in environment.adapters
    ]
    return f"unknown target {word!r}. {nearest(word, names)}"
